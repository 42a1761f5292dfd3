"""The names that some code mentions, found without running or sending it."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.code.sites import Use, read

_AT_CLOSE = frozenset({"close_spider", "spider_closed"})
# Spiders keep state under these names too, but ``item.items()`` doesn't read ``spider.items``.
_OF_CONTAINERS = frozenset({"count", "index", "items", "keys", "values"})


def values_named_by(entry: FunctionType, spider: object) -> Iterator[tuple[object, Use]]:
    """What a callback may find on its spider, modules and classes, with its likely use."""
    cls: Any = type(spider)
    starts = [entry]
    members = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
    members.update(namespace_of(spider) if cls.__dictoffset__ else {})
    for start in starts:
        uses, homes = _uses(start, cls)
        yield from ((members[name], uses[name]) for name in uses.keys() & members.keys())
        spaces, owners = list(homes), {id(cls)}
        for index, space in enumerate(spaces):
            for name in uses.keys() & space.keys():
                value = space[name]
                yield value, uses[name]
                if id(value) not in owners and _is_users_namespace(value):
                    owners.add(id(value))
                    spaces.append(vars(value))
                elif index >= len(homes) and type(value) is FunctionType and value not in starts:
                    starts.append(value)


def _is_users_namespace(value: Any) -> bool:
    if issubclass(type(value), ModuleType):
        return type(value) is ModuleType and origins.is_user_module(value.__name__)
    return issubclass(type(value), type) and origins.is_user_module(str(value.__module__))


@cache
def _uses(start: FunctionType, cls: Any) -> tuple[dict[str, Use], list[Any]]:
    """What it and its helpers do with each name, and their globals."""
    on_self, on_any = (defaultdict[str, Use](lambda: Use.NONE) for _ in range(2))
    homes = {}
    for function in _functions(start, cls):
        homes[id(function.__globals__)] = function.__globals__
        for mention in read(function).mentions:
            (on_self if mention.on_self else on_any)[mention.name] |= mention.use
    uses = {n: on_self[n] or on_any[n] & ~Use.CALL or Use.OTHER for n in mentioned(start, cls)}
    return uses, list(homes.values())


@cache
def mentioned(start: Any, *classes: Any) -> frozenset[str]:
    """The names and strings in a class or function, and in the helpers that it names."""
    return frozenset(name for function in _functions(start, *classes) for name in _names(function))


def _names(function: FunctionType) -> set[str]:
    names = set(_words(function.__code__)) - _AT_CLOSE
    if suspects := names & _OF_CONTAINERS:
        facts = read(function)
        others = {m.name for m in facts.mentions if m.on_self or m.is_global or m.use != Use.CALL}
        if "spider" not in {m.name for m in facts.mentions}:
            names -= suspects - others - facts.strings - set(function.__code__.co_freevars)
    return names


def _functions(start: Any, *classes: Any) -> Iterator[FunctionType]:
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
            yield value
            names = _names(value)
            pending += [inspect.getattr_static(c, n, None) for c in classes for n in names]
            helpers = map(value.__globals__.get, names)
            pending += [helper for helper in helpers if _package_of(helper) == package]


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
