"""Checks that all that a job read is still so, and applies its writes. One step on the reactor."""

from __future__ import annotations

from collections.abc import Callable

from scrapy_offparse._guards.state import changes, places, tables
from scrapy_offparse._guards.state.places import ABSENT, SPIDER, Place, describe
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.sending.crawl_end import CrawlEnd
from scrapy_offparse._workers.sending.snapshots import ReadSet
from scrapy_offparse._workers.wire import pickling
from scrapy_offparse._workers.wire.messages import (
    CONSTANTS,
    ENTRIES,
    CounterRef,
    Done,
    Refused,
    Report,
)

Holder = Callable[[list[object]], str | None]
"""Names a library that holds one of some objects."""


def validate(
    side: CrawlEnd, reads: ReadSet, report: Report, data: bytes, holder: Holder
) -> Done | Refused:
    """All of a commit that changes nothing."""
    # Marked work that only reads stands as of the moment when it was packed.
    if report.wrote or not reads.image.is_marked:
        if conflict := conflict_in_state(side, reads, report):
            return conflict
        if reads.carried.changed():
            return _conflict("what its request carries", owner=SPIDER)
    if refusal := _share_constants(reads, report):
        return refusal
    if reads.parts:
        reads.known.add(ENTRIES, {index: part[2] for index, part in enumerate(reads.parts)})
    done = Done.of_parts(pickling.unpack(side, data, reads.known)[0])
    # A marked pipeline has edited its item, which others may hold too.
    if done.writes and reads.image.is_marked and reads.carried.changed():
        return _conflict("its item")
    if done.writes or report.tables:
        return _obstacle(reads, report, done.writes, holder) or done
    return done


def conflict_in_state(side: CrawlEnd, reads: ReadSet, report: Report) -> Refused | None:
    reads.parts = []
    if place := reads.image.change():
        return Refused(
            Reason(Cause.STALE, f"uses {describe(place)}, which changes"), about=place[1]
        )
    if place := _in_tables(reads, report) or _in_places(side, reads, report):
        owner = place[0] if places.is_owner(place[0]) else None
        return _conflict(describe(place), about=place[1], owner=owner)
    return None


def _conflict(over: str, *, about: str = "", owner: str | None = None) -> Refused:
    reason = Reason(Cause.CONFLICT, f"conflicts with other pages over {over}")
    return Refused(reason, about=about, owner=owner)


def missed_attribute(side: CrawlEnd, reads: ReadSet, report: Report) -> Place | None:
    """One that it has read, and that has only been set since, as by ``self.count += 1``."""
    unsent = (place for place in report.attributes - reads.attributes if place[0] in side.owners)
    return next((place for place in unsent if side.read(place) is not ABSENT), None)


def refresh_mirrors(reads: ReadSet, report: Report) -> None:
    """After the reactor has run the same page, and so has probably written the same entries."""
    for place, table_reads in report.tables.items():
        keys = [entry.key for entry in report.entries if entry.table == place]
        if type(reads.mirror(place).table) is not list:
            keys += [*table_reads.present, *report.written_keys.get(place, ())]
        reads.mirror(place).refresh(keys)


def _share_constants(reads: ReadSet, report: Report) -> Refused | None:
    """Let the job's result point at the strings and the like in the entries that it took."""
    constants = []
    for place, key, _ in report.entries:
        parts = list(tables.constants_in(tables.entry_of(reads.mirror(place).table, key)))
        if reads.reach.tests_identity and any(id(part) in reads.known for part in parts):
            return _by_two_routes(place)
        constants += parts
    reads.known.objects[CONSTANTS] = dict(enumerate(constants))
    return None


def _by_two_routes(place: Place) -> Refused:
    return Refused(Reason(Cause.LIMIT, f"reaches {describe(place)} by two routes"), whole=place)


def _in_places(side: CrawlEnd, reads: ReadSet, report: Report) -> Place | None:
    for place, snapshot in reads.snapshots.items():
        if (
            place[0] in side.holders
            and place not in report.attributes
            and place not in reads.implied
        ):
            continue
        now = side.read(place)
        if type(snapshot.form) is CounterRef and place not in report.counters:
            holds = type(now) is type(snapshot.value)
        else:
            holds = snapshot.holds(now, by_identity=reads.reach.tests_identity)
        if not holds:
            return place
    return missed_attribute(side, reads, report)


def _in_tables(reads: ReadSet, report: Report) -> Place | None:
    stale = [
        p for p, read in report.tables.items() if not tables.holds(reads.mirror(p).table, read)
    ]
    for place, key, seen in report.entries:
        live = tables.entry_of(reads.mirror(place).table, key)
        if tables.same(live, seen):
            reads.parts += [(place, key, part) for part in tables.containers_in(live)]
        else:
            stale.append(place)
            reads.mirror(place).keep_an_eye_on(key)
    for place in set(stale):
        reads.mirror(place).lost(report.seconds)
    return next(iter(stale), None)


def _obstacle(
    reads: ReadSet, report: Report, writes: changes.Writes, holder: Holder
) -> Refused | None:
    targets = [edit.target for edit in writes.edits]
    written = targets + [reads.mirror(place).table for place in writes.operations]
    if module := holder(written):  # which in the worker saw none of it
        return Refused(Reason(Cause.CANNOT_COMMIT, f"changes the state of {module}"))
    # The worker had two copies of an object that it got by two routes, and they may have parted.
    routes = [(place, reads.mirror(place).table) for place in report.tables]
    seen: set[int] = set()
    for place, value in routes + [(place, part) for place, _, part in reads.parts]:
        known_as = reads.known.references.get(id(value), (ENTRIES,))[0]
        if id(value) in seen or known_as != ENTRIES or reads.watches(value):
            return _by_two_routes(place)
        seen.add(id(value))
    for place, operations in writes.operations.items():
        if not tables.can_apply(reads.mirror(place).table, operations):
            return Refused(Reason(Cause.LIMIT, f"adds to {describe(place)}"), whole=place)
    for target in targets:
        if id(target) not in seen and not reads.watches(target):
            detail = f"changes a {type(target).__name__} that can't be copied back"
            return Refused(Reason(Cause.CANNOT_COMMIT, detail))
    return None


def apply(side: CrawlEnd, reads: ReadSet, report: Report, writes: changes.Writes) -> None:
    live = {place: reads.mirror(place).table for place in report.tables}
    sizes = {place: len(table) for place, table in live.items()}
    changes.commit(writes, side.holders, live)
    edited = {id(edit.target) for edit in writes.edits}
    for place, table in live.items():
        keys = [key for each, key, part in reads.parts if each == place and id(part) in edited]
        keys += (
            range(sizes[place], len(table)) if type(table) is list else report.written_keys[place]
        )
        if keys:
            reads.mirror(place).refresh(keys, len(table) - sizes[place])
