"""How work says that it can't be done in a worker process."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import NoReturn

from scrapy_offparse._state import origins

OUTSIDE = "outside the process"
"""Is in every reason that ``@in_worker`` would waive."""
_SITE = re.compile(r":\d+\)")


class NeedsReactor(BaseException):
    """Its text completes a sentence that starts with the callback's name.

    Not an Exception, so that it passes through the callback's own handlers.
    """

    def __init__(
        self, reason: str, *, excusable: bool = False, passing: bool = False, about: str = ""
    ) -> None:
        super().__init__(reason)
        self.time = time.monotonic()
        self.excusable = excusable
        """Whether even work that is marked for the pool may run elsewhere, without an error."""
        self.passing = passing
        """Whether the second run itself removes the cause, so that nobody need be told."""
        self.about = about
        """A name whose line to give, where no line of the user's was running."""


refusals: list[NeedsReactor] = []
"""Those of the current job, in a worker. A bare ``except:`` must not hide one."""
on_ignored: list[Callable[[NeedsReactor], object]] = []
"""A worker's way to end a job that goes on regardless."""
_MOST_IGNORED, _LONGEST_IGNORED = 1000, 0.5


def refuse(
    reason: str,
    *,
    excusable: bool = False,
    passing: bool = False,
    about: str = "",
    cause: Exception | None = None,
) -> NoReturn:
    """Stop the running job, naming the line of the user's code that it has reached.

    The traceback of ``cause`` goes to the DEBUG log.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and not origins.is_user_module(frame.f_globals.get("__name__") or "builtins"):
        frame = frame.f_back
    # A worker's own __main__ is its start-up script.
    if frame and frame.f_back and not reason.endswith(")"):
        reason += f" {site(frame.f_code, frame.f_lineno)}"
    refusals.append(NeedsReactor(reason, excusable=excusable, passing=passing, about=about))
    # A retry loop with a bare "except:" would go on for ever.
    ignored_for = refusals[-1].time - refusals[0].time
    if on_ignored and (len(refusals) > _MOST_IGNORED or ignored_for > _LONGEST_IGNORED):
        on_ignored[0](refusals[0])
    raise refusals[-1] from cause


def with_site(reason: str, function: object) -> str:
    """Where no line is to blame, the start of the function."""
    if _SITE.search(reason) or not isinstance(function, FunctionType):
        return reason
    return f"{reason} {site(function.__code__, function.__code__.co_firstlineno)}"


def site(code: CodeType, line: int | None) -> str:
    file = os.path.join(*code.co_filename.split(os.sep)[-2:])
    return f"({getattr(code, 'co_qualname', code.co_name)}, {file}:{line})"
