"""What a job has written, and how the crawling process repeats it on the original objects."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.state import tables, watch
from scrapy_offparse._guards.state.places import ABSENT, Place, bind, describe


class Writes(NamedTuple):
    edits: list[watch.Edit]
    bindings: list[tuple[Place, Any]]
    sums: list[tuple[Place, list[Any]]]
    operations: dict[int, list[tables.Operation]]
    """By the key of their table."""

    def __bool__(self) -> bool:
        return any(self)


def as_left(writes: Writes) -> dict[str, Any]:
    """What the job has made of each thing that it wrote, by a name for that."""
    found = {describe(place): value for place, value in writes.bindings if value is not ABSENT}
    for place, amounts in writes.sums:
        if all(type(amount) is int for amount in amounts):
            found[f"what is added to {describe(place)}"] = sum(amounts)
    for token, operations in writes.operations.items():
        entries = {key: (kind, value) for kind, key, value in operations if kind != tables.APPEND}
        found[table_name(token)] = (
            [value for kind, value in entries.values() if kind == tables.PUT],
            [value for kind, _, value in operations if kind == tables.APPEND],
        )
    return {**found, **{_edited(n, edit): edit.target for n, edit in enumerate(writes.edits)}}


def as_found(
    writes: Writes,
    read: Callable[[Place], Any],
    live_tables: Mapping[int, Any],
    counts_before: Sequence[Any],
    skipped: Container[int],
) -> dict[str, Any]:
    """The same things, after the reactor has done the same work."""
    found = {
        describe(place): read(place) for place, value in writes.bindings if value is not ABSENT
    }
    for (place, _), before in zip(writes.sums, counts_before, strict=True):
        if type(before) is type(read(place)) is int:
            found[f"what is added to {describe(place)}"] = read(place) - before
    for token, operations in writes.operations.items():
        table = live_tables[token]
        entries = {key: kind for kind, key, _ in operations if kind != tables.APPEND}
        appended = sum(kind == tables.APPEND for kind, _, _ in operations)
        found[table_name(token)] = (
            [tables.entry_of(table, key) for key, kind in entries.items() if kind == tables.PUT],
            table[-appended:] if appended else [],
        )
    edits = ((n, edit) for n, edit in enumerate(writes.edits) if id(edit.target) not in skipped)
    return {**found, **{_edited(n, edit): edit.target for n, edit in edits}}


def table_name(token: int) -> str:
    return f"its entries in a table[{token}]"


def _edited(number: int, edit: watch.Edit) -> str:
    return f"a changed {type(edit.target).__name__}[{number}]"


def commit(writes: Writes, owners: Mapping[str, Any], live_tables: Mapping[int, Any]) -> None:
    """Runs none of the user's code, and so can't fail halfway."""

    def owner_of(place: Place) -> Any:
        return owners[place[0]] if type(place[0]) is str else place[0]

    for edit in writes.edits:
        watch.apply(edit)
    for key, operations in writes.operations.items():
        tables.apply(live_tables[key], operations)
    for place, amounts in writes.sums:
        total = namespace_of(owner_of(place))[place[1]]
        for amount in amounts:
            total += amount
        bind(owner_of(place), place[1], total)
    for place, value in writes.bindings:
        bind(owner_of(place), place[1], value)
