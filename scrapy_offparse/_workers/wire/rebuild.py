"""The functions that run while a pickle from the other side is loaded."""

from __future__ import annotations

import builtins
import functools
import marshal
from abc import ABC, ABCMeta, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from importlib import import_module
from operator import is_
from types import CellType, FunctionType, MethodType
from typing import Any

from scrapy.http import Headers
from twisted.internet.ssl import Certificate

from scrapy_offparse._compat.http import slots_of
from scrapy_offparse._guards.code.kinds import native_base
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.state import sets


class PipeEnd(ABC):
    """What pickling needs to know about the process that it runs in."""

    @abstractmethod
    def fixture(self, name: str) -> Any:
        """A stage's owner, the crawler, the settings or the stats collector."""

    @abstractmethod
    def fixture_name(self, value: object) -> str | None: ...

    @abstractmethod
    def method(self, owner: str, name: str) -> Any: ...

    @abstractmethod
    def place_of_method(self, method: MethodType) -> tuple[str, str] | None:
        """The owner and attribute that give this very method."""


current: ContextVar[tuple[PipeEnd, Callable[[bytes], Any]]] = ContextVar("current")


def fixture(name: str) -> Any:
    return current.get()[0].fixture(name)


def method(owner: str, name: str) -> Any:
    return current.get()[0].method(owner, name)


def nested(data: bytes) -> Any:
    """A value that was pickled earlier than what holds it."""
    return current.get()[1](data)


def bound(function: Any, instance: object) -> MethodType:
    return MethodType(function, instance)


def attribute(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def headers(values: dict[bytes, list[bytes]], encoding: str) -> Headers:
    rebuilt = Headers(encoding=encoding)
    dict.update(rebuilt, values)  # normalised already
    return rebuilt


_certificate = functools.lru_cache(maxsize=256)(Certificate.load)
_code = functools.lru_cache(maxsize=1024)(marshal.loads)


def certificate(data: bytes) -> Any:
    return _certificate(data)


def function(code: bytes, home: str | None, closure: Any) -> FunctionType:
    namespace: Any = namespace_of(import_module(home)) if home else {}
    namespace.setdefault("__builtins__", builtins)  # C code that imports looks for it here
    return FunctionType(_code(code), namespace, closure=closure)


def fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    for name, value in state[0].items():
        setattr(function, name, value)
    function.__globals__.update(state[1])


def empty_class(meta: Any, *definition: Any) -> Any:
    """Its metaclass has had its say, and left the result among the members."""
    return (ABCMeta if issubclass(meta, ABCMeta) else type).__new__(meta, *definition)


def fill_class(cls: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        type.__setattr__(cls, name, member)


def new(base: Any, cls: type, *content: Any) -> Any:
    """A subclass's own methods have had their say, here and in `fill`."""
    return base.__new__(cls, *content)


def fill(instance: Any, state: tuple[Any, dict[str, Any] | None, dict[str, Any]]) -> None:
    """Makes that very dict its ``__dict__``, since other objects may hold it too."""
    items, attributes, slots = state
    cls: type = type(instance)
    if attributes is not None:
        object.__setattr__(instance, "__dict__", attributes)
    for name, value in slots.items():
        slots_of(cls)[name].__set__(instance, value)
    if items is None:
        return
    base = native_base(cls)
    if base is OrderedDict:
        for key, value in items:
            base.__setitem__(instance, key, value)
    elif base is deque:
        base.__init__(instance, *items)
    elif base is set:
        base.update(instance, dict.fromkeys(items[0]) if items[1] else items[0])
    else:
        base.update(instance, items) if issubclass(base, dict) else base.extend(instance, items)


def in_order(instance: Any, state: tuple[Any, tuple[Any, ...]]) -> None:
    """`fill`, for a subclass of a set."""
    fill(instance, state[0])
    base: Any = set if isinstance(instance, set) else frozenset
    if not all(map(is_, base.__iter__(instance), state[1])):
        raise ValueError(f"a copy of a {type(instance).__name__} has another order")


class Box:
    """Holds a set, which pickle lets nobody else rebuild but as a persistent id."""

    def __init__(self, value: Any) -> None:
        self.value = value


def sent_set(base: type, order: tuple[Any, ...]) -> Box:
    return Box(sets.stand_in(base, order, order))


def made_set(base: type, recipe: tuple[Any, bool], members: Iterable[Any], hashes: int) -> Box:
    """``hashes`` is their sum in the worker. With other hashes, any order will do."""
    made = sets.build(base, *recipe)
    if hashes == sum(map(hash, members)) and not all(map(is_, made, members)):
        raise ValueError("a copy of a set has another order")
    return Box(made)


def cell() -> CellType:
    return CellType()


def fill_cell(cell: CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state
