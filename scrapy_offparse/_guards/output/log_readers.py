"""The project's code that finishes a log line, which runs only when a job's record is repeated."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from typing import Any

_METHODS = ("filter", "handle", "callHandlers", "emit", "format", "formatMessage", "add_fields")
_STOCK = ("logging", "colorlog", "scrapy", "scrapy_offparse")


def parts_for(name: str) -> Iterator[Any]:
    """The handlers and formatters that a record of that logger meets."""
    for handler in _handlers_for(name):
        yield from (handler, *formatters_of(handler))


def formatters_of(handler: logging.Handler) -> list[Any]:
    """In a terminal, Scrapy wraps the project's formatter in one that adds colours."""
    held = getattr(handler.formatter, "__dict__", {}).values()
    inner = (each for each in held if hasattr(each, "formatTime"))
    return [handler.formatter, *inner] if handler.formatter else []


def may_read_arguments(handler: logging.Handler) -> bool:
    """Whether it does more with a record than Scrapy's own, which only makes a text of it."""
    homes = (type(each).__module__ for each in (handler, *formatters_of(handler), *handler.filters))
    is_plain = all(each == "logging" or each.startswith(("scrapy.", "colorlog.")) for each in homes)
    return not is_plain or "emit" in vars(handler) or "format" in vars(handler)


def is_filtered(name: str) -> bool:
    """Whether a record meets code whose errors `logging` passes on to the line that logs."""
    logger = logging.getLogger(name)
    parts = [logging.getLogRecordFactory(), logger, *logger.filters]
    parts += [each for handler in _handlers_for(name) for each in handler.filters]
    return any(map(functions_of, parts))


def _handlers_for(name: str) -> Iterator[logging.Handler]:
    logger: logging.Logger | None = logging.getLogger(name)
    while logger:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


def functions_of(part: Any) -> list[Any]:
    found = [getattr(part, name, None) for name in _METHODS]
    found += [part] * (hasattr(part, "__code__") or not any(found))
    return [each for each in found if each and not is_stock(each)]


def is_stock(function: Any) -> bool:
    # functools.wraps copies __module__, but not the globals.
    home = getattr(function, "__globals__", {}).get("__name__")
    return str(home or getattr(function, "__module__", "")).partition(".")[0] in _STOCK


def attributes_in_format(part: Any) -> set[str]:
    """As in "{spider.product}"."""
    texts = vars(part).values() if isinstance(part, logging.Formatter) else ()
    return {name for text in texts if type(text) is str for name in re.findall(r"\.(\w+)", text)}
