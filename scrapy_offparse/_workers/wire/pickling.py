"""Pickling between the crawling process and a worker.

Plain pickle would clone the spider, find the wrong method by name, and lose the identity of what
was sent. The user's functions go by value, so that their closures and defaults are current too.
"""

from __future__ import annotations

import copy
import copyreg
import functools
import gc
import io
import json
import marshal
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from importlib import import_module
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, Protocol

import cloudpickle
from scrapy import Request
from scrapy.http import Headers, Response
from scrapy.linkextractors import LinkExtractor
from twisted.internet.ssl import Certificate

from scrapy_offparse._compat.requests import LINK_TEXT
from scrapy_offparse._compat.runtime import CACHED_FUNCTION, ELEMENT
from scrapy_offparse._guards.code import caches, origins
from scrapy_offparse._guards.code.kinds import PICKLING_HOOKS
from scrapy_offparse._guards.state import sets
from scrapy_offparse._links.quick import QuickExtractor
from scrapy_offparse._reasons import Reason
from scrapy_offparse._workers.wire import instances, rebuild
from scrapy_offparse._workers.wire.known import Known, Objects, Table, load_table
from scrapy_offparse._workers.wire.rebuild import PipeEnd

__all__ = ["Known"]

Reduced = Any
_FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"),
)


class CannotCopy(pickle.PicklingError):
    """For a value that pickle would accept. Its text describes the value."""


class RefusedCode(pickle.PicklingError):
    """For a value that leads to code which must not run in a worker."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(str(reason))
        self.reason = reason


class Vetting(Protocol):
    """Objections to code, each a reason or None."""

    def of_function(self, function: FunctionType) -> Reason | None: ...
    def of_class(self, cls: type) -> Reason | None: ...
    def of_library(self, module: str) -> Reason | None: ...


class Parcel:
    """A pickle and the objects in it, which both sides number alike."""

    def __init__(self, data: bytes, source: Any, atoms: list[Any], found: list[Any]) -> None:
        self.data = data
        self.found = found
        """The user's functions, classes and modules that it mentions."""
        self._source, self._atoms = source, atoms

    @functools.cached_property
    def objects(self) -> Objects:
        memo, is_packed = self._source.memo.copy(), isinstance(self._source, _Pickler)
        pairs = memo.values() if is_packed else memo.items()
        objects = Objects({i: v.value if type(v) in _BOXES else v for i, v in pairs})
        objects.atoms, self._source, self._atoms = self._atoms, None, []
        return objects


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
    vetting: Vetting | None = None,
    exact: bool = False,
    referred: set[int] | None = None,
) -> Parcel:
    """With ``exact``, reject an object whose copy may act or lack something.

    ``referred`` gets the ids of the known objects that the value leads to.
    """
    file, known = io.BytesIO(), known or Known()
    pickler = _Pickler(file, side, vetting, exact)
    table = Table(known, _SentSet if vetting else _MadeSet if exact else None)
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
        _Pickler(file, side, None, False).dump(value)
    except Exception:  # any object's own hooks may run here; the caller keeps the work at home
        return None
    return file.getvalue()


def by_value(cls: type) -> Reduced:
    return cloudpickle.Pickler(io.BytesIO()).reducer_override(cls)


def always_by_value(cls: type) -> Any:
    """cloudpickle would trust a module that is still being imported to be importable."""
    if (reduced := by_value(cls)) is not NotImplemented:
        return reduced
    cloudpickle.register_pickle_by_value(sys.modules[cls.__module__])
    try:
        return by_value(cls)
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[cls.__module__])


