"""How work says that it can't be done in a worker process."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from scrapy_offparse import _tuning
from scrapy_offparse._guards.code import origins
from scrapy_offparse._reasons import Cause, Reason, site_of

_MOST_IGNORED = 1000
_WORKERS_LOOP = "scrapy_offparse._workers.inside.main"


class _Running:
    stage: int | None = None
    """The number of the stage whose code a worker is in."""


running = _Running()


class NeedsReactor(BaseException):
    """Not an Exception, so that it passes through the user's own handlers."""

    def __init__(self, reason: Reason, about: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.time = time.monotonic()
        self.stage = running.stage
        self.about = about
        """A name whose line to give, where no line of the user's was running."""


refusals: list[NeedsReactor] = []
"""Those of the current job, in a worker. A bare ``except:`` must not hide one."""

on_ignored: list[Callable[[NeedsReactor], object]] = []
"""A worker's way to end a job that goes on regardless."""


def refuse(
    cause: Cause,
    detail: str = "",
    site: str = "",
    *,
    about: str = "",
    error: Exception | None = None,
) -> NoReturn:
    """Stop the running job, naming the line of the user's code that it has reached.

    The traceback of ``error`` goes to the DEBUG log.
    """
    refusals.append(NeedsReactor(Reason(cause, detail, site or _users_line()), about))
    ignored_for = refusals[-1].time - refusals[0].time
    if on_ignored and (len(refusals) > _MOST_IGNORED or ignored_for > _tuning.IGNORED_STOP):
        on_ignored[0](refusals[0])
    raise refusals[-1] from error


def _users_line() -> str:
    frame: FrameType | None = sys._getframe(2)
    # Further out lies the worker's start-up script, or the stack that its fork has inherited.
    while frame and (module := frame.f_globals.get("__name__") or "builtins") != _WORKERS_LOOP:
        if origins.is_user_module(module):
            return site_of(frame.f_code, frame.f_lineno)
        frame = frame.f_back
    return ""
