"""Pickling between the crawling process and a worker.

Plain pickle would clone the spider, find the wrong method by name, and lose the identity of what
was lent. The user's functions go by value, so that their closures and defaults are current too.
"""

from __future__ import annotations

import builtins
import functools
import io
import json
import marshal
import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from importlib import import_module
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
from lxml import etree
from scrapy import Request
from scrapy.http import Headers, Response

from scrapy_offparse._state import origins
from scrapy_offparse._state.watch import ATOMS, CACHED_FUNCTION, sole_result

Reduced = Any
References = Mapping[int, tuple[int, int]]
"""From the id of an object to the parcel that has it, and its index there."""

_side: ContextVar[Side] = ContextVar("side")
_BORROWED = {
    cls: reduce
    for cls, reduce in cloudpickle.Pickler.dispatch_table.items()
    # cloudpickle would turn an open file into a copy of its contents.
    if cls.__module__ in ("builtins", "dataclasses", "typing")
}


class Side(ABC):
    """What pickling needs to know about the process that it runs in."""

    @abstractmethod
    def fixture(self, name: str) -> Any:
        """The spider, crawler, settings or stats collector."""

    @abstractmethod
    def fixture_name(self, value: object) -> str | None: ...

    @abstractmethod
    def method(self, name: str) -> Any: ...

    @abstractmethod
    def method_name(self, method: MethodType) -> str | None:
        """The spider's attribute that gives this very method."""

    @abstractmethod
    def defined(self, token: int) -> type:
        """A class that a worker can't import."""

    @abstractmethod
    def reduce_class(self, cls: type, pickler: Pickler) -> Reduced: ...

    @abstractmethod
    def sends_by_name(self, function: FunctionType) -> bool: ...

    def rebuild_cached(self, function: Any, parameters: dict[str, Any], known: Any) -> Any:
        return functools.lru_cache(**parameters)(function)

    def pack(self, value: object, references: References | None = None) -> Parcel:
        file = io.BytesIO()
        pickler = Pickler(file, self) if not references else _Referring(file, self, references)
        pickler.dump(value)
        return Parcel(file.getvalue(), pickler, pickler.found)

    def unpack(self, data: bytes, earlier: Sequence[Parcel] = ()) -> tuple[Any, Parcel]:
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.earlier = earlier
        token = _side.set(self)
        try:
            return unpickler.load(), Parcel(data, unpickler, [])
        finally:
            _side.reset(token)

    def dump(self, value: object) -> bytes | None:
        """A value's pickle, or None if it has none."""
        try:
            return self.pack(value).data
        except Exception:
            return None


class Later:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = (function, args)

    def __reduce__(self) -> Reduced:
        return self._call


class Parcel:
    """A pickle and the objects in it. Both sides number those alike, and can point at them."""

    def __init__(self, data: bytes, source: Any, found: list[Any]) -> None:
        self.data = data
        self.found = found
        """The user's functions, classes and modules that it mentions."""
        self._source = source
        self._references: dict[int, References] = {}

    @functools.cached_property
    def objects(self) -> dict[int, Any]:
        memo = self._source.memo.copy()
        return dict(memo.values()) if isinstance(self._source, Pickler) else dict(memo)

    def holds_any(self, ids: set[int]) -> bool:
        return bool(ids) and not ids.isdisjoint(map(id, self.objects.values()))

    def references(self, number: int) -> References:
        if number not in self._references:
            self._references[number] = {
                id(value): (number, index)
                for index, value in self.objects.items()
                if type(value) not in ATOMS
            }
        return self._references[number]


def references_to(parcels: Sequence[Parcel]) -> References:
    if len(parcels) == 1:
        return parcels[0].references(0)
    return {k: v for n, parcel in enumerate(parcels) for k, v in parcel.references(n).items()}


class Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, side: Side) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._side = side
        self.found: list[Any] = []

    def reducer_override(self, value: Any) -> Reduced:
        cls = type(value)
        if cls is Request or id(value) in _WELL_KNOWN:
            return NotImplemented
        if cls is Headers:
            return _headers, (dict(dict.items(value)), value.encoding)
        if name := self._side.fixture_name(value):
            return _fixture, (name,)
        if cls is MethodType:
            name = self._side.method_name(value)
            return (_method, (name,)) if name else (_bind, (value.__func__, value.__self__))
        if cls is FunctionType:
            return self._function(value)
        if issubclass(cls, type):
            return self._class(value)
        if issubclass(cls, ModuleType):
            if origins.is_user_module(value.__name__):
                self.found.append(value)
            return import_module, (value.__name__,)
        if issubclass(cls, Response | etree._Element):
            raise TypeError(f"cannot pickle {cls.__name__!r} object")
        if reduce := _REDUCERS.get(cls):
            return reduce(value)
        return _library_singleton(value) or NotImplemented

    def _function(self, function: FunctionType) -> Reduced:
        if self._side.sends_by_name(function):
            return NotImplemented
        if origins.is_user_function(function):
            self.found.append(function)
        home = origins.home_of(function)
        code = marshal.dumps(function.__code__)
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
        state = ({**attributes, **vars(function)}, {} if home else origins.own_globals(function))
        skeleton = (code, home and home.__name__, function.__closure__)
        return _function, skeleton, state, None, None, _fill_function

    def _class(self, cls: type) -> Reduced:
        if cls.__module__ == "builtins":  # some have no name there, such as that of functions
            return cloudpickle.Pickler(io.BytesIO()).reducer_override(cls)
        if origins.is_library_code(cls):
            return NotImplemented
        return self._side.reduce_class(cls, self)


