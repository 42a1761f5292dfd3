"""Finds the functions in a class's members."""

from __future__ import annotations

import dis
import gc
from collections.abc import Iterator
from itertools import pairwise
from types import FunctionType, MethodType, ModuleType
from typing import Any

from scrapy_offparse._guards.code import origins

_NOT_AT_RUN_TIME = ("__del__", "__init_subclass__", "__annotate__", "__annotate_func__")
_OF_A_MODEL = ("__pydantic_fields__", "__fields__", "__private_attributes__")
_MOST_OBJECTS = 5000
_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD")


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
            pending += [member.fset, member.fdel, member.fget]
        elif isinstance(member, MethodType | classmethod | staticmethod):
            pending.append(member.__func__)
        elif type(member).__module__ == "functools":
            pending += [getattr(member, name, None) for name in ("func", "__wrapped__")]
    return found


def hidden_code(cls: type) -> Iterator[Any]:
    """What a class calls but keeps out of reach, as pydantic does its validators and factories."""
    for fields in filter(lambda each: type(each) is dict, map(vars(cls).get, _OF_A_MODEL)):
        yield from (getattr(field, "default_factory", None) for field in fields.values())  # type: ignore[union-attr]
    pending = [m for name, m in vars(cls).items() if name.startswith("__") and not callable(m)]
    seen: set[int] = set()
    while pending and len(seen) < _MOST_OBJECTS:
        value = pending.pop()
        if isinstance(value, FunctionType):
            is_users = origins.home_of(value) and origins.is_user_function(value)
            if is_users and value.__name__ not in _NOT_AT_RUN_TIME:
                yield value
        elif id(value) not in seen and not isinstance(value, type | ModuleType):
            seen.add(id(value))
            pending += gc.get_referents(value)


def is_model(cls: type) -> bool:
    """Whether it is pydantic's, which keeps its defaults out of sight."""
    return not vars(cls).keys().isdisjoint(_OF_A_MODEL)


def only_of_libraries(function: FunctionType) -> set[str]:
    """The names that it looks up on a library's module and nowhere else, as in ``ast.parse``."""
    found, elsewhere = set[str](), set[str]()
    for code in origins.code_objects(function.__code__):
        for before, step in pairwise(dis.get_instructions(code)):
            is_direct = before.opname == "LOAD_GLOBAL" and not step.is_jump_target
            is_lookup = is_direct and step.opname in _LOOKUPS
            owner = function.__globals__.get(before.argval) if is_lookup else None
            is_library = type(owner) is ModuleType and not origins.is_user_module(owner.__name__)
            if step.opcode in dis.hasname:
                (found if is_library else elsewhere).add(step.argval)
    return found - elsewhere


def member_of(cls: type, name: str) -> Any:
    """What the class or a base has under the name, with no descriptor called. Or None."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def is_code(member: object) -> bool:
    """As opposed to data, of which a job is sent the current value."""
    return hasattr(type(member), "__get__") or issubclass(type(member), type)


def is_special(name: str) -> bool:
    return name[:2] == name[-2:] == "__"


def special_methods(cls: type) -> list[str]:
    """Those that Python may call on an instance that is made already."""
    names = (
        name for name, member in vars(cls).items() if is_special(name) and functions_of(member)
    )
    return [name for name in names if name not in ("__init__", "__new__", *_NOT_AT_RUN_TIME)]
