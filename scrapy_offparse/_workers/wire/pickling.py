"""Pickling between the crawling process and a worker.

Plain pickle would clone the spider, find the wrong method by name, and lose the identity of what
was sent. A function that the other side doesn't hold, such as a lambda, goes by value.
"""

from __future__ import annotations

import copy
import enum
import functools
import gc
import io
import json
import marshal
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable
from http.cookiejar import CookieJar
from importlib import import_module
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import cloudpickle
from scrapy import Request
from scrapy.http import Headers, Response
from twisted.internet.ssl import Certificate

from scrapy_offparse._compat.requests import LINK_TEXT
from scrapy_offparse._compat.runtime import CACHED_FUNCTION, ELEMENT
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.kinds import PICKLING_HOOKS
from scrapy_offparse._guards.state import sets
from scrapy_offparse._workers.wire import instances, rebuild
from scrapy_offparse._workers.wire.known import Known, Objects, Table, load_table
from scrapy_offparse._workers.wire.rebuild import PipeEnd

__all__ = ["Known"]

Reduced = Any
_OF_THE_LAYOUT = (GetSetDescriptorType, MemberDescriptorType)
_FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"),
)


class CannotCopy(pickle.PicklingError):
    """For a value that pickle would accept. Its text describes the value."""


class OnlyHere(CannotCopy):
    """For what only the crawling process can use. Even marked work then runs there."""


class Parcel:
    """A pickle and the objects in it, which both sides number alike."""

    def __init__(self, data: bytes, source: Any, atoms: list[Any], found: list[Any]) -> None:
        self.data = data
        self.found = found
        """The user's functions and classes in it, and the names of the modules."""
        self._source, self._atoms = source, atoms

    @functools.cached_property
    def objects(self) -> Objects:
        memo, is_packed = self._source.memo.copy(), isinstance(self._source, _Pickler)
        pairs = memo.values() if is_packed else memo.items()
        objects = ((i, v.value if type(v) in _BOXES else v) for i, v in pairs)
        self._source = None
        return Objects.of(objects, self._atoms)


class Rebuilt:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = (function, args)

    def __reduce__(self) -> Reduced:
        return self._call


def pack(
    side: PipeEnd,
    value: object,
    known: Known | None = None,
    *,
    is_outward: bool = False,
    defines: object = None,
    exact: bool = False,
    referred: set[int] | None = None,
) -> Parcel:
    """With ``exact``, reject an object whose copy may act or lack something.

    A class that it ``defines`` goes by value.
    ``referred`` gets the ids of the known objects that the value leads to.
    """
    file, known = io.BytesIO(), known or Known()
    pickler = _Pickler(file, side, exact, is_outward, defines)
    table = Table(known, _SentSet if is_outward else _MadeSet if exact else None)
    pickler.persistent_id = table.persistent_id  # type: ignore[method-assign]
    pickler.dump(value)
    tail = table.dump(set() if referred is None else referred)
    file.write(tail + len(tail).to_bytes(8, "little"))
    return Parcel(file.getvalue(), pickler, table.values, pickler.found)


def unpack(side: PipeEnd, data: bytes, known: Known | None = None) -> tuple[Any, Parcel]:
    size = int.from_bytes(data[-8:], "little")
    values, load = load_table(data[-8 - size : -8], known or Known())
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.persistent_load = load  # type: ignore[method-assign]
    token = rebuild.current.set((side, lambda inner: unpack(side, inner, known)[0]))
    try:
        return unpickler.load(), Parcel(data, unpickler, values, [])
    finally:
        rebuild.current.reset(token)


def dump(side: PipeEnd, value: object) -> bytes | None:
    """Bytes that change when the value does, or None if it has no pickle."""
    file = io.BytesIO()
    try:
        _Pickler(file, side).dump(value)
    except Exception:  # any object's own hooks may run here; the caller keeps the work at home
        return None
    return file.getvalue()


