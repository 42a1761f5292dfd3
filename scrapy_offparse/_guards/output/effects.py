"""Repeats, in the crawling process, what a job logged, printed, warned of and counted."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from scrapy.exceptions import ScrapyDeprecationWarning

_warned: dict[str, dict[Any, Any]] = {}
_OF_THIS_PROCESS = ("process", "processName", "thread", "threadName", "taskName")


def log(fields: dict[str, Any]) -> None:
    if isinstance(error := fields["exc_info"], BaseException):
        fields["exc_info"] = (type(error), error, error.__traceback__)
    if "message and args" in fields:
        fields["msg"], fields["args"] = fields.pop("message and args")
    names = ("name", "levelno", "pathname", "lineno", "msg", "args", "exc_info", "funcName")
    record = logging.getLogRecordFactory()(*map(fields.get, names), fields["stack_info"])
    for name in {*fields} - {*names, *_OF_THIS_PROCESS, "relativeCreated", "levelname"}:
        setattr(record, name, fields[name])
    # A subclass's own handle() has run in the worker.
    logging.Logger.handle(logging.getLogger(record.name), record)


def write_stat(stats: object, method: str, args: Any, kwargs: Any, *place: Any) -> None:
    call = partial(getattr(stats, method), *args, **kwargs)
    if place:
        call_from(call, *place)
    else:
        call()


def call_from(call: Callable[[], Any], filename: str, lineno: int) -> Any:
    """So that a warning for the caller names that line, and is counted in that module."""
    code = (lambda call: call()).__code__.replace(co_filename=filename, co_firstlineno=lineno)
    return FunctionType(code, _namespace(filename))(call)


def warn(text: str | Warning, category: type[Warning], filename: str, lineno: int) -> None:
    # The module's own registry, so that "once" counts the reactor's warnings and ours together.
    namespace = _namespace(filename)
    registry = namespace.setdefault("__warningregistry__", {})
    warnings.warn_explicit(text, category, filename, lineno, namespace["__name__"], registry)


def forget_warnings() -> None:
    """Any such block makes Python show each warning once more."""
    with warnings.catch_warnings():
        pass


def are_warnings_errors() -> bool:
    """Whether one of Scrapy's may be raised, which its caller must then see."""
    raised = (category for action, _, category, *_ in warnings.filters if action == "error")
    return issubclass(ScrapyDeprecationWarning, tuple(raised))


def _namespace(filename: str) -> dict[str, Any]:
    if filename not in _warned:
        modules = [m for m in list(sys.modules.values()) if type(m) is type(sys)]
        found = (vars(m) for m in modules if vars(m).get("__file__") == filename)
        _warned[filename] = next(found, {"__name__": filename})
    return _warned[filename]


def on_stream(name: str, action: str, *args: str) -> None:
    if stream := getattr(sys, name):
        getattr(stream, action)(*args)
