"""A dict, set or list that code uses entry by entry, and that is therefore checked that way.

A worker keeps a mirror of it, which may be out of date. A job reports the entries that it saw and
the operations that it made. The crawling process compares those entries alone with the live table.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from scrapy_offparse._guards.code.kinds import ATOMS, VALUES, has_identity
from scrapy_offparse._guards.code.sites import BY_ENTRY, Use
from scrapy_offparse._guards.state.places import ABSENT, Place

KINDS = (dict, Counter, defaultdict, set, list)
_FACTORIES = (None, int, float, str, list, set, dict)
NUMBERS = (int, float)
PUT, DROP, ADD, APPEND = range(4)
# A table that is only read is cheaper to compare as a whole, up to about this length.
SMALL = 256

Operation = tuple[int, Any, Any]
"""One of the four above, a key, and a value; for ADD, the default and the amount."""


@dataclass
class TableReads:
    present: dict[Any, bool] = field(default_factory=dict)
    size: int | None = None


class Entry(NamedTuple):
    """A value that a job took from a mirror."""

    table: Place
    key: Any
    value: Any


def is_used_by_entry(value: Any, use: Use) -> bool:
    """Whether it is a table that can be checked entry by entry, and is worth it."""
    if type(value) not in KINDS or use & ~(BY_ENTRY | Use.STORE):
        return False
    factory = getattr(value, "default_factory", None)
    is_written = use & (Use.PUT | Use.ADD_AT) or (factory is not None and Use.LOOK in use)
    return factory in _FACTORIES and bool(is_written or (len(value) > SMALL and Use.LOOK in use))


def is_key(value: Any) -> bool:
    cls = type(value)
    if cls is tuple:
        return all(map(is_key, value))
    return (cls in ATOMS or cls in VALUES) and value == value


def entry_of(table: Any, key: Any) -> Any:
    """The value, without a defaultdict's side effect. A set's is True."""
    if type(table) is list:
        return table[key] if 0 <= key < len(table) else ABSENT
    if type(table) is set:
        return key in table or ABSENT
    return table.get(key, ABSENT)


def same(live: Any, seen: Any) -> bool:
    """Whether two plain values are equal in every way that code could tell."""
    cls = type(live)
    if cls is not type(seen):
        return False
    if cls in (list, tuple):
        return len(live) == len(seen) and all(map(same, live, seen))
    if cls is dict:
        return same(list(live), list(seen)) and same(list(live.values()), list(seen.values()))
    if cls in (set, frozenset):
        twins = {member: member for member in seen}
        return bool(live == seen) and all(same(member, twins[member]) for member in live)
    # 1.0 and 1.00 are equal as decimals, and so are two times in different zones.
    return bool(live == seen) and (cls in (str, int) or repr(live) == repr(seen))


def containers_in(value: Any) -> Iterator[Any]:
    """The mutable parts of a plain value, in an order that is the same for its copies."""
    cls = type(value)
    if cls in (list, dict, set, bytearray):
        yield value
    if cls in (list, tuple, dict):
        for part in value.values() if cls is dict else value:
            if type(part) not in ATOMS:
                yield from containers_in(part)


def constants_in(value: Any) -> Iterator[Any]:
    """The other parts that ``is`` could tell from their copies, likewise."""
    cls = type(value)
    if cls not in (list, dict, set, bytearray) and has_identity(value):
        yield value
    if cls in (list, tuple, dict):
        for part in chain(value, value.values()) if cls is dict else value:
            yield from constants_in(part)


def holds(table: Any, reads: TableReads) -> bool:
    if reads.size is not None and reads.size != len(table):
        return False
    return all((key in table) is present for key, present in reads.present.items())


def can_apply(table: Any, operations: list[Operation]) -> bool:
    """A sum was made unseen, so the entry must turn out to be a number."""
    for kind, key, value in operations:
        if kind == ADD and type(table.get(key, value[0])) not in NUMBERS:
            return False
    return True


def apply(table: Any, operations: list[Operation]) -> None:
    for kind, key, value in operations:
        if kind == APPEND:
            table.append(value)
        elif type(table) is set:
            table.add(key) if kind == PUT else table.discard(key)
        elif kind == ADD:
            table[key] = table.get(key, value[0]) + value[1]
        elif kind == PUT:
            table[key] = value
        else:
            table.pop(key, None)


def update_mirror(mirror: Any, size: int, entries: dict[Any, Any]) -> None:
    if type(mirror) is list:
        mirror[size:] = []
        mirror += [None] * (size - len(mirror))
    for key, value in entries.items():
        if type(mirror) is set:
            mirror.discard(key) if value is ABSENT else mirror.add(key)
        elif value is not ABSENT:
            mirror[key] = value
        elif type(mirror) is not list:
            mirror.pop(key, None)
