"""Finds the functions in a class's members."""

from __future__ import annotations

import dataclasses
import dis
import gc
from collections.abc import Iterator
from itertools import pairwise
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from scrapy_offparse._guards.code import origins

_NOT_AT_RUN_TIME = ("__del__", "__init_subclass__", "__annotate__", "__annotate_func__")
_OF_A_MODEL = ("__pydantic_fields__", "__fields__", "__private_attributes__")
_OF_FIELDS = (*_OF_A_MODEL, "__dataclass_fields__")
# Python and the makers of classes set these, some of them only on first use.
_OF_MACHINERY = (
    *("__abstract", "__annot", "__attrs", "__class", "__conditional", "__config", "__dataclass"),
    *("__doc", "__fields", "__firstline", "__impl", "__match", "__module", "__non_", "__orig"),
    *("__param", "__private", "__protocol", "__provi", "__pydantic", "__signature", "__slot"),
    *("__static", "__type_params", "__valid"),
)
_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD")


def functions_of(member: Any) -> list[FunctionType]:
    """The functions in a method, property or the like, down through its decorators."""
    found: list[FunctionType] = []
    pending = [member]
    while pending and len(found) < 32:
        member = pending.pop()
        cls = type(member)  # isinstance() would ask a lazy proxy for __class__, and so run it
        if cls is FunctionType:
            found.append(member)
            pending += [vars(member).get("__wrapped__")]
        elif issubclass(cls, property):
            pending += [member.fset, member.fdel, member.fget]
        elif issubclass(cls, MethodType | classmethod | staticmethod):
            pending.append(member.__func__)
        elif cls.__module__ == "functools":
            pending += [getattr(member, name, None) for name in ("func", "__wrapped__")]
    return found


def out_of_sight(cls: type) -> list[Any]:
    """What a class keeps under special names, as pydantic does its validators and factories."""
    special = {n: m for n, m in vars(cls).items() if is_special(n) and not is_code(m)}
    tables = (special[name] for name in _OF_FIELDS if type(special.get(name)) is dict)
    fields = [field for table in tables for field in table.values()]
    return [
        *(getattr(field, "default_factory", None) for field in fields),
        *(field.metadata for field in fields if isinstance(field, dataclasses.Field)),
        *(member for name, member in special.items() if not name.startswith(_OF_MACHINERY)),
        *users_code_in(list(special.values())),
    ]


def users_code_in(pending: list[Any]) -> Iterator[Any]:
    """The functions and classes that some objects of a library lead to."""
    seen: set[int] = set()
    while pending:
        value = pending.pop()
        if isinstance(value, FunctionType):
            is_users = origins.home_of(value) and origins.is_user_function(value)
            if is_users and value.__name__ not in _NOT_AT_RUN_TIME:
                yield value
        elif issubclass(type(value), type):  # list[int] poses as a class before Python 3.11
            if origins.is_user_module(str(value.__module__)):
                yield value
        elif id(value) not in seen and not isinstance(value, ModuleType | FrameType):
            seen.add(id(value))
            pending += (
                () if type(value) is dict and "__spec__" in value else gc.get_referents(value)
            )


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
