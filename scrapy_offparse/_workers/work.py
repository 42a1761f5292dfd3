"""What the dispatcher gives the process pool, and what it gets back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from scrapy.http import Response

from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stats import logger
from scrapy_offparse._workers.checks.held import Held
from scrapy_offparse._workers.sending.commit import Conflict
from scrapy_offparse._workers.sending.snapshot_cache import SnapshotCache
from scrapy_offparse._workers.wire.messages import Done, Refused, Report


@dataclass
class Work:
    """Stages to run in a worker. See `Call` for the fields."""

    name: str
    cache: SnapshotCache
    function: Any
    response: Response | None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None
    tree_digest: bytes | None = None
    late_depth: bool = False
    fingerprint: bool = False
    objection: Callable[[Report], Refused | None] = lambda report: None
    """A last word on a job that has finished."""
    slowdown: float = 1.0
    """How many times longer it takes in a worker than on the reactor."""
    has_hooks_behind: bool = False
    may_write: bool = False
    is_traced: bool = False
    is_held: Callable[[Report], bool] = lambda report: False
    """Whether a finished job is to be checked, and not committed."""
    on_packed: Callable[[float], None] = lambda seconds: None


@dataclass
class Accepted:
    report: Report
    done: Done
    overhead: float
    """The reactor's CPU time for packing, checking and unpacking."""
    overhead_in_worker: float


class Stale(NamedTuple):
    reason: Reason
    renew: Callable[[], None]
    """To be called once the reactor has done the work, which may set a library up."""
    stage: int | None = None


Outcome = Accepted | Held | Conflict | Refused | Stale


class Finished(NamedTuple):
    report: Report
    settle: Callable[[], Outcome]
    """Checks that all that the job read is still so, and commits it."""


def fault(name: str, step: str) -> Refused:
    logger.debug("The %s for %s failed.", step, name, exc_info=True)
    return Refused(
        Reason(Cause.INTERNAL, f"met an error in our {step}, which LOG_LEVEL=DEBUG shows")
    )
