"""Why work stays on the reactor. Code branches on the cause; the sentence is for people."""

from __future__ import annotations

import enum
import os
from types import CodeType, FunctionType
from typing import NamedTuple


class Cause(enum.Enum):
    # Decided before any job is made.
    OPTED_OUT = enum.auto()
    DEBUGGING = enum.auto()
    MARKED = enum.auto()
    THREAD_POOL = enum.auto()
    ASYNC = enum.auto()
    SMALL = enum.auto()
    CHEAP = enum.auto()
    FIRST_RUN = enum.auto()
    STARTING = enum.auto()
    CHECKED = enum.auto()
    # Found in the code, or by a job.
    CONFLICT = enum.auto()
    PAUSED = enum.auto()
    """Most of its recent jobs had to run again."""
    WAITS = enum.auto()
    CALLS_MARKED = enum.auto()
    EFFECT = enum.auto()
    """It acts outside the process, which ``@in_worker`` would allow."""
    NEEDS_CRAWLER = enum.auto()
    CANNOT_COPY = enum.auto()
    TOO_LARGE = enum.auto()
    CANNOT_COMMIT = enum.auto()
    GLOBAL = enum.auto()
    """It changes a global or a class, of which each process has its own."""
    WOULD_DIFFER = enum.auto()
    """A worker would compute something else."""
    ORDER = enum.auto()
    """Other code would see its steps in another order."""
    NEEDS_HOOKS = enum.auto()
    """It can run in a worker only together with Scrapy's own spider middlewares."""
    LIMIT = enum.auto()
    """A worker can't do it for this page, through no fault of the code."""
    FIRST_USE = enum.auto()
    """The run on the reactor removes the cause, so nobody need be told."""
    STALE = enum.auto()
    """A library in the worker is not as it is in the crawling process."""
    RAISED = enum.auto()
    MISMATCH = enum.auto()
    INTERNAL = enum.auto()


_WITH_A_STAT = frozenset(
    {Cause.OPTED_OUT, Cause.DEBUGGING, Cause.MARKED, Cause.THREAD_POOL, Cause.ASYNC, Cause.SMALL}
    | {Cause.CHEAP, Cause.FIRST_RUN, Cause.STARTING, Cause.CHECKED, Cause.CONFLICT}
)
"""The others count as "needs_reactor"."""
_PHRASES = {
    Cause.OPTED_OUT: 'has meta={"offparse": False}',
    Cause.DEBUGGING: "is being debugged or checked",
    Cause.MARKED: "is marked @on_reactor",
    Cause.THREAD_POOL: "is not marked @in_worker",
    Cause.ASYNC: "is an async def that waits",
    Cause.SMALL: "gets pages below OFFPARSE_MIN_SIZE",
    Cause.CHEAP: "costs less than sending its page to a worker",
    Cause.FIRST_RUN: "has not been measured on such a page yet",
    Cause.STARTING: "has no worker to go to yet",
    Cause.CHECKED: "is being checked against its run in a worker",
    Cause.WAITS: "waits for the event loop",
}


class Reason(NamedTuple):
    cause: Cause
    detail: str = ""
    """What the code does, as in "uses crawler.engine". Some causes need none."""
    site: str = ""
    """The function, file and line to look at."""

    def __str__(self) -> str:
        """Completes a sentence that starts with a stage's name."""
        effect = ", which a worker may not do" * (self.cause is Cause.EFFECT)
        return f"{self.words}{effect}{self.site and f' ({self.site})'}"

    @property
    def words(self) -> str:
        return self.detail or _PHRASES[self.cause]

    @property
    def stat_key(self) -> str:
        return "needs_reactor" if self.needs_reactor else self.cause.name.lower()

    @property
    def needs_reactor(self) -> bool:
        """Whether the code is the cause, and not its cost, a setting or one conflict."""
        return self.cause not in _WITH_A_STAT

    @property
    def is_no_error(self) -> bool:
        """Whether even work that is marked for the pool may run elsewhere."""
        return self.cause in (
            Cause.ORDER,
            Cause.GLOBAL,
            Cause.NEEDS_HOOKS,
            Cause.LIMIT,
            Cause.FIRST_USE,
            Cause.STALE,
            Cause.INTERNAL,
            Cause.CONFLICT,
            Cause.STARTING,
        )

    def at(self, site: str) -> Reason:
        """With a site, unless it has one."""
        return self if self.site else self._replace(site=site)

    def at_start_of(self, function: object) -> Reason:
        if not isinstance(function, FunctionType):
            return self
        return self.at(site_of(function.__code__, function.__code__.co_firstlineno))


NO_WORKER = Reason(Cause.STARTING, "has no worker to go to")


def site_of(code: CodeType, line: int | None) -> str:
    file = os.path.join(*code.co_filename.split(os.sep)[-2:])
    return f"{getattr(code, 'co_qualname', code.co_name)}, {file}:{line}"
