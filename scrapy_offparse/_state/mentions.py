"""The names that some code mentions, found without running or lending it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType, MethodType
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
        if type(value) in (MethodType, staticmethod, classmethod):
            value = value.__func__
        package = _package_of(value)
        if id(value) in seen or package in ("scrapy", "scrapy_offparse"):
            continue
        seen.add(id(value))
        if issubclass(type(value), type):
            pending += value.__bases__
            pending += [member for name, member in vars(value).items() if name not in _AT_CLOSE]
        elif issubclass(type(value), property):
            pending.append(value.fget)
        elif type(value) is FunctionType:
            names = set(_words(value.__code__)) - _AT_CLOSE
            found |= names
            pending += [inspect.getattr_static(c, n, None) for c in classes for n in names]
            helpers = map(value.__globals__.get, names)
            pending += [helper for helper in helpers if _package_of(helper) == package]
    return frozenset(found)


def _package_of(value: Any) -> str | None:
    """Of code alone. Asking any other object for an attribute could run the user's own."""
    if type(value) is MethodType:
        value = value.__func__
    is_code = issubclass(type(value), FunctionType | type)
    return str(value.__module__).partition(".")[0] if is_code else None


def _words(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, str):
            yield constant
