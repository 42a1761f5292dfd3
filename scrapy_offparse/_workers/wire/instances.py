"""Copies an instance part by part, or finds out whether its own pickling keeps all of it."""

from __future__ import annotations

import copy
import copyreg
import enum
import pickle
import sys
from collections import OrderedDict, deque
from functools import lru_cache
from types import FunctionType, MethodType
from typing import Any

from scrapy_offparse._compat.http import fields_of, slots_of
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.kinds import ATOMS, CONTAINERS, PICKLING_HOOKS, native_base
from scrapy_offparse._guards.state import sets
from scrapy_offparse._workers.wire import rebuild

_HOOKS = (*PICKLING_HOOKS, "__setstate__")
_IMMUTABLE = (tuple, frozenset, str, bytes, int, float, complex)
# The first pickle their own classes whole, and the second the models that they make.
_TRUSTED = frozenset({*sys.stdlib_module_names, "scrapy_offparse", "numpy", "pandas"})
_MODEL_MAKERS = frozenset({"attr", "dataclasses", "pydantic"})


def _hooks_of(cls: type) -> list[Any]:
    hooks = ((getattr(cls, name, None), getattr(object, name, None)) for name in _HOOKS)
    return [hook for hook, default in hooks if hook is not default]


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


@lru_cache(maxsize=1024)
def is_copied_by_parts(cls: type, exact: bool) -> bool:
    base, hooks = native_base(cls), _hooks_of(cls)
    if issubclass(cls, enum.Enum) or cls in copyreg.dispatch_table:
        return False
    if base is object:
        return not hooks and not origins.is_library_code(cls)
    has_own_way = any(isinstance(hook, FunctionType) for hook in hooks)
    return base in (*CONTAINERS, *_IMMUTABLE) and (exact or not has_own_way)


def reduce_by_parts(value: Any) -> Any:
    """Runs no method of a subclass, on either side."""
    cls: Any = type(value)
    base = native_base(cls)
    attributes = object.__getattribute__(value, "__dict__") if cls.__dictoffset__ else None
    slots = (
        {n: v for n, v in fields_of(value).items() if n in slots_of(cls)} if slots_of(cls) else {}
    )
    if base is object and not _has_users_new(cls):
        # A library's may keep track of its instances, as Scrapy's does of items.
        make: Any = copyreg.__newobj__, (cls,)  # type: ignore[attr-defined]
    else:
        make = rebuild.new, (base, cls, *_content(base, value))
    items = _items(base, value) if base in CONTAINERS else None
    state = items, attributes, slots
    if base in (set, frozenset):
        return *make, (state, tuple(base.__iter__(value))), None, None, rebuild.in_order
    if items is None and attributes is None and not slots:
        return make
    return *make, state, None, None, rebuild.fill


@lru_cache(maxsize=1024)
def _has_users_new(cls: type) -> bool:
    return isinstance(cls.__new__, FunctionType) and origins.is_user_function(cls.__new__)


def _content(base: Any, value: Any) -> tuple[Any, ...]:
    if base is frozenset:
        members, is_presized = _items(base, value)
        return (dict.fromkeys(members) if is_presized else members,)
    if base is tuple:
        return (tuple(tuple.__iter__(value)),)
    return tuple(base.__getnewargs__(value)) if base in _IMMUTABLE else ()


def _items(base: Any, value: Any) -> Any:
    if base in (set, frozenset):
        return sets.recipe(base, value)
    if base is OrderedDict:
        return [(key, dict.__getitem__(value, key)) for key in base.__iter__(value)]
    if issubclass(base, dict):
        return dict(dict.items(value))
    members = list(base.__iter__(value))
    return (members, base.maxlen.__get__(value)) if base is deque else members


def survives_pickling(value: Any) -> bool:
    """Rebuilds it around the very parts that it gives out, each of which is judged in its turn."""
    cls: type = type(value)
    if _is_trusted(cls):
        return True
    reduce = copyreg.dispatch_table.get(cls)
    reduced: Any = reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    if isinstance(reduced, str):  # a global, which pickle checks
        return True
    return _is_alike(value, copy._reconstruct(value, None, *reduced), set())  # type: ignore[attr-defined]


@lru_cache(maxsize=1024)
def _is_trusted(cls: type) -> bool:
    if issubclass(cls, enum.Enum) or (_package(cls) in _TRUSTED and origins.is_library_code(cls)):
        return True
    if cls in copyreg.dispatch_table:
        return False
    # Without hooks, pickle copies every attribute and rejects any other state.
    return all(_package(hook) in _MODEL_MAKERS for hook in _hooks_of(cls))


def _is_alike(one: Any, other: Any, seen: set[tuple[int, int]]) -> bool:
    cls: type = type(one)
    if one is other or (id(one), id(other)) in seen:
        return True
    base = native_base(cls)
    if cls is not type(other):
        return False
    if cls in ATOMS:
        return repr(one) == repr(other)
    seen.add((id(one), id(other)))
    ours, theirs = _parts(one), _parts(other)
    if ours.keys() != theirs.keys() or not all(_is_alike(ours[n], theirs[n], seen) for n in ours):
        return False
    if base in (object, tuple, MethodType, *CONTAINERS) or issubclass(base, BaseException):
        return True
    if base.__eq__ is object.__eq__:  # state that nothing shows
        return bool(base.__basicsize__ == object.__basicsize__)
    return base.__eq__(one, other) is True and repr(one) == repr(other)


def _parts(value: Any) -> dict[Any, Any]:
    parts: dict[Any, Any] = {} if sets.is_stand_in(value) else fields_of(value)
    cls: type = type(value)
    base = native_base(cls)
    if base in (tuple, *CONTAINERS):
        parts.update(enumerate(base.__iter__(value)))
    if issubclass(base, dict):
        parts.update({(key,): each for key, each in dict.items(value)})
    if issubclass(base, BaseException):
        parts.update(enumerate(value.args))
    return parts
