"""What a job has written, and how the crawling process repeats it on the original objects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from scrapy_offparse._state import tables, watch
from scrapy_offparse._state.places import SPIDER, Place, bind, namespace_of


class Writes(NamedTuple):
    edits: list[watch.Edit]
    bindings: list[tuple[Place, Any]]
    sums: list[tuple[Place, list[Any]]]
    operations: dict[int, list[tables.Operation]]
    """By the key of their table."""

    def __bool__(self) -> bool:
        return any(self)


def commit(writes: Writes, spider: object, live_tables: Mapping[int, Any]) -> None:
    """Runs none of the user's code, and so can't fail halfway."""

    def owner_of(place: Place) -> Any:
        return spider if type(place[0]) is str and place[0] == SPIDER else place[0]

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
