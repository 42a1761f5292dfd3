"""Sorts values by how they can change."""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import functools
import ipaddress
import logging
import operator
import os
import pathlib
import re
import types
import uuid
from collections import OrderedDict, defaultdict, deque
from typing import Any

from lxml import etree

from scrapy_offparse._compat.runtime import CACHED_FUNCTION
from scrapy_offparse._guards.code import origins
from scrapy_offparse._items import is_item_class

ATOMS = frozenset({str, bytes, int, float, bool, complex, type(None)})
VALUES = frozenset(
    {datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone}
    | {decimal.Decimal, fractions.Fraction, uuid.UUID, range, re.Pattern}
    | {ipaddress.IPv4Address, ipaddress.IPv6Address}
)
"""Immutable, and equal to their copies."""


class Fixture:
    """Base of a worker's stand-ins, which guard themselves."""


# Their attributes are in the project's image, or part of the state of the process.
_FOLLOWED_ELSEWHERE = (type, types.ModuleType, enum.Enum, logging.Logger, type(os.environ), Fixture)
_IMMUTABLE = (
    *(*VALUES, datetime.tzinfo, pathlib.PurePath, types.CodeType, etree.XPath),
    *(operator.attrgetter, operator.itemgetter, types.GetSetDescriptorType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.MemberDescriptorType),
)
_FROZEN = (
    *(tuple, frozenset, property, staticmethod, classmethod, functools.partial),
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, types.MappingProxyType),
)
CONTAINERS = (OrderedDict, defaultdict, dict, list, set, deque, bytearray)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
PICKLING_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__")


class Kind(enum.Enum):
    CONSTANT = enum.auto()
    FROZEN = enum.auto()
    """Can't change, but what it refers to can."""
    FUNCTION = enum.auto()
    CONTAINER = enum.auto()
    OBJECT = enum.auto()
    """All of its state is in its attributes."""
    OPAQUE = enum.auto()
    """Shows its state only by being pickled."""


@functools.lru_cache(maxsize=1024)
def kind_of(cls: type) -> Kind:
    if cls in ATOMS or cls is object or issubclass(cls, _FOLLOWED_ELSEWHERE):
        return Kind.CONSTANT
    is_library = not origins.is_user_module(cls.__module__)
    if is_library and issubclass(cls, _IMMUTABLE):
        return Kind.CONSTANT
    if cls in (types.FunctionType, CACHED_FUNCTION):
        return Kind.FUNCTION
    if issubclass(cls, CONTAINERS):
        return Kind.CONTAINER
    if issubclass(cls, _FROZEN) and (is_library or not cls.__dictoffset__):
        return Kind.FROZEN
    plain = all(getattr(cls, hook, None) is getattr(object, hook, None) for hook in PICKLING_HOOKS)
    if plain or cls is types.SimpleNamespace or is_item_class(cls):
        return Kind.OBJECT
    return Kind.OPAQUE


@functools.lru_cache(maxsize=1024, typed=True)
def native_base(cls: Any) -> Any:
    """The nearest class that is not written in Python. The rest of the state is in attributes."""
    while cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE:
        if isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType):
            break
        cls = cls.__base__
    return cls


def has_identity(value: object) -> bool:
    """Whether an equal value could be another object."""
    cls = type(value)
    if cls is int:
        return not -5 <= value <= 256  # type: ignore[operator]
    if cls in (str, bytes, tuple):
        return bool(value)
    return cls is not bool and value is not None and not isinstance(value, enum.Enum)


def is_constant(value: Any) -> bool:
    cls: type = type(value)
    if cls in ATOMS or kind_of(cls) is Kind.CONSTANT:
        return not issubclass(cls, Fixture)
    is_sequence = issubclass(cls, tuple | frozenset) and not cls.__dictoffset__
    return is_sequence and all(map(is_constant, value))
