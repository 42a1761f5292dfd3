"""Reads the state that compiled code keeps out of the garbage collector's sight."""

from __future__ import annotations

import _thread
import array
import contextvars
import csv
import decimal
import hashlib
import io
import itertools
import operator
import random
import struct
import sys
import types
from collections.abc import Callable
from typing import Any

from lxml import etree

from scrapy_offparse._compat import runtime
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.origins import namespace_of

Reader = Callable[[Any], Any]


def _value_of(variable: contextvars.ContextVar[Any]) -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


_ITERATORS = tuple(type(iter(each)) for each in ([0], (0,), range(1), "a", "é", {0: 0}, {0}))
_CHANGING: tuple[tuple[Any, Reader], ...] = (
    (random.SystemRandom, type),
    (random.Random, random.Random.getstate),
    ((itertools.count, decimal.Context), repr),
    ((bytearray, array.array), bytes),
    ((io.BytesIO, io.StringIO), lambda file: file.closed or (file.tell(), file.getvalue())),
    (_ITERATORS, operator.length_hint),
    (contextvars.ContextVar, _value_of),
    (_thread._local, lambda local: dict(vars(local))),
    (type(hashlib.sha256()), operator.methodcaller("digest")),
    (type(etree.Element("a")), etree.tostring),
)
# By name, since their packages may not be loaded.
_CHANGING_BY_NAME: dict[str, Reader] = {
    "numpy.random.mtrand.RandomState": lambda each: repr(each.get_state(legacy=False)),
    "numpy.random._generator.Generator": lambda each: repr(each.bit_generator.state),
    "numpy.ndarray": lambda each: (
        (each.shape, each.dtype.str, each.tolist() if each.dtype.hasobject else each.tobytes())
    ),
}
_DIALECT = ("delimiter", "doublequote", "escapechar", "lineterminator", "quotechar", "quoting")
_FIXED: tuple[tuple[Any, Reader], ...] = (
    (type(csv.get_dialect("excel")), operator.attrgetter(*_DIALECT, "skipinitialspace", "strict")),
    (struct.Struct, operator.attrgetter("format")),
    ((operator.attrgetter, operator.itemgetter, operator.methodcaller), lambda o: o.__reduce__()),
    (etree.XPath, runtime.xpath_signature),
    ((_thread.LockType, _thread.RLock), type),
)
_FIXED_BY_NAME: dict[str, Reader] = {
    "_regex.Pattern": operator.attrgetter("pattern", "flags"),
    "zoneinfo.ZoneInfo": operator.attrgetter("key"),
}


def _dialects() -> dict[str, Any]:
    return {name: csv.get_dialect(name) for name in csv.list_dialects()}


def _users_codecs() -> list[Any]:
    """A fresh interpreter lacks those of the libraries that it hasn't loaded, and needn't."""
    found = (r.items() if type(r) is dict else enumerate(r) for r in runtime.codec_registries())
    return [
        (key if type(key) is str else None, each)
        for key, each in itertools.chain.from_iterable(found)
        if type(each) is types.FunctionType and origins.is_user_function(each)
    ]


def of_registry(module: str, *, forks: bool) -> Callable[[], Any] | None:
    """What any use of a module may read. Strings and bytes use the codecs."""
    if module == "builtins":
        return runtime.codec_registries if forks else _users_codecs
    return _dialects if module in ("csv", "_csv") else None


def is_shared_generator(value: object) -> bool:
    """A job that draws from one is judged with the rest of the state of the process."""
    numpy = sys.modules.get("numpy.random")
    functions = random.random, numpy and namespace_of(numpy).get("rand")
    return any(value is getattr(function, "__self__", None) for function in functions)


def of_changing(cls: type) -> Reader | None:
    return _find(cls, _CHANGING, _CHANGING_BY_NAME)


def of_fixed(cls: type) -> Reader | None:
    return _find(cls, _FIXED, _FIXED_BY_NAME)


def _find(
    cls: type, by_class: tuple[tuple[Any, Reader], ...], by_name: dict[str, Reader]
) -> Reader | None:
    found = next((reader for kind, reader in by_class if issubclass(cls, kind)), None)
    return found or by_name.get(f"{cls.__module__}.{cls.__name__}")