def _by_value(cls: type) -> Reduced:
    if cls.__module__ == "builtins":
        return cloudpickle.Pickler(io.BytesIO()).reducer_override(cls)
    if issubclass(cls, enum.Enum):
        # cloudpickle would trust a module that is still being imported to be importable.
        cloudpickle.register_pickle_by_value(module := sys.modules[cls.__module__])
        try:
            return cloudpickle.Pickler(io.BytesIO()).reducer_override(cls)
        finally:
            cloudpickle.unregister_pickle_by_value(module)
    own = {n: v for n, v in vars(cls).items() if n != "_abc_impl" and type(v) not in _OF_THE_LAYOUT}
    first: dict[str, Any] = {
        name: own.pop(name) for name in ("__module__", "__slots__", "__orig_bases__") if name in own
    }
    skeleton = type(cls), cls.__name__, cls.__bases__, {**first, "__qualname__": cls.__qualname__}
    return rebuild.empty_class, skeleton, own, None, None, rebuild.fill_class


class _Pickler(pickle.Pickler):
    def __init__(
        self,
        file: io.BytesIO,
        side: PipeEnd,
        exact: bool = False,
        is_outward: bool = False,
        defines: object = None,
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._side, self._exact, self._is_outward, self._defines = side, exact, is_outward, defines
        self.found: list[Any] = []

    def reducer_override(self, value: Any) -> Reduced:
        cls = type(value)
        if cls is Request or id(value) in _WELL_KNOWN or cls in _BOXES:
            return NotImplemented
        if sets.is_stand_in(value):  # only where nothing is known, as for a log record
            return value.__class__, (list(value.__class__.__iter__(value)),)
        if cls is Headers:
            return rebuild.headers, (dict(dict.items(value)), value.encoding)
        if name := self._side.fixture_name(value):
            return rebuild.fixture, (name,)
        if cls is MethodType:
            if place := self._side.place_of_method(value):
                return rebuild.method, place
            return rebuild.bound, (value.__func__, value.__self__)
        if cls is FunctionType:
            return self._function(value)
        if issubclass(cls, type):
            return self._class(value)
        if cls is CACHED_FUNCTION:
            self.found.append(value.__module__ if origins.is_library_code(value) else value)
            return NotImplemented
        if issubclass(cls, ModuleType):
            self.found.append(value.__name__)
            return import_module, (value.__name__,)
        if issubclass(cls, Response | ELEMENT):
            raise TypeError(f"cannot pickle {cls.__name__!r} object")
        if issubclass(cls, CookieJar) and self._is_outward:  # which connecting changes
            raise OnlyHere("a session's cookies")
        if cls is memoryview and self._exact:
            raise CannotCopy("a memoryview, which would arrive as bytes")
        if cls in _VIEWS and self._exact:  # cloudpickle would cut it off from its dict
            return _VIEWS[cls], tuple(gc.get_referents(value))
        if reduce := _REDUCERS.get(cls):
            return reduce(value)
        return self._instance(value, cls)

    def _instance(self, value: Any, cls: type) -> Reduced:
        if cls is BuiltinFunctionType:
            self.found.append(value.__module__ or "builtins")
        elif self._exact and (flaw := _flaw_of_copies(cls)):
            raise CannotCopy(f"a {cls.__name__}, which {flaw}")
        singleton = origins.singleton(value)  # libraries compare their sentinels by identity
        if singleton:
            self.found.append(singleton[0])
            return rebuild.attribute, singleton
        if self._exact and isinstance(value, OrderedDict) and vars(value) is value:
            raise CannotCopy(f"a {cls.__name__}, which is its own __dict__")
        if self._exact:
            _check_growth(value)
        if instances.is_copied_by_parts(cls, self._exact):
            return instances.reduce_by_parts(value)
        if self._exact and not instances.survives_pickling(value):
            raise CannotCopy(f"a {cls.__name__}, which pickling may not keep whole")
        return NotImplemented

    def _function(self, function: FunctionType) -> Reduced:
        is_users = origins.is_user_function(function)
        self.found.append(function if is_users else str(function.__globals__.get("__name__")))
        if origins.is_library_code(function):
            return NotImplemented
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
        attributes.update(vars(function))
        home = origins.home_of(function)
        state = (attributes, {} if home else origins.own_globals(function))
        skeleton = (marshal.dumps(function.__code__), home and home.__name__, function.__closure__)
        return rebuild.function, skeleton, state, None, None, rebuild.fill_function

    def _class(self, cls: type) -> Reduced:
        if cls in (set, frozenset) and type(cls) is not type:
            return copy.copy, (cls.__base__,)  # a stand-in's
        # Some have no name there, such as that of functions.
        if cls.__module__ == "builtins" or cls is self._defines:
            return _by_value(cls)
        if origins.is_library_code(cls):
            self.found.append(cls.__module__)
            if f"{cls.__module__}.".startswith(_OF_EVERY_JOB):
                _WELL_KNOWN[id(cls)] = cls
        elif origins.is_found_by_name(cls):
            self.found.append(cls)
        elif self._is_outward:
            raise OnlyHere(f"{cls.__name__}, a class that is made at run time")
        else:
            return _by_value(cls)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """Unlike its base, it can be given a ``persistent_load`` in every version of Python."""


class _SentSet(rebuild.Box):
    def __reduce__(self) -> Reduced:
        return rebuild.sent_set, (type(self.value), tuple(self.value))


class _MadeSet(rebuild.Box):
    def __reduce__(self) -> Reduced:
        base, value = type(self.value), self.value
        _check_growth(value)
        return rebuild.made_set, (base, sets.recipe(base, value), (*value,), sum(map(hash, value)))


def _check_growth(value: Any) -> None:
    if issubclass(type(value), set) and not sets.grows_like_its_copy(value):
        raise CannotCopy("a set whose copy would grow in another order")


_BOXES = frozenset({rebuild.Box, _SentSet, _MadeSet})


@functools.lru_cache(maxsize=1024)
def _flaw_of_copies(cls: type) -> str | None:
    if hasattr(cls, "__del__") and cls.__module__ != "_io":
        return "has a __del__ that a copy would run too"
    hooks = (getattr(cls, name, None) for name in (*PICKLING_HOOKS, "__setstate__"))
    if any(isinstance(hook, FunctionType) and origins.is_written_by_user(hook) for hook in hooks):
        return "pickles itself in its own way"
    return None


def _reduce_cell(cell: CellType) -> Reduced:
    try:
        return rebuild.cell, (), (cell.cell_contents,), None, None, rebuild.fill_cell
    except ValueError:  # not bound yet
        return rebuild.cell, ()


def _reduce_decoder(decoder: json.JSONDecoder) -> Reduced:
    names = ("object_hook", "object_pairs_hook", "parse_float", "parse_int", "parse_constant")
    options = {name: getattr(decoder, name) for name in (*names, "strict")}
    return functools.partial(json.JSONDecoder, **options), ()


_REDUCERS: dict[type, Callable[[Any], Reduced]] = {
    # Not the rest: cloudpickle would turn an open file into a copy of its contents.
    **{
        cls: reduce
        for cls, reduce in cloudpickle.Pickler.dispatch_table.items()
        if cls.__module__ in ("builtins", "dataclasses", "typing")
    },
    CellType: _reduce_cell,
    Certificate: lambda certificate: (rebuild.certificate, (certificate.dump(),)),
    LINK_TEXT: lambda text: (type(text), (str(text),)),
    MappingProxyType: lambda view: (MappingProxyType, tuple(gc.get_referents(view))),
    functools.cached_property: lambda p: (type(p), (p.func,), {"attrname": p.attrname}),
    json.JSONDecoder: _reduce_decoder,
}
_VIEWS = {
    type(getattr(cls(), name)()): getattr(cls, name)
    for cls in (dict, OrderedDict)
    for name in ("keys", "values", "items")
}
_OF_EVERY_JOB = ("scrapy.http.", "scrapy_offparse.", "ipaddress.", "collections.")
_WELL_KNOWN: dict[int, object] = {
    id(each): each for each in vars(rebuild).values() if isinstance(each, FunctionType)
}
"""What goes by name, and needs no second look."""