class _Pickler(pickle.Pickler):
    def __init__(
        self, file: io.BytesIO, side: PipeEnd, vetting: Vetting | None, exact: bool
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._side = side
        self._vetting = vetting
        self._exact = exact
        self.found: list[Any] = []

    def reducer_override(self, value: Any) -> Reduced:
        cls = type(value)
        if cls is Request or id(value) in _WELL_KNOWN:
            return NotImplemented
        if cls in _BOXES:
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
        if issubclass(cls, ModuleType):
            return self._module(value)
        if issubclass(cls, Response | ELEMENT):
            raise TypeError(f"cannot pickle {cls.__name__!r} object")
        if cls is memoryview and self._exact:
            raise CannotCopy("a memoryview, which would arrive as bytes")
        if cls in _VIEWS and self._exact:  # cloudpickle would cut it off from its dict
            return _VIEWS[cls], tuple(gc.get_referents(value))
        if reduce := _REDUCERS.get(cls):
            return reduce(value)
        return self._instance(value, cls)

    def _instance(self, value: Any, cls: type) -> Reduced:
        if cls is BuiltinFunctionType:
            self._library(value.__module__)
        elif self._exact and (flaw := _flaw_of_copies(cls)):
            raise CannotCopy(f"a {cls.__name__}, which {flaw}")
        singleton = origins.singleton(value)  # libraries compare their sentinels by identity
        if singleton:
            self._library(singleton[0])
            return rebuild.attribute, singleton
        if self._exact and isinstance(value, OrderedDict) and vars(value) is value:
            raise CannotCopy(f"a {cls.__name__}, which is its own __dict__")
        if instances.is_copied_by_parts(cls, self._exact):
            return instances.reduce_by_parts(value)
        if self._exact and not instances.survives_pickling(value):
            raise CannotCopy(f"a {cls.__name__}, which pickling may not keep whole")
        return NotImplemented

    def _library(self, module: str | None) -> None:
        if self._vetting and module and (reason := self._vetting.of_library(module)):
            raise RefusedCode(reason)

    def _module(self, module: ModuleType) -> Reduced:
        self._library(module.__name__)
        if origins.is_user_module(module.__name__):
            self.found.append(module)
        return import_module, (module.__name__,)

    def _function(self, function: FunctionType) -> Reduced:
        is_users = origins.is_user_function(function)
        if not is_users:
            self._library(function.__module__)
        if self._side.sends_by_name(function):
            return NotImplemented
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
        attributes.update(vars(function))
        if is_users and self._vetting and (reason := self._vetting.of_function(function)):
            attributes.update(__defaults__=None, __kwdefaults__=None)
            return rebuild.stub, (reason,), (attributes, {}), None, None, rebuild.fill_function
        if is_users:
            self.found.append(function)
        home = origins.home_of(function)
        state = (attributes, {} if home else origins.own_globals(function))
        code = function.__code__
        constants = list(_constants(code))
        skeleton = (marshal.dumps(code), constants, home and home.__name__, function.__closure__)
        return rebuild.function, skeleton, state, None, None, rebuild.fill_function

    def _class(self, cls: type) -> Reduced:
        if cls in (set, frozenset) and type(cls) is not type:
            return copy.copy, (cls.__base__,)  # a stand-in's
        if cls is QuickExtractor:
            return rebuild.attribute, (rebuild.__name__, "QuickExtractor")
        if cls.__module__ == "builtins":  # some have no name there, such as that of functions
            return by_value(cls)
        if origins.is_library_code(cls):
            self._library(cls.__module__)
            if f"{cls.__module__}.".startswith(_OF_EVERY_JOB) and origins.is_found_by_name(cls):
                _WELL_KNOWN[id(cls)] = cls
            return NotImplemented
        for base in cls.__mro__ if self._vetting else ():
            self._library(base.__module__)
        if self._vetting and (reason := self._vetting.of_class(cls)):
            raise RefusedCode(reason)
        self.found.append(cls)
        return self._side.reduce_class(cls)


class _Unpickler(pickle.Unpickler):
    """Unlike its base, it can be given a ``persistent_load`` in every version of Python."""


class _SentSet(rebuild.Box):
    def __reduce__(self) -> Reduced:
        return rebuild.sent_set, (type(self.value), tuple(self.value))


class _MadeSet(rebuild.Box):
    def __reduce__(self) -> Reduced:
        base, value = type(self.value), self.value
        return rebuild.made_set, (base, sets.recipe(base, value), (*value,), sum(map(hash, value)))


_BOXES = frozenset({rebuild.Box, _SentSet, _MadeSet})


def _constants(code: CodeType) -> Iterator[object]:
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _constants(constant)
        elif rebuild.is_shared(constant):
            yield constant


@functools.lru_cache(maxsize=1024)
def _flaw_of_copies(cls: type) -> str | None:
    if hasattr(cls, "__del__") and cls.__module__ != "_io":
        return "has a __del__ that a copy would run too"
    hooks = (getattr(cls, name, None) for name in (*PICKLING_HOOKS, "__setstate__"))
    if any(isinstance(hook, FunctionType) and _is_written_by_user(hook) for hook in hooks):
        return "pickles itself in its own way"
    return None


def _is_written_by_user(function: FunctionType) -> bool:
    return origins.is_user_function(function) and function.__code__.co_filename[0] != "<"


def _reduce_cell(cell: CellType) -> Reduced:
    try:
        return rebuild.cell, (), (cell.cell_contents,), None, None, rebuild.fill_cell
    except ValueError:  # not bound yet
        return rebuild.cell, ()


def _reduce_cached(function: Any) -> Reduced:
    if origins.is_library_code(function):
        return NotImplemented
    contents = (function.__wrapped__, caches.results_to_send(function))
    return rebuild.cached, (function.cache_parameters(),), contents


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
    CACHED_FUNCTION: _reduce_cached,
    Certificate: lambda certificate: (rebuild.certificate, (certificate.dump(),)),
    LINK_TEXT: lambda text: (type(text), (str(text),)),
    MappingProxyType: lambda view: (MappingProxyType, tuple(gc.get_referents(view))),
    QuickExtractor: lambda each: (copyreg.__newobj__, (LinkExtractor,), vars(each)),  # type: ignore[attr-defined]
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
