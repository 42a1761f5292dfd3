"""Finds out whether a job reads a clock or entropy, which alone excuses a field that varies."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from scrapy_offparse._workers.wire.messages import Report

_OF_CLASSES = ("now", "utcnow", "today")
_FUNCTIONS = ("urandom", "getrandom", "times")
# Each log record has a time, and Scrapy notes that of each item and request.
_BOOKKEEPERS = ("logging", "scrapy_offparse", "scrapy.utils.trackref")


@contextmanager
def noticed(report: Report) -> Iterator[None]:
    """Slow until the first such read, and so only for a job that is repeated for a check."""

    def profile(frame: FrameType, event: str, function: Any) -> None:
        is_read = event == "c_call" and _is_by_chance(function)
        if is_read and not str(frame.f_globals.get("__name__")).startswith(_BOOKKEEPERS):
            report.is_by_chance = True
            sys.setprofile(None)

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


def _is_by_chance(function: Any) -> bool:
    name, owner = function.__name__, getattr(function, "__self__", None)
    if name in _OF_CLASSES:
        return isinstance(owner, type)
    return name in _FUNCTIONS or (function.__module__ == "time" and name != "mktime")
