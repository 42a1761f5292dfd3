"""The names that some code mentions, found without running or lending it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from scrapy_offparse._state import tables

_AT_CLOSE = frozenset({"close_spider", "spider_closed"})


def entries_named_by(function: FunctionType, spider: object) -> int:
    """Roughly how many entries the tables have that a callback names, on its spider or module."""
    cls: Any = type(spider)
    names = mentioned(function, cls)
    values = [inspect.getattr_static(spider, name, None) for name in names]
    values += map(function.__globals__.get, names)
    return sum(len(value) for value in values if type(value) in tables.KINDS)


@cache
def mentioned(start: Any, *classes: Any) -> frozenset[str]:
    """The names and strings in a class or function, and in the helpers that it names."""
    found: set[str] = set()
    pending, seen = [start], set()
    while pending:
        value = pending.pop()
        value = getattr(value, "__func__", value)
        module = getattr(value, "__module__", None) or ""
        if id(value) in seen or module.partition(".")[0] in ("scrapy", "scrapy_offparse"):
            continue
        seen.add(id(value))
        if isinstance(value, type):
            pending += [
                *value.__bases__,
                *(m for n, m in vars(value).items() if n not in _AT_CLOSE),
            ]
        elif isinstance(value, property):
            pending.append(value.fget)
        elif isinstance(value, FunctionType):
            names = set(_words(value.__code__)) - _AT_CLOSE
            found |= names
            pending += [inspect.getattr_static(c, n, None) for c in classes for n in names]
            helpers = (value.__globals__.get(name) for name in names)
            package = module.partition(".")[0]
            pending += [h for h in helpers if str(getattr(h, "__module__", "")).startswith(package)]
    return frozenset(found)


def _words(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, str):
            yield constant
