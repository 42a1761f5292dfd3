"""Guesses how much there is to copy in a value, from a sample, and without running its code."""

from __future__ import annotations

import gc
import math
import sys
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from statistics import median_low
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType
from typing import Any

from scrapy import Spider

from scrapy_offparse._compat import memory
from scrapy_offparse._guards.code import origins
from scrapy_offparse._reasons import Cause, Reason

_CONTAINERS = (dict, list, set, frozenset, tuple, deque)
_WRAPPERS = (BuiltinMethodType, MethodType, partial, MappingProxyType)
_SAMPLE, _DEPTH, _MOST_VISITS = 16, 12, 2000
_BYTES_LIKE_AN_ENTRY, _FEW_ENTRIES = 256, 10_000
# An array is pickled to be sent, to be watched, and to be checked.
_PICKLES_OF_AN_ARRAY = 3
# A value that is compared whole has each of its objects numbered and watched, as well as pickled.
_COPIES_TO_WATCH = 8


@dataclass
class Limits:
    """How many entries of a table a job may have copied, and how many compared each time."""

    copied: float = math.inf
    compared: float = math.inf

    def objection_to(
        self, label: str, value: Any, *, is_sent: bool = True, is_mirrored: bool = False
    ) -> Reason | None:
        if self.copied == self.compared == math.inf:
            return None
        entries = entries_in([value])
        # A worker's own dict of strings is compared by its version.
        is_flat = (
            not is_sent and type(value) is dict and entries == len(value) and memory.view_of(value)
        )
        is_plain = is_mirrored or is_flat
        most = self.copied if is_plain else min(self.copied / _COPIES_TO_WATCH, self.compared)
        reason = Reason(Cause.TOO_LARGE, f"uses {label}, which is too large to copy and compare")
        return reason if entries > max(most, _FEW_ENTRIES) else None


def entries_in(values: Iterable[object]) -> int:
    """Roughly, at any depth. Of libraries' objects only arrays and data frames count."""
    seen: dict[int, object] = {}
    return sum(_entries(value, seen, _DEPTH) for value in values)


def _entries(value: object, seen: dict[int, object], depth: int) -> int:
    length, parts = _contents(value)
    if not (length or parts) or id(value) in seen:
        return 0
    seen[id(value)] = value
    if not parts or not depth or len(seen) > _MOST_VISITS:
        return length
    sample = [_entries(part, seen, depth - 1) for part in parts]
    # The median, since an object that all entries share counts in the first of them alone.
    return length + sum(sample) + max(0, length - len(sample)) * median_low(sample)


def _contents(value: Any) -> tuple[int, list[object]]:
    """The number of its own entries, and some of what it holds."""
    cls: type = type(value)
    base: Any = next((base for base in _CONTAINERS if issubclass(cls, base)), None)
    if base:
        parts = dict.values(value) if base is dict else base.__iter__(value)
        return base.__len__(value), list(islice(parts, _SAMPLE))
    if cls is getattr(sys.modules.get("numpy"), "ndarray", None):
        size = value.size if value.dtype.hasobject else value.nbytes // _BYTES_LIKE_AN_ENTRY
        return size * _PICKLES_OF_AN_ARRAY, []
    if issubclass(cls, type) and origins.is_user_module(str(value.__module__)):
        return 0, list(vars(value).values())
    if cls in _WRAPPERS:  # as in ``self.find = table.get``
        return 0, gc.get_referents(value)
    if cls is FunctionType:
        enclosed = gc.get_referents(*value.__closure__ or ())
        # A method that calls super() encloses its class, whose members are priced one by one.
        return 0, [value.__defaults__, *(e for e in enclosed if not issubclass(type(e), type))]
    module = str(cls.__module__)
    is_entered = origins.is_user_module(module) or module.partition(".")[0] == "pandas"
    return 0, gc.get_referents(value) if is_entered and not issubclass(cls, type | Spider) else []