class _Referring(Pickler):
    def __init__(self, file: io.BytesIO, side: Side, references: References) -> None:
        self._references = references
        super().__init__(file, side)

    def persistent_id(self, value: object) -> object:
        return self._references.get(id(value))


class _Unpickler(pickle.Unpickler):
    earlier: Sequence[Parcel]

    def persistent_load(self, reference: tuple[int, int]) -> Any:
        return self.earlier[reference[0]].objects[reference[1]]


def _library_singleton(value: object) -> Reduced:
    """Libraries compare their sentinels by identity, so a copy would not do."""
    cls = type(value)
    found = _singletons(None if cls is object else cls.__module__, len(sys.modules)).get(id(value))
    return found and (_attribute, found[:2])


@functools.lru_cache(maxsize=256)
def _singletons(module: str | None, _modules_loaded: int) -> dict[int, tuple[str, str, object]]:
    """The instances of its own classes that a library module keeps; for None, all plain objects."""
    found = {}
    for name in [module] if module else list(sys.modules):
        namespace = getattr(sys.modules.get(name), "__dict__", {})
        if name == "builtins" or origins.is_user_module(name):
            continue
        for attribute, value in list(namespace.items()):
            if type(value).__module__ == module if module else type(value) is object:
                found[id(value)] = (name, attribute, value)
    return found


def _reduce_cell(cell: CellType) -> Reduced:
    try:
        return _cell, (), (cell.cell_contents,), None, None, _fill_cell
    except ValueError:  # not bound yet
        return _cell, ()


def _reduce_cached(function: Any) -> Reduced:
    if origins.is_library_code(function):
        return NotImplemented
    return _cached, (function.__wrapped__, function.cache_parameters(), sole_result(function))


def _reduce_decoder(decoder: json.JSONDecoder) -> Reduced:
    names = ("object_hook", "object_pairs_hook", "parse_float", "parse_int", "parse_constant")
    options = {name: getattr(decoder, name) for name in (*names, "strict")}
    return functools.partial(json.JSONDecoder, **options), ()


# What follows runs while unpickling.

_FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"),
)


def _fixture(name: str) -> Any:
    return _side.get().fixture(name)


def _method(name: str) -> Any:
    return _side.get().method(name)


def defined(token: int) -> type:
    return _side.get().defined(token)


def _cached(function: Any, parameters: dict[str, Any], known: tuple[Any, ...]) -> Any:
    return _side.get().rebuild_cached(function, parameters, known)


def _bind(function: Any, instance: object) -> MethodType:
    return MethodType(function, instance)


def _attribute(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _headers(values: dict[bytes, list[bytes]], encoding: str) -> Headers:
    headers = Headers(encoding=encoding)
    dict.update(headers, values)  # normalised already
    return headers


_code = functools.lru_cache(maxsize=1024)(marshal.loads)


def _function(code: bytes, home: str | None, closure: Any) -> FunctionType:
    namespace = vars(import_module(home)) if home else {}
    namespace.setdefault("__builtins__", builtins)  # C code that imports looks for it here
    return FunctionType(_code(code), namespace, closure=closure)


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    for name, value in state[0].items():
        setattr(function, name, value)
    function.__globals__.update(state[1])


def _cell() -> CellType:
    return CellType()


def _fill_cell(cell: CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


_REDUCERS: dict[type, Callable[[Any], Reduced]] = {
    **_BORROWED,
    CellType: _reduce_cell,
    CACHED_FUNCTION: _reduce_cached,
    json.JSONDecoder: _reduce_decoder,
    functools.cached_property: lambda p: (type(p), (p.func,), {"attrname": p.attrname}),
    # The text that lxml's own xpath() gives also points at its element.
    etree._ElementUnicodeResult: lambda text: (type(text), (str(text),)),
}
_WELL_KNOWN = frozenset(map(id, (Request, _fixture, _method, _bind, _headers, defined)))
