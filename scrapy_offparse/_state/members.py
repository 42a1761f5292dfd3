"""Finds the functions in a class's members, and tells the user's members from machinery."""

from __future__ import annotations

import enum
import gc
import inspect
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from scrapy_offparse._state import origins

_NOT_AT_RUN_TIME = ("__del__", "__init_subclass__", "__annotate__", "__annotate_func__")
_MOST_OBJECTS = 5000


def functions_of(member: Any) -> list[FunctionType]:
    """The functions in a method, property or the like, down through its decorators."""
    found: list[FunctionType] = []
    pending = [member]
    while pending and len(found) < 32:
        member = pending.pop()
        if isinstance(member, FunctionType):
            found.append(member)
            pending += [vars(member).get("__wrapped__")]
        elif isinstance(member, property):
            pending.append(member.fget)
        elif isinstance(member, MethodType | classmethod | staticmethod):
            pending.append(member.__func__)
        elif type(member).__module__ == "functools":
            pending += [getattr(member, name, None) for name in ("func", "__wrapped__")]
    return found


def code_inside(value: object) -> Iterator[object]:
    """The user's functions, and any iterator, however deep they lie."""
    pending = [value]
    seen: set[int] = set()
    while pending and len(seen) < _MOST_OBJECTS:
        value = pending.pop()
        if isinstance(value, FunctionType):
            is_users = origins.home_of(value) and origins.is_user_function(value)
            if is_users and value.__name__ not in _NOT_AT_RUN_TIME:
                yield value
        elif issubclass(type(value), Iterator):
            yield value
        elif id(value) not in seen and not isinstance(value, type | ModuleType):
            seen.add(id(value))
            pending += gc.get_referents(value)


def names_of(function: object, cls: type) -> Iterator[str]:
    names = [getattr(function, "__name__", ""), *dir(cls)]
    return (name for name in names if inspect.getattr_static(cls, name, None) is function)


def is_generated(function: FunctionType) -> bool:
    """A dataclass's ``__init__``, say."""
    return function.__code__.co_filename.startswith("<") and function.__name__.startswith("__")


def is_special_method(cls: type, name: str) -> bool:
    functions = functions_of(vars(cls)[name]) if name.startswith("__") else []
    if name in _NOT_AT_RUN_TIME or not functions or not origins.is_user_function(functions[-1]):
        return False
    # Generated constructors hold the defaults and their factories.
    return name in ("__init__", "__new__") or not is_generated(functions[-1])


def is_lent_member(cls: type, name: str) -> bool:
    member = vars(cls)[name]
    if name.startswith("__"):
        return is_special_method(cls, name)
    if functions := functions_of(member):
        return origins.is_user_function(functions[-1])
    machinery = name in ("_abc_impl", "_class") or inspect.ismemberdescriptor(member)
    return not machinery and not issubclass(cls, enum.Enum)
