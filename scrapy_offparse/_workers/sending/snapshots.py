"""Keeps a pickle of each value that one kind of job reads, and renews those that change."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, takewhile
from typing import Any, NamedTuple

from scrapy import Request

from scrapy_offparse._guards.code.kinds import ATOMS
from scrapy_offparse._guards.code.project_image import ProjectImage
from scrapy_offparse._guards.code.reach import Reach
from scrapy_offparse._guards.code.sites import Use
from scrapy_offparse._guards.state import places, tables
from scrapy_offparse._guards.state.places import PROCESS_STATE, SETTINGS, STAGES, Place, describe
from scrapy_offparse._guards.state.sizes import Limits
from scrapy_offparse._guards.state.watch import Watch
from scrapy_offparse._guards.stopping import NeedsReactor
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stages import Step
from scrapy_offparse._stats import logger
from scrapy_offparse._workers.pool.jobs import Shared
from scrapy_offparse._workers.sending.crawl_end import CrawlEnd
from scrapy_offparse._workers.sending.mirrors import Mirror
from scrapy_offparse._workers.wire import channel, pickling, plain
from scrapy_offparse._workers.wire.known import Known, Objects
from scrapy_offparse._workers.wire.messages import (
    PROJECT,
    CounterRef,
    Outline,
    TableRef,
    Unsendable,
)
from scrapy_offparse._workers.wire.pickling import CannotCopy, OnlyHere, Parcel

_LARGEST = 32 << 20
_BY_NAME = frozenset({"getattr", "attrgetter", "methodcaller"})
_numbers = count()


class Snapshot(NamedTuple):
    """One place, as it was when it was packed."""

    place: Place
    value: Any
    form: Any
    """The value, or what was sent in its stead."""
    objects: Objects
    shared: Shared
    watch: Watch | None
    mirror: Mirror | None

    def holds(self, now: Any, *, by_identity: bool) -> bool:
        """``by_identity`` says whether the code could tell a string or number from an equal one."""
        if now is self.value:
            return not (self.watch and self.watch.changed())
        is_equal = type(now) is type(self.value) and type(now) in ATOMS and now == self.value
        may_differ = by_identity and self.place[0] != SETTINGS and type(self.form) is not CounterRef
        return is_equal and repr(now) == repr(self.value) and not may_differ


@dataclass
class ReadSet:
    """All that one job was sent."""

    reach: Reach
    image: ProjectImage
    attributes: frozenset[Place]
    snapshots: dict[Place, Snapshot]
    known: Known
    carried: Watch = field(init=False)
    """Over its arguments, its request and its response."""
    implied: frozenset[Place] = frozenset()
    """Those that count as read, since a value that the job has asked for points into them."""
    parts: list[tuple[Place, Any, Any]] = field(default_factory=list)
    """The mutable parts of the entries that it took, each after its table and key."""

    def copy(self) -> ReadSet:
        copy = replace(self, snapshots=dict(self.snapshots), known=self.known.copy(), parts=[])
        copy.carried = self.carried
        return copy

    def mirror(self, place: Place) -> Mirror:
        return self.snapshots[place].mirror  # type: ignore[return-value]

    def watches(self, value: object) -> bool:
        watches = (self.carried, *(each.watch for each in self.snapshots.values()))
        return any(id(value) in watch.ids for watch in watches if watch)


class Snapshots:
    """They form a chain, in which each may point into the project's image and the ones before it.

    One that changes goes to the end, so that those which don't are soon left alone.
    """

    def __init__(
        self,
        side: CrawlEnd,
        blank: ProjectImage,
        name: str,
        owners: Iterable[str],
        entries: Sequence[Any],
        steps: tuple[Step, ...],
    ) -> None:
        self.name, self.key = name, b"%d" % next(_numbers)
        self.limits = Limits()
        self.whole = side.whole.setdefault(name, set())
        self.renewed_for: set[object] = set()
        """The refusals after which workers have been forked again."""
        self._side, self._blank, self._entries = side, blank, entries
        self._owners = {label: side.owners[label] for label in owners}
        self._asked_for: list[Place] = []
        side.stages[self.key.decode()] = steps
        self.start_afresh()

    def start_afresh(self) -> None:
        self.reach = Reach(self._owners, self._blank, self.limits)
        self._size: object = None
        self._chain: list[Snapshot] = []
        self._outline: tuple[Outline, Shared] | None = None

    def current(self, *, is_queued: bool = False) -> tuple[ReadSet, list[Shared]]:
        """For a job, with what its worker must have.

        One that ``is_queued`` makes do with the last commit's look at the process, until its own.
        """
        if self._size and self._image.change():
            self.start_afresh()
        if not self._size:
            self._begin()
        while True:
            self._follow_reach()
            known = Known()
            known.add(PROJECT, self._held)
            kept = list(takewhile(partial(self._is_current, is_queued), self._chain))
            moved = [each.place for each in self._chain[len(kept) :]]
            have = {each.place for each in self._chain}
            new = [place for place in self.reach.data if place not in have]
            for each in kept:
                known.add(each.place, each.objects)
            for place in (*moved[1:], *new, *moved[:1]):
                kept.append(self._pack(place, known))
            self._chain = kept
            if self._size == self.reach.size:
                break
        if self.reach.objection:
            raise NeedsReactor(self.reach.objection)
        outline, shared = self._outlined()
        snapshots = {each.place: each for each in kept}
        reads = ReadSet(self.reach, self._image, outline.attributes, snapshots, known)
        return reads, [shared, *(each for link in kept for each in _shared_of(link))]

    def _begin(self) -> None:
        if reason := self.reach.add_classes():
            raise NeedsReactor(reason)
        self.reach.data.update(dict.fromkeys([(PROCESS_STATE, ""), (STAGES, self.key.decode())]))
        for entry in self._entries:
            self.reach.add_entry(entry)
        if self._blank.is_marked and self.reach.mentions(_BY_NAME):
            self.reach.add_methods()
        for place in self._asked_for:
            self.reach.add([place])

    def _follow_reach(self) -> None:
        if self._size != self.reach.size:
            self._size, self._image = self.reach.size, self._blank.of(self.reach.code)
            self._held = Objects.of(enumerate(self._image.held), self._image.atoms)
            self._chain, self._outline = [], None

    def _outlined(self) -> tuple[Outline, Shared]:
        owners = self._owners
        attributes = frozenset((label, n) for label, each in owners.items() for n in vars(each))
        if not self._outline or self._outline[0].attributes != attributes:
            modules = frozenset(self.reach.modules)
            outline = Outline(
                self._image.digests, modules, tuple(owners), attributes, self.reach.acts_unseen
            )
            self._outline = outline, Shared(self.key, [plain.dumps(outline)])
            if logger.isEnabledFor(logging.DEBUG):
                logger.debug("%s is sent %s.", self.name, ", ".join(map(_in_words, self._chain)))
        return self._outline

    def _is_current(self, is_queued: bool, snapshot: Snapshot) -> bool:
        if is_queued and snapshot.place[0] == PROCESS_STATE:
            return snapshot.value is self._side.process_state
        if snapshot.place in self.whole and type(snapshot.form) in (CounterRef, TableRef):
            return False
        now = self._side.read(snapshot.place)
        is_same = snapshot.holds(now, by_identity=self.reach.tests_identity)
        return is_same and (not snapshot.mirror or all(_shared_of(snapshot)))

    def _pack(self, place: Place, known: Known) -> Snapshot:
        value, label = self._side.read(place), describe(place)
        try:
            parcel = self._pickle(label, form := self._form_of(place, value), known)
        except NeedsReactor as refusal:
            if place[0] in (PROCESS_STATE, STAGES):
                raise
            if places.is_shared(place[0]):  # a worker may have its own, as of a compiled XPath
                self.reach.add([place])
            parcel = self._pickle(label, form := Unsendable(refusal.reason), known)
        is_watched = form is value and type(value) not in ATOMS and place[0] != PROCESS_STATE
        watch = self.watch([value]) if is_watched else None
        mirror = self._side.mirror(place, value) if type(form) is TableRef else None
        known.add(place, parcel.objects)
        shared = Shared(channel.key_of(self.key, place), [parcel.data])
        return Snapshot(place, value, form, parcel.objects, shared, watch, mirror)

    def watch(self, roots: Sequence[object]) -> Watch:
        return self._side.watch(roots, self._held.references(PROJECT))

    def _form_of(self, place: Place, value: Any) -> Any:
        """Prices a value before it is copied."""
        if place[0] == STAGES:  # their owners go by name
            return value
        can_guard = place[0] in self._side.holders and place not in self.whole
        use = self.reach.use_of(place) if can_guard else Use.OTHER
        if type(value) in tables.NUMBERS and Use.ADD in use:
            return CounterRef(value)
        is_table = not self._blank.is_marked and tables.is_used_by_entry(value, use)
        is_mirrored, label = is_table and Use.LOOK in use, describe(place)
        if is_mirrored and (reason := self.limits.objection_to(label, value, is_mirrored=True)):
            raise NeedsReactor(reason)
        if is_table and (not is_mirrored or self._side.mirror(place, value).current()):
            return TableRef(type(value), getattr(value, "default_factory", None), is_mirrored)
        if reason := self.limits.objection_to(label, value):
            raise NeedsReactor(reason)
        return value

    def _pickle(self, label: str, value: Any, known: Known) -> Parcel:
        """Raises NeedsReactor, with the reason why it can't travel."""
        cause, exact = Cause.CANNOT_COPY, not self._blank.is_marked
        try:
            parcel = pickling.pack(self._side, value, known, is_outward=True, exact=exact)
        except CannotCopy as error:
            cause, flaw = Cause.LIMIT if type(error) is OnlyHere else cause, f"which holds {error}"
        except Exception:  # any object's own hooks may run here
            logger.debug("Pickling %s failed.", label, exc_info=True)
            flaw = f"a {type(value).__name__} that can't be pickled"
        else:
            if reason := self.reach.add_found(parcel.found):
                raise NeedsReactor(reason)
            if len(parcel.data) <= _LARGEST:
                return parcel
            flaw = "which is too large to copy"
        raise NeedsReactor(Reason(cause, f"uses {label}, {flaw}"))

    def pack_call(self, call: object, known: Known, request: Request | None) -> Parcel | None:
        """None if it leads to code that the snapshots don't know of yet."""
        try:
            parcel = self._pickle("its arguments", call, known)
        except NeedsReactor:
            carried = {"meta": request.meta, "cb_kwargs": request.cb_kwargs} if request else {}
            for kind, values in carried.items():
                for key, value in values.items():
                    self._pickle(f"{kind}[{key!r}]", value, known)  # to name the one at fault
            raise
        return parcel if self._size == self.reach.size else None

    def more(self, place: Place, reads: ReadSet, *, is_code: bool) -> list[Shared]:
        """For a running job that asks. A value joins its read set, and later jobs' too."""
        if is_code and (reason := self.reach.add([place])):
            raise NeedsReactor(reason)
        if is_code:
            self._asked_for.append(place)
            return []
        self.reach.data[place] = None
        snapshot = self._pack(place, reads.known)
        ids = snapshot.watch.ids if snapshot.watch else set()
        watches = ((each.place, each.watch) for each in reads.snapshots.values())
        reads.implied |= {
            each for each, watch in watches if watch and not ids.isdisjoint(watch.ids)
        }
        reads.snapshots[place] = snapshot
        return _shared_of(snapshot)

    def digests_beyond(self, reads: ReadSet) -> dict[Place, bytes] | None:
        """If more code is known than when a job was packed."""
        self._follow_reach()
        return None if self._image is reads.image else self._image.digests


def _shared_of(snapshot: Snapshot) -> list[Any]:
    is_mirrored = snapshot.mirror and snapshot.form.is_mirrored
    return [
        snapshot.shared,
        *([snapshot.mirror.current()] if snapshot.mirror and is_mirrored else ()),
    ]


def _in_words(snapshot: Snapshot) -> str:
    forms = {CounterRef: " as a counter", TableRef: " entry by entry", Unsendable: " in name only"}
    return describe(snapshot.place) + forms.get(type(snapshot.form), "")
