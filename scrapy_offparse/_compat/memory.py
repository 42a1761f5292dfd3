"""Read-only views of the few bytes of a dict or a function that change whenever it does.

Reading them costs the same for any size of dict. Where a test shows that Python is laid out in
another way, as its dicts are from 3.14 on, there are no views and the caller compares contents.
"""

from __future__ import annotations

import ctypes
import sys
from types import FunctionType
from typing import Any

_WORD = 8
_UNTIL_SPECIALISED = 100
_MEMORY = memoryview((ctypes.c_char * (sys.maxsize - _WORD)).from_address(_WORD)).toreadonly()


def view_of(value: object) -> memoryview | None:
    """The caller must keep the object alive, and what a function refers to."""
    span = _SPANS.get(type(value))
    return _bytes_of(value, *span) if span else None


def has_gaps(members: set[Any]) -> bool:
    """Whether removed members still take up slots. In an unknown layout, every set seems to."""
    filled = _bytes_of(members, object.__basicsize__, object.__basicsize__ + _WORD)
    return int.from_bytes(filled, sys.byteorder) != set.__len__(members)


def _bytes_of(value: object, start: int, end: int) -> memoryview:
    return _MEMORY[id(value) + start - _WORD : id(value) + end - _WORD]


def _version_of_a_dict() -> tuple[int, int] | None:
    """PEP 509 puts it after the length."""
    start, table = object.__basicsize__ + _WORD, {"a": 0}
    view, seen = _bytes_of(table, start, start + _WORD), set()
    for value in (1, 2, 1):
        table["a"] = value
        seen.add(bytes(view))
    # Python 3.13 keeps an instance's values apart from its dict, and stores them in its own way.
    holder: Any = type("Holder", (), {})()
    holder.a = 0
    view = _bytes_of(attributes := vars(holder), start, start + _WORD)
    for value in range(_UNTIL_SPECIALISED):
        holder.a = value + 1
        seen.add(bytes(view))
    is_right = attributes and len(seen) == 3 + _UNTIL_SPECIALISED
    return (start, start + _WORD) if is_right else None


def _fields_of_a_function() -> tuple[int, int] | None:
    def sample(a: int = 0, *, b: int = 0) -> None: ...

    fields = sample.__code__, sample.__defaults__, sample.__kwdefaults__, vars(sample)
    words = list(memoryview(bytes(_bytes_of(sample, 0, FunctionType.__basicsize__))).cast("Q"))
    if not all(id(field) in words for field in fields):
        return None
    offsets = [words.index(id(field)) * _WORD for field in fields]
    return min(offsets), max(offsets) + _WORD


_SPANS: dict[Any, tuple[int, int] | None] = {}
if sys.implementation.name == "cpython" and sys.maxsize > 1 << 32:
    _SPANS = {dict: _version_of_a_dict(), FunctionType: _fields_of_a_function()}
