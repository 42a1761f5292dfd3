"""Some places as they were when they were packed, and whether they are still so."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from scrapy_offparse._compat import memory, runtime
from scrapy_offparse._guards.code.kinds import ATOMS, Kind, kind_of
from scrapy_offparse._guards.state.places import ABSENT, PROCESS_STATE, Place, is_owner, key_of
from scrapy_offparse._guards.state.watch import Watch, WatchGroup
from scrapy_offparse._workers.sending.crawl_end import CrawlEnd
from scrapy_offparse._workers.sending.mirrors import Mirror
from scrapy_offparse._workers.wire.messages import CounterRef, EmptyCache, TableRef, Unsendable
from scrapy_offparse._workers.wire.pickling import Parcel


class Captured(NamedTuple):
    place: Place
    read: Any
    value: Any
    watch: Watch | None
    is_attribute: bool
    """Of an owner. A job reports which of those it has read."""


class _Versions:
    """Tells that no name in some namespaces has been bound since they were last found in order."""

    def __init__(self, holders: Iterable[object]) -> None:
        self._dicts = list({id(each): runtime.dict_of(each) for each in holders}.values())
        self._views: list[Any] = list(map(memory.view_of, self._dicts))
        self._are_known = None not in self._views
        self._accepted: bytes | None = None

    def are_same(self) -> bool:
        return self._are_known and b"".join(self._views) == self._accepted

    def accept(self) -> None:
        self._accepted = b"".join(self._views) if self._are_known else None


@dataclass
class Snapshot:
    parcel: Parcel
    attributes: frozenset[tuple[str, str]]
    """Those that the owners had. A job's first snapshot tells it so."""
    held: list[Captured] = field(default_factory=list)
    counters: dict[int, Captured] = field(default_factory=dict)
    tables: dict[int, tuple[Place, Mirror, bool]] = field(default_factory=dict)
    """With each, whether workers have a mirror of it."""
    sizes: list[tuple[Any, int]] = field(default_factory=list)
    """Classes and enum members, which may gain an attribute."""
    sent: dict[object, Any] = field(default_factory=dict)
    """By the key of each place, the type of what went in its stead."""
    by_identity: bool = False
    """Whether the code could tell a string or a number from an equal one."""
    group: WatchGroup | None = None
    """Of all its watches, if it is kept for many jobs."""
    _holders: _Versions | None = None
    """Of the modules and classes whose places it has."""
    _sized: _Versions | None = None

    def keep(self) -> None:
        self.group = WatchGroup(held.watch for held in self.held if held.watch)
        holders = (held.place[0] for held in self.held)
        self._holders = _Versions(each for each in holders if type(each) is not str)
        self._sized = _Versions(owner for owner, _ in self.sizes)

    @cached_property
    def _of_the_crawl(self) -> list[Captured]:
        """The places of the owners, the settings and the process."""
        return [held for held in self.held if type(held.place[0]) is str]

    @cached_property
    def _watched(self) -> set[int]:
        return set[int]().union(*(held.watch.ids for held in self.held if held.watch))

    def hold(self, side: CrawlEnd, place: Place, value: Any, sent: Any) -> None:
        owner, _ = key = key_of(place)
        self.sent[key] = type(sent)
        cls: type = type(value)
        is_sent = type(sent) not in (TableRef, Unsendable, EmptyCache)
        is_watched = kind_of(cls) is not Kind.CONSTANT and is_sent
        watch = side.watch([value]) if is_watched and owner != PROCESS_STATE else None
        watch = None if not watch or watch.is_empty else watch
        held = Captured(place, side.reader(place[0]), value, watch, is_owner(owner))
        if isinstance(sent, CounterRef):
            self.counters[sent.token] = held
            return
        self.held.append(held)
        if isinstance(sent, TableRef):
            self.tables[sent.token] = (place, side.mirror(sent.token, value), sent.is_mirrored)

    def changes(self, attributes: Container[Place] | None = None) -> list[Place]:
        """The places that have changed. Of the owners' attributes, perhaps only some count."""
        is_quiet = self.group is not None and not self.group.may_have_changed()
        is_settled = is_quiet and self._holders is not None and self._holders.are_same()
        changed = []
        for place, read, value, watch, is_attribute in (
            self._of_the_crawl if is_settled else self.held
        ):
            if is_attribute and attributes is not None and place not in attributes:
                continue
            now = read(place[1], ABSENT)
            is_same = now is value or (is_equal_atom(now, value) and self._may_be_equal(place, now))
            if not is_same or (watch and not is_quiet and watch.changed()):
                changed.append(place)
        if self._holders and not is_settled and not changed:
            self._holders.accept()
        return changed

    def _may_be_equal(self, place: Place, atom: Any) -> bool:
        is_made_afresh = type(place[0]) is str and not is_owner(place[0])
        return is_made_afresh or (not self.by_identity and atom == atom)

    def grown(self) -> Any:
        """An owner that has gained or lost an attribute."""
        if self._sized and self._sized.are_same():
            return None
        grown = next((owner for owner, size in self.sizes if size_of(owner) != size), None)
        if self._sized and grown is None:
            self._sized.accept()
        return grown

    def watches(self, value: object) -> bool:
        return id(value) in self._watched


def is_equal_atom(now: Any, then: Any) -> bool:
    return type(now) is type(then) and type(now) in ATOMS and repr(now) == repr(then)


def size_of(owner: Any) -> int:
    namespace = vars(owner)
    # Pickling an instance adds the one, and reading the annotations the other.
    return len(namespace) - ("__slotnames__" in namespace) - ("__annotations__" in namespace)
