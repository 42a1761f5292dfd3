"""Where the stages of one response run, and why."""

from __future__ import annotations

import enum
from typing import NamedTuple

from scrapy_offparse._callbacks.stages import Callback, Stage
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.project import Later
from scrapy_offparse._workers.wire.messages import Role


class Where(enum.Enum):
    REACTOR = "reactor"
    THREAD = "thread"
    PROCESS = "process"


class Plan(NamedTuple):
    """The stages before the cut run in ``where``. Scrapy runs the rest on the reactor."""

    callback: Callback
    later: tuple[Later, ...] = ()
    """What the callback's output goes through."""
    cut: int = 0
    where: Where = Where.REACTOR
    reason: Reason | None = None
    """Why the cut comes no later."""
    blocked: Later | None = None
    """The stage that the reason is about, unless that is the callback."""

    @property
    def has_hooks(self) -> bool:
        """Whether the spider middlewares' output hooks move. Either all do or none."""
        return self.cut > 1 and self.later[0].step.role is not Role.PIPELINE

    @property
    def pipelines(self) -> int:
        """How many move."""
        return sum(each.step.role is Role.PIPELINE for each in self.later[: max(self.cut - 1, 0)])

    def before(self, stage: Later, reason: Reason) -> Plan:
        """The same job, cut before one of its stages."""
        is_hook = stage.step.role is not Role.PIPELINE
        cut = 1 if is_hook else 1 + [id(each) for each in self.later].index(id(stage))
        return self._replace(cut=cut, reason=reason, blocked=stage)

    @property
    def moved(self) -> tuple[Stage, ...]:
        return (self.callback, *self.later)[: self.cut]

    @property
    def cause(self) -> Cause | None:
        return self.reason.cause if self.reason and not self.cut else None

    @property
    def is_hands_off(self) -> bool:
        """Whether even links and requests are to be left to Scrapy."""
        return self.cause in (Cause.OPTED_OUT, Cause.DEBUGGING)

    @property
    def is_timed(self) -> bool:
        """Whether what a run on the reactor costs could change a decision, or is reported."""
        return self.cause not in _UNTIMED

    def staying(self, reason: Reason) -> Plan:
        return Plan(self.callback, self.later, reason=reason)


_UNTIMED = (Cause.OPTED_OUT, Cause.DEBUGGING, Cause.MARKED, Cause.THREAD_POOL, Cause.SMALL)
