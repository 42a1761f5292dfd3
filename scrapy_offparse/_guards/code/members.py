"""Finds the functions in a class's members, and tells the user's members from machinery."""

from __future__ import annotations

import dis
import enum
import gc
import inspect
from collections.abc import Iterator
from itertools import pairwise
from types import FunctionType, MethodType, ModuleType
from typing import Any

from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.kinds import is_constant

_NOT_AT_RUN_TIME = ("__del__", "__init_subclass__", "__annotate__", "__annotate_func__")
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


def hidden_functions(cls: type) -> Iterator[FunctionType]:
    """The user's functions that a class keeps out of reach, as pydantic does its validators."""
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
    """Whether it is pydantic's, which keeps defaults where no snapshot reaches them."""
    return "__pydantic_fields__" in vars(cls) or "__fields__" in vars(cls)


def has_hidden_state(cls: type) -> bool:
    """Whether a pydantic model's fields lead to state, of which a worker has a copy of its own."""
    namespace = vars(cls)
    fields = namespace.get("__pydantic_fields__") or namespace.get("__fields__") or {}
    if not isinstance(fields, dict) or not fields:
        return False
    private = namespace.get("__private_attributes__") or {}
    factories = [getattr(f, "default_factory", None) for f in [*fields.values(), *private.values()]]
    return not all(map(_is_stateless, [*filter(None, factories), *hidden_functions(cls)]))


def _is_stateless(function: Any) -> bool:
    if isinstance(function, FunctionType):
        held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        captures = set(function.__code__.co_freevars) - {"__class__"}
        is_own = all(map(is_constant, held)) and not captures and not vars(function)
        return is_own or origins.is_library_code(function)
    owner = getattr(function, "__self__", function)
    return isinstance(owner, type | ModuleType) and origins.is_library_code(
        owner if isinstance(owner, type) else function
    )


def names_of(function: object, cls: type) -> Iterator[str]:
    names = [getattr(function, "__name__", ""), *dir(cls)]
    return (name for name in names if inspect.getattr_static(cls, name, None) is function)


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


def is_generated(function: FunctionType) -> bool:
    """A dataclass's ``__init__``, say."""
    return function.__code__.co_filename.startswith("<") and function.__name__.startswith("__")


def is_special_method(cls: type, name: str) -> bool:
    functions = functions_of(vars(cls)[name]) if name.startswith("__") else []
    if name in _NOT_AT_RUN_TIME or not any(map(origins.is_user_function, functions)):
        return False
    # Generated constructors hold the defaults and their factories.
    return name in ("__init__", "__new__") or not is_generated(functions[-1])


def _is_users_member(cls: type, name: str) -> bool:
    """Whether a member is the user's, and so may differ from what importing the class gives."""
    member = vars(cls)[name]
    if name.startswith("__") and name.endswith("__"):
        return is_special_method(cls, name)
    if issubclass(cls, enum.Enum) and (name in cls.__members__ or _is_sunder(name)):
        return False
    if functions := functions_of(member):
        return any(map(origins.is_user_function, functions))
    is_field = inspect.ismemberdescriptor(member) or type(member).__name__ == "_tuplegetter"
    return name not in ("_abc_impl", "_class", "_is_protocol") and not is_field


def attributes_of_member(member: enum.Enum) -> list[str]:
    return [name for name in vars(member) if not _is_sunder(name)]


def _is_sunder(name: str) -> bool:
    return name.startswith("_") and name.endswith("_")


def member_of(cls: type, name: str) -> Any:
    """What the class or a base has under the name, with no descriptor called. Or None."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def users_members(cls: type) -> list[str]:
    return [name for name in vars(cls) if _is_users_member(cls, name)]
