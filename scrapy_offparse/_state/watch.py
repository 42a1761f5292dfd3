"""Notices any change in a graph of objects, far faster than pickling it again."""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import functools
import gc
import inspect
import ipaddress
import logging
import operator
import os
import pathlib
import re
import types
import uuid
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from itertools import chain
from typing import Any

from lxml import etree
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.statscollectors import StatsCollector

from scrapy_offparse._state import origins
from scrapy_offparse._state.refusal import LeftBehind
from scrapy_offparse._threads.pool import ThreadSafeStats

ATOMS = frozenset({str, bytes, int, float, bool, complex, type(None)})
CACHED_FUNCTION = type(functools.cache(len))


class Fixture:
    """Base of the stand-ins that guard themselves."""


# Immutable, or followed by other means: a class or module attribute by attribute.
_CONSTANT = (
    *(type, types.ModuleType, types.CodeType, enum.Enum, range, re.Pattern, etree.XPath),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo),
    *(decimal.Decimal, fractions.Fraction, uuid.UUID, pathlib.PurePath),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, operator.attrgetter, operator.itemgetter),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.MemberDescriptorType),
    *(logging.Logger, Spider, Crawler, Settings, StatsCollector, ThreadSafeStats, Response),
    *(Fixture, LeftBehind, type(os.environ)),
)
_FROZEN = (
    *(tuple, frozenset, property, staticmethod, classmethod, functools.partial),
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, types.MappingProxyType),
)


class _Kind(enum.Enum):
    CONSTANT = enum.auto()
    FROZEN = enum.auto()
    FUNCTION = enum.auto()
    CONTAINER = enum.auto()
    OBJECT = enum.auto()
    OPAQUE = enum.auto()


@functools.lru_cache(maxsize=1024)
def _kind(cls: type) -> _Kind:
    if cls in ATOMS or cls is object or issubclass(cls, _CONSTANT):
        return _Kind.CONSTANT
    if cls in (types.FunctionType, CACHED_FUNCTION):
        return _Kind.FUNCTION
    if issubclass(cls, dict | list | set | deque):
        return _Kind.CONTAINER
    if issubclass(cls, _FROZEN):
        return _Kind.FROZEN
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__")
    plain = all(getattr(cls, hook, None) is getattr(object, hook, None) for hook in hooks)
    return _Kind.OBJECT if plain else _Kind.OPAQUE


def is_singleton(cached: Any) -> bool:
    """Whether a cached function takes no argument, and so is a global by another name."""
    code = getattr(cached.__wrapped__, "__code__", None)
    return code is not None and not any(inspect.getargs(code))


def sole_result(cached: Any) -> tuple[Any, ...]:
    return (cached(),) if is_singleton(cached) and cached.cache_info().currsize else ()


def is_constant(value: object) -> bool:
    """Whether nothing inside the value can change. A function's own attributes aside."""
    return type(value) in ATOMS or not Watch([value], id).holds_data


