"""An item as the log and the feeds will want it, made ahead of time by Scrapy's own code."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from scrapy import Item

from scrapy_offparse._analysis import origins
from scrapy_offparse._compat import exporting

_PLAIN = frozenset({str, int, float, bool, type(None)})
_READING = frozenset({*dir(Item), "__getattr__"}) - {
    *("__module__", "__doc__", "__annotations__", "__abstractmethods__", "_abc_impl"),
    *("__dict__", "__weakref__", "__slots__", "__init__", "__setitem__", "fields", "_class"),
    *("__firstlineno__", "__static_attributes__", "__parameters__", "__orig_bases__"),
}
_MOST_ITEMS, _LONGEST = 1000, 8192

Texts = dict[int, tuple[Any, ...]]
"""By an output's index: what the log shows of it, and then what each exporter writes, or None."""


class Wanted(NamedTuple):
    for_log: bool
    exporters: tuple[exporting.SetUp, ...]


def contents(item: Any) -> list[Any] | None:
    """All that an item's texts depend on, to be compared by identity."""
    cls: Any = type(item)
    if cls is not dict and not (isinstance(item, Item) and _has_no_serializer(cls)):
        return None
    fields = item if cls is dict else exporting.values_of(item)
    found = [cls, *fields, *fields.values()]
    for value in fields.values():
        if type(value) is list:
            found += (*value, cls)
    return found


def _has_no_serializer(cls: Any) -> bool:
    return "serializer" not in chain.from_iterable(cls.fields.values())


def make_texts(items: Iterable[tuple[int, Any]], wanted: Wanted) -> Texts:
    """Only of items that hold nothing but text, numbers and lists of them."""
    exporters = list(map(exporting.Rehearsal, wanted.exporters))
    known: dict[type, bool] = {dict: bool(exporters)}
    texts: Texts = {}
    for index, item in items:
        cls = type(item)
        if cls not in known:
            known[cls] = issubclass(cls, Item) and _overrides_nothing(cls)
        if len(texts) < _MOST_ITEMS and known[cls] and _is_flat(item):
            with suppress(Exception):  # the reactor meets the same error
                shown = str(item) if wanted.for_log and cls is not dict else None
                texts[index] = shown, *[each.written(item) for each in exporters]
    return texts


def _overrides_nothing(cls: type) -> bool:
    others = (base for base in cls.__mro__ if base not in Item.__mro__)
    return origins.is_library_code(type(cls)) and all(_READING.isdisjoint(vars(b)) for b in others)


def _is_flat(item: Mapping[str, Any]) -> bool:
    if not contents(item):
        return False
    parts: Sequence[Any] = [
        part
        for pair in item.items()
        for value in pair
        for part in (value if type(value) is list else (value,))
    ]
    is_plain = _PLAIN.issuperset(map(type, parts))
    return is_plain and sum(len(part) for part in parts if type(part) is str) <= _LONGEST
