"""The functions that run while a pickle from the other side is loaded."""

from __future__ import annotations

import builtins
import functools
import marshal
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from importlib import import_module
from types import CellType, FunctionType, MethodType
from typing import Any, NoReturn

from scrapy.http import Headers
from twisted.internet.ssl import Certificate

from scrapy_offparse._links.quick import QuickExtractor
from scrapy_offparse._state.places import namespace_of
from scrapy_offparse._state.refusal import refuse

__all__ = ["QuickExtractor"]  # its own name is Scrapy's class's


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
    def reduce_class(self, cls: type) -> Any: ...

    @abstractmethod
    def sends_by_name(self, function: FunctionType) -> bool: ...

    def cached(self, parameters: dict[str, Any]) -> Any:
        """An object that will stand for a cached function, and gets it through ``__setstate__``."""
        raise TypeError("a cached function can't leave a worker")


current: ContextVar[tuple[Side, Callable[[bytes], Any]]] = ContextVar("current")


def fixture(name: str) -> Any:
    return current.get()[0].fixture(name)


def method(name: str) -> Any:
    return current.get()[0].method(name)


def defined(token: int) -> type:
    return current.get()[0].defined(token)


def cached(parameters: dict[str, Any]) -> Any:
    return current.get()[0].cached(parameters)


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


def stub(reason: str) -> Any:
    """Takes the place of a function that can't run in a worker. A job that calls it stops."""

    def refusing(*args: Any, **kwargs: Any) -> NoReturn:
        refuse(reason)

    return refusing


def fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    for name, value in state[0].items():
        setattr(function, name, value)
    function.__globals__.update(state[1])


def adopt(instance: object, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    """Makes that very dict its ``__dict__``, since other objects may hold it too."""
    object.__setattr__(instance, "__dict__", state[0])
    for name, value in state[1].items():
        setattr(instance, name, value)


def cell() -> CellType:
    return CellType()


def fill_cell(cell: CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state
