"""What is known of a stage from its code and its earlier pages."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from scrapy_offparse._callbacks.stages import Stage
from scrapy_offparse._guards.code import hazards, origins
from scrapy_offparse._marks import bare
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.backoff import Backoff
from scrapy_offparse._workers.checks.trust import Checks
from scrapy_offparse._workers.costs import Costs
from scrapy_offparse._workers.cuts import Cuts
from scrapy_offparse._workers.state_cost import StateCost


@dataclass
class History:
    costs: Costs = field(default_factory=Costs)
    backoff: Backoff = field(default_factory=Backoff)
    checks: Checks = field(default_factory=Checks)
    cuts: Cuts = field(default_factory=Cuts)
    state_cost: StateCost = field(default_factory=StateCost)
    has_left: dict[int, bool] = field(default_factory=dict)
    """For each size of page, whether the last one was sent to a worker."""
    waits: bool = False
    """Whether it is an ``async def`` that has been seen to wait."""
    hazard: Reason | None = None
    """What its own code shows. A hazard in a helper stops only the jobs that call it."""
    function: Any = None
    """The user's, once read. Of closures made for each request, the first stands for all."""
    _is_read: bool = False

    def slowdown(self, size: int) -> float:
        """How many times longer such a page takes in a worker than on the reactor."""
        return max(self.checks.slowdown, self.costs.slowdown(size))

    def read_code(self, stage: Stage) -> None:
        if not self._is_read:
            self._is_read, function = True, bare(stage.target)
            if isinstance(function, FunctionType) and origins.is_user_function(function):
                self.function, self.hazard = function, hazards.in_entry(function)
                self.waits |= self.hazard is not None and self.hazard.cause is Cause.WAITS
