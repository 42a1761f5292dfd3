"""What a job has written, and how the crawling process repeats it on the original objects."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from scrapy_offparse._guards.state import tables, watch
from scrapy_offparse._guards.state.places import ABSENT, Place, describe


class Writes(NamedTuple):
    edits: list[watch.Edit]
    bindings: list[tuple[Place, Any]]
    sums: list[tuple[Place, list[Any]]]
    operations: dict[Place, list[tables.Operation]]

    def __bool__(self) -> bool:
        return any(self)


def as_left(writes: Writes) -> dict[str, Any]:
    """What the job has made of each thing that it wrote, by a name for that."""
    found = {describe(place): value for place, value in writes.bindings if value is not ABSENT}
    for place, amounts in writes.sums:
        if all(type(amount) is int for amount in amounts):
            found[f"what is added to {describe(place)}"] = sum(amounts)
    for place, operations in writes.operations.items():
        entries = {key: (kind, value) for kind, key, value in operations if kind != tables.APPEND}
        found[describe(place)] = (
            [value for kind, value in entries.values() if kind == tables.PUT],
            [value for kind, _, value in operations if kind == tables.APPEND],
        )
    return {**found, **{_edited(n, edit): edit.target for n, edit in enumerate(writes.edits)}}


def as_found(
    writes: Writes,
    read: Callable[[Place], Any],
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
    for place, operations in writes.operations.items():
        table = read(place)
        entries = {key: kind for kind, key, _ in operations if kind != tables.APPEND}
        appended = sum(kind == tables.APPEND for kind, _, _ in operations)
        found[describe(place)] = (
            [tables.entry_of(table, key) for key, kind in entries.items() if kind == tables.PUT],
            table[-appended:] if appended else [],
        )
    edits = ((n, edit) for n, edit in enumerate(writes.edits) if id(edit.target) not in skipped)
    return {**found, **{_edited(n, edit): edit.target for n, edit in edits}}


def _edited(number: int, edit: watch.Edit) -> str:
    return f"a changed {type(edit.target).__name__}[{number}]"


def commit(writes: Writes, holders: Mapping[str, Any], live_tables: Mapping[Place, Any]) -> None:
    """Runs none of the user's code, and so can't fail halfway."""
    for edit in writes.edits:
        watch.apply(edit)
    for place, operations in writes.operations.items():
        tables.apply(live_tables[place], operations)
    for (holder, name), amounts in writes.sums:
        total = vars(holders[holder])[name]
        for amount in amounts:
            total += amount
        setattr(holders[holder], name, total)
    for (holder, name), value in writes.bindings:
        attributes = vars(holders[holder])
        attributes.pop(name, None) if value is ABSENT else attributes.update({name: value})
