"""The state of the process that changes what ordinary code computes, logs or prints."""

from __future__ import annotations

import contextvars
import csv
import decimal
import locale
import logging
import os
import socket
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from scrapy_offparse._compat import runtime
from scrapy_offparse._guards.output.log_readers import may_read_arguments

ENVIRONMENT, TIME_ZONE = "os.environ", "the time zone"
LOGGING, WARNINGS, STREAMS = "the logging set-up", "the warning filters", "the standard streams"
XPATH_FUNCTIONS = "the XPath functions"
SET_THROUGH_FILES = (TIME_ZONE, "the locale", "the working directory")
"""A sealed worker can't set these, but the next one inherits them."""
NO_HANDLER = 1000
_STOCK = ("logging", "scrapy_offparse")


class LoggerState(NamedTuple):
    level: int
    disabled: bool
    propagates: bool
    least_shown: int
    """The lowest level that one of its own handlers takes."""
    filters: bool
    inspected: bool
    """Whether one of its handlers has code of the user's that may read a record's arguments."""


UNTOUCHED = LoggerState(logging.NOTSET, False, True, NO_HANDLER, False, False)


def _loggers() -> tuple[int, dict[str, LoggerState]]:
    states = {}
    has_factory = not logging.getLogRecordFactory().__module__.startswith(_STOCK)
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        if isinstance(logger, logging.Logger) and (
            logger.level
            or logger.handlers
            or logger.filters
            or logger.disabled
            or not logger.propagate
        ):
            handlers = [h for h in logger.handlers if type(h) is not logging.NullHandler]
            sees_all = has_factory and logger is logging.root
            state = LoggerState(
                logger.level,
                logger.disabled,
                logger.propagate,
                0 if sees_all else min((handler.level for handler in handlers), default=NO_HANDLER),
                bool(logger.filters),
                sees_all or any(map(may_read_arguments, handlers)),
            )
            if state != UNTOUCHED:
                states[logger.name] = state
    return logging.root.manager.disable, states


def _warning_filters() -> list[Any]:
    """A worker needs the filters only if one of them makes a warning raise."""
    return list(warnings.filters) if any(each[0] == "error" for each in warnings.filters) else []


def _streams() -> list[tuple[str | None, str | None] | None]:
    """The encoding and error handler of each; None for one that can't be written to."""
    return [
        (getattr(stream, "encoding", None), getattr(stream, "errors", None))
        if stream and not getattr(stream, "closed", False)
        else None
        for stream in (sys.stdout, sys.stderr)
    ]


def _xpath_functions() -> list[tuple[str | None, str, dict[str, Any]]]:
    """Those that the user has added, say with parsel's ``set_xpathfunc``."""
    return [
        (
            uri.decode() if uri else None,
            registry.prefix,
            {
                name.decode(): function
                for name, function in registry.items()
                if uri or not _is_parsels(function)
            },
        )
        for uri, registry in runtime.xpath_registries().items()
    ]


def _is_parsels(function: Any) -> bool:
    return getattr(function, "__module__", "") == "parsel.xpathfuncs"


def _decimal() -> tuple[Any, ...]:
    # Asking makes a context if the task has none, which all later tasks of its line would share.
    c = contextvars.copy_context().run(decimal.getcontext)
    traps = [signal for signal, on in c.traps.items() if on]
    return c.prec, c.rounding, c.Emin, c.Emax, c.capitals, c.clamp, [], traps


def _directory() -> str:
    try:
        return os.getcwd()
    except OSError:  # removed under the crawl
        return os.curdir


def _set_environment(value: dict[Any, Any]) -> None:
    os.environ.clear()
    os.environ.update({os.fsdecode(name): os.fsdecode(text) for name, text in value.items()})


# In the order in which a worker sets them. Those without a setter it imitates.
ACCESS: dict[str, tuple[Callable[[], Any], Callable[[Any], object] | None]] = {
    ENVIRONMENT: (runtime.environment, _set_environment),
    TIME_ZONE: (
        lambda: (time.tzname, time.timezone, time.altzone),
        lambda _: getattr(time, "tzset", int)(),
    ),
    "the locale": (
        lambda: locale.setlocale(locale.LC_ALL),
        lambda value: locale.setlocale(locale.LC_ALL, value),
    ),
    "the decimal context": (_decimal, lambda value: decimal.setcontext(decimal.Context(*value))),
    "the working directory": (_directory, os.chdir),
    "the recursion limit": (sys.getrecursionlimit, sys.setrecursionlimit),
    "the CSV field size limit": (csv.field_size_limit, csv.field_size_limit),
    "the socket timeout": (socket.getdefaulttimeout, socket.setdefaulttimeout),
    "sys.path": (lambda: list(sys.path), lambda value: sys.path.__setitem__(slice(None), value)),
    "sys.argv": (lambda: list(sys.argv), lambda value: sys.argv.__setitem__(slice(None), value)),
    "the limit on digits": (
        getattr(sys, "get_int_max_str_digits", int),
        getattr(sys, "set_int_max_str_digits", int),
    ),
    XPATH_FUNCTIONS: (_xpath_functions, None),
    LOGGING: (_loggers, None),
    WARNINGS: (_warning_filters, None),
    STREAMS: (_streams, None),
}


def read() -> dict[str, Any]:
    return {name: get() for name, (get, _) in ACCESS.items()}