class Watch:
    """Compares by identity what every mutable object in the graph refers to.

    Only an object that hides its state, such as an iterator, has to be pickled with ``dump``.
    """

    def __init__(
        self,
        roots: Iterable[object],
        dump: Callable[[Any], object],
        most: int | None = None,
        skip: Iterable[object] = (),
    ) -> None:
        self._dump = dump
        self._containers: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        self._objects: list[object] = []
        self._opaque: list[object] = []
        self._singletons: list[Any] = []
        self.holds_data = False
        pending, seen = list(roots), set(map(id, skip))
        while pending and (most is None or len(seen) < most):
            value = pending.pop()
            cls: type = type(value)
            kind = _kind(cls)
            if kind is not _Kind.CONSTANT and id(value) not in seen:
                seen.add(id(value))
                pending += [v for v in self._enter(value, kind) if type(v) not in ATOMS]
        self.reset()

    def _enter(self, value: Any, kind: _Kind) -> Iterable[object]:
        """Start watching one object, and return those it leads to."""
        if kind is _Kind.FROZEN:
            return gc.get_referents(value)
        if kind is _Kind.FUNCTION:
            return self._enter_function(value)
        if type(value) is not types.CellType:
            self.holds_data = True
        if kind is _Kind.OPAQUE:
            self._opaque.append(value)
            return ()
        attributes = getattr(value, "__dict__", None) if type(value).__dictoffset__ else None
        inside: Iterable[object] = [attributes]
        if kind is _Kind.OBJECT:
            self._objects.append(value)
            return chain(inside, gc.get_referents(value))
        self._containers.append(value)
        if isinstance(value, dict):
            self._dicts.append(value)
            inside = chain(inside, dict.values(value), [getattr(value, "default_factory", None)])
        return chain(inside, value)

    def _enter_function(self, function: Any) -> Iterable[object]:
        if origins.is_library_code(function):
            return ()
        if type(function) is CACHED_FUNCTION:
            if is_singleton(function):
                self._singletons.append(function)
            return [function.__wrapped__, *sole_result(function)]
        namespaces = [vars(function), function.__kwdefaults__ or {}]
        inside = [function.__defaults__, function.__closure__]
        inside += chain.from_iterable(map(dict.values, namespaces))
        if not origins.home_of(function):
            namespaces.append(function.__globals__)
            inside += origins.own_globals(function).values()
        self._containers += namespaces
        self._dicts += namespaces
        return inside

    @property
    def is_empty(self) -> bool:
        return not (self._containers or self._objects or self._opaque)

    def filled(self) -> int:
        """How many of the functions that cache a single result have one."""
        return sum(function.cache_info().currsize for function in self._singletons)

    def _contents(self) -> Iterable[object]:
        return chain(
            chain.from_iterable(self._containers),
            chain.from_iterable(map(dict.values, self._dicts)),
            gc.get_referents(*self._objects),
        )

    def _shape(self) -> list[object]:
        return [*map(len, self._containers), *map(self._dump, self._opaque)]

    def reset(self) -> None:
        """Take the present state as the one to compare with. Objects added since aren't entered."""
        self._before = (self._shape(), [*self._contents(), _Kind])

    def changed(self) -> bool:
        shape, contents = self._before
        now = chain(self._contents(), [_Kind])  # the end mark catches a different length
        return self._shape() != shape or not all(map(operator.is_, contents, now))


class Bindings:
    """Notices a name that is bound, rebound or deleted in any of some namespaces."""

    def __init__(
        self, namespaces: Iterable[tuple[str, Mapping[str, Any]]], lazy: Container[str] = ()
    ) -> None:
        """``lazy`` names may be bound for the first time."""
        self._lazy = lazy
        self._namespaces = list(namespaces)
        self.reset()

    def reset(self) -> None:
        self._before = [dict(namespace) for _, namespace in self._namespaces]

    def filled(self) -> int:
        return sum(name in self._lazy for _, namespace in self._namespaces for name in namespace)

    def changed(self) -> str | None:
        for (label, now), before in zip(self._namespaces, self._before, strict=True):
            if len(now) == len(before) and all(map(operator.is_, now.values(), before.values())):
                continue
            for name in now.keys() | before.keys():
                value = now.get(name, _Kind)
                # Python itself adds dunder names and imported submodules.
                by_python = name.startswith("__") or isinstance(value, types.ModuleType)
                by_python |= name in self._lazy and name not in before
                if value is not before.get(name, _Kind) and not by_python:
                    return f"{label}.{name}"
        return None


def watch_request(request: Request, dump: Callable[[Any], object]) -> dict[str, Watch]:
    """Watches over all that a callback gets from its request, each under its usual name."""
    # Reading these creates them, which must not look like a change later.
    _ = request.headers, request.cookies, request.flags
    parts = {"response.meta": request.meta, "its cb_kwargs": request.cb_kwargs}
    watches = {label: Watch([part], dump) for label, part in parts.items()}
    return {**watches, "response.request": Watch([request], dump, skip=parts.values())}
