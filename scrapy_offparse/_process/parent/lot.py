"""Some places as they were when they were packed, and whether they are still so."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy_offparse._process.parent.lender import Lender
from scrapy_offparse._process.parent.mirrors import Mirror
from scrapy_offparse._process.wire.messages import Counted, Tabled, Unfit
from scrapy_offparse._process.wire.pickling import Parcel
from scrapy_offparse._state.kinds import ATOMS, Kind, kind_of
from scrapy_offparse._state.places import ABSENT, AMBIENT, SPIDER, Place, key_of
from scrapy_offparse._state.watch import Watch


class Held(NamedTuple):
    place: Place
    read: Any
    value: Any
    watch: Watch | None
    attribute: str | None
    """Its name, if a job reports whether it has read it."""


@dataclass
class Lot:
    parcel: Parcel
    attributes: frozenset[str]
    """The names that the spider had. A job's first lot tells it so."""
    held: list[Held] = field(default_factory=list)
    counters: dict[int, Held] = field(default_factory=dict)
    tables: dict[int, tuple[Place, Mirror, bool]] = field(default_factory=dict)
    """With each, whether workers have a mirror of it."""
    sizes: list[tuple[Any, int]] = field(default_factory=list)
    """Classes and enum members, which may gain an attribute."""
    sent: dict[object, Any] = field(default_factory=dict)
    """By the key of each place, the type of what went in its stead."""

    def hold(self, lender: Lender, place: Place, value: Any, sent: Any) -> None:
        owner, name = key = key_of(place)
        self.sent[key] = type(sent)
        cls: type = type(value)
        is_watched = kind_of(cls) is not Kind.CONSTANT and type(sent) not in (Tabled, Unfit)
        watch = lender.watch([value]) if is_watched and owner != AMBIENT else None
        watch = None if not watch or watch.is_empty else watch
        held = Held(place, lender.reader(place[0]), value, watch, name if owner == SPIDER else None)
        if isinstance(sent, Counted):
            self.counters[sent.token] = held
            return
        self.held.append(held)
        if isinstance(sent, Tabled):
            self.tables[sent.token] = (place, lender.mirror(sent.token, value), sent.is_mirrored)

    def changes(self, attributes: Container[str] | None = None) -> Iterator[Place]:
        """The places that have changed. Of the spider's attributes, perhaps only some count."""
        for place, read, value, watch, attribute in self.held:
            if attribute and attributes is not None and attribute not in attributes:
                continue
            now = read(place[1], ABSENT)
            if (now is not value and not is_equal_atom(now, value)) or (watch and watch.changed()):
                yield place

    def grown(self) -> Any:
        """An owner that has gained or lost an attribute."""
        return next((owner for owner, size in self.sizes if size_of(owner) != size), None)

    def watches(self, value: object) -> bool:
        return any(held.watch and id(value) in held.watch.ids for held in self.held)


def is_equal_atom(now: Any, then: Any) -> bool:
    return type(now) is type(then) and type(now) in ATOMS and repr(now) == repr(then)


def size_of(owner: Any) -> int:
    namespace = vars(owner)
    # Pickling an instance adds the one, and reading the annotations the other.
    return len(namespace) - ("__slotnames__" in namespace) - ("__annotations__" in namespace)
