"""Process-wide settings that change what ordinary code computes, and that a worker must share."""

from __future__ import annotations

import csv
import decimal
import locale
import os
import sys
import time
from collections.abc import Callable
from typing import Any


def _decimal() -> tuple[Any, ...]:
    context = decimal.getcontext()
    traps = tuple(signal for signal, on in context.traps.items() if on)
    return context.prec, context.rounding, context.Emin, context.Emax, traps


def _set_decimal(value: tuple[Any, ...]) -> None:
    precision, rounding, least, most, traps = value
    decimal.setcontext(decimal.Context(precision, rounding, least, most, traps=list(traps)))


def _directory() -> str:
    try:
        return os.getcwd()
    except OSError:  # removed under the crawl
        return os.curdir


def _set_environment(value: tuple[tuple[str, str], ...]) -> None:
    os.environ.clear()
    os.environ.update(value)
    if hasattr(time, "tzset"):
        time.tzset()


ENVIRONMENT = "os.environ"
"""Too slow to read for every job, so it is lent only to code that mentions it."""

_ACCESS: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "the locale": (
        lambda: locale.setlocale(locale.LC_ALL),
        lambda value: locale.setlocale(locale.LC_ALL, value),
    ),
    "the decimal context": (_decimal, _set_decimal),
    "the working directory": (_directory, os.chdir),
    "the recursion limit": (sys.getrecursionlimit, sys.setrecursionlimit),
    "the CSV field size limit": (csv.field_size_limit, csv.field_size_limit),
    ENVIRONMENT: (lambda: tuple(sorted(os.environ.items())), _set_environment),
}
ALWAYS = [name for name in _ACCESS if name != ENVIRONMENT]


class Ambient:
    """A namespace whose values stay the same object for as long as they are equal."""

    def __init__(self) -> None:
        self._last: dict[str, Any] = {}

    def get(self, name: str, default: object = None) -> Any:
        value = _ACCESS[name][0]()
        if self._last.get(name) != value:
            self._last[name] = value
        return self._last[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if self.get(name) != value:
            _ACCESS[name][1](value)
        self._last[name] = value
