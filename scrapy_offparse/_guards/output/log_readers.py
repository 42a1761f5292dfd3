"""The project's code that finishes a log line, which runs only when a job's record is repeated."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from typing import Any

_METHODS = ("filter", "handle", "emit", "format", "formatMessage", "add_fields")
_STOCK = ("logging", "scrapy", "scrapy_offparse")


def parts_for(name: str) -> Iterator[Any]:
    """The filters, handlers and formatters that a record of that logger meets."""
    logger: logging.Logger | None = logging.getLogger(name)
    yield from logging.getLogger(name).filters
    while logger:
        for handler in logger.handlers:
            yield from (handler, *handler.filters, *filter(None, [handler.formatter]))
        logger = logger.parent if logger.propagate else None


def functions_of(part: Any) -> list[Any]:
    found = [getattr(part, name, None) for name in _METHODS]
    found += [part] * (hasattr(part, "__code__") or not any(found))
    return [each for each in found if each and not is_stock(each)]


def is_stock(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] in _STOCK


def attributes_in_format(part: Any) -> set[str]:
    """As in "{spider.product}"."""
    texts = vars(part).values() if isinstance(part, logging.Formatter) else ()
    return {name for text in texts if type(text) is str for name in re.findall(r"\.(\w+)", text)}
