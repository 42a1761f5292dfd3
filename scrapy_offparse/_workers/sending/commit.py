"""Checks that all that a job read is still so, and applies its writes. One step on the reactor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from scrapy_offparse._guards.state import changes, tables
from scrapy_offparse._guards.state.places import ABSENT, SPIDER, Place, describe, name_of
from scrapy_offparse._guards.state.watch import Watch
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.sending.crawl_end import CrawlEnd
from scrapy_offparse._workers.sending.mirrors import Mirror
from scrapy_offparse._workers.sending.snapshot import Snapshot, is_equal_atom
from scrapy_offparse._workers.sending.snapshot_cache import SnapshotCache
from scrapy_offparse._workers.wire import pickling
from scrapy_offparse._workers.wire.messages import CONSTANTS, ENTRIES, Done, Refused, Report


class Conflict(NamedTuple):
    over: str
    site: str = ""
    owner: str | None = None
    """Of the place, if that is a stage's."""
    attribute: str = ""
    """Its name, if it is a class's."""


@dataclass
class ReadSet:
    """All that one job was sent."""

    cache: SnapshotCache
    snapshots: list[Snapshot]
    known: pickling.Known
    carried: Watch
    """Over its arguments, its request and its response."""
    was_trusted: bool
    """Then even an attribute that it hasn't read may be behind, and lead to what it has."""
    parts: list[tuple[int, Any, Any]] = field(default_factory=list)
    """The mutable parts of the entries that it took, each after its table and key."""
    library_holding: Callable[[list[object]], str | None] = lambda _: None

    def copy(self) -> ReadSet:
        return replace(self, snapshots=list(self.snapshots), known=self.known.copy(), parts=[])

    def tables(self) -> dict[int, tuple[Place, Mirror, bool]]:
        return {
            token: table for snapshot in self.snapshots for token, table in snapshot.tables.items()
        }

    def is_outdated_by(self, writes: changes.Writes) -> bool:
        """Whether they change what the next job will be sent too."""
        targets = (edit.target for edit in writes.edits)
        return bool(writes.bindings) or any(map(self.snapshots[0].watches, targets))


def commit(
    side: CrawlEnd, reads: ReadSet, report: Report, data: bytes
) -> Done | Conflict | Refused:
    done = validate(side, reads, report, data)
    if isinstance(done, Done):
        for function, args in done.cache_hits:
            function(*args)  # a bounded cache drops what was used least recently
        if done.writes:
            _apply(side, reads, report, done.writes)
    return done


def validate(
    side: CrawlEnd, reads: ReadSet, report: Report, data: bytes
) -> Done | Conflict | Refused:
    """All of a commit that changes nothing."""
    # Marked work that only reads stands as of the moment when it was packed.
    if report.wrote or not reads.cache.packing.is_marked:
        if conflict := conflict_in_state(side, reads, report):
            return conflict
        if reads.carried.changed():
            return Conflict("what its request carries", owner=SPIDER)
    if refusal := _share_constants(reads, report):
        return refusal
    if reads.parts:
        reads.known.add(ENTRIES, {index: part[2] for index, part in enumerate(reads.parts)})
    done: Done = pickling.unpack(side, data, reads.known)[0]
    if (done.writes or report.tables) and (obstacle := _obstacle(reads, report, done.writes)):
        return obstacle
    return done


def conflict_in_state(side: CrawlEnd, reads: ReadSet, report: Report) -> Conflict | None:
    reads.parts = []
    return _in_tables(reads, report) or _in_places(side, reads, report)


def misses_an_attribute(side: CrawlEnd, reads: ReadSet, report: Report | Refused) -> bool:
    """Whether it has read one that was set for the first time since, as by ``self.count += 1``."""
    unsent = report.attributes - reads.snapshots[0].attributes if type(report) is Report else ()
    return any(name in vars(side.owners[label]) for label, name in unsent)


def refresh_mirrors(reads: ReadSet, report: Report) -> None:
    """After the reactor has run the same page, and so has probably written the same entries."""
    found = reads.tables()
    for token, table_reads in report.tables.items():
        mirror = found[token][1]
        keys = [entry.key for entry in report.entries if entry.table == token]
        if type(mirror.table) is not list:
            keys += [*table_reads.present, *report.written_keys.get(token, ())]
        mirror.refresh(keys)


def _share_constants(reads: ReadSet, report: Report) -> Refused | None:
    """Let the job's result point at the strings and the like in the entries that it took."""
    found, constants = reads.tables() if report.entries else {}, []
    for token, key, _ in report.entries:
        place, mirror, _ = found[token]
        parts = list(tables.constants_in(tables.entry_of(mirror.table, key)))
        if reads.cache.packing.tests_identity and any(id(part) in reads.known for part in parts):
            reason = Reason(Cause.LIMIT, f"reaches part of {describe(place)} by two routes")
            return Refused(reason, whole=token)
        constants += parts
    reads.known.objects[CONSTANTS] = dict(enumerate(constants))
    return None


def _conflict(reads: ReadSet, place: Place) -> Conflict:
    site = reads.cache.reach.site_of(place[1])
    attribute = place[1] if isinstance(place[0], type) else ""
    return Conflict(describe(place), site, owner=name_of(place)[0], attribute=attribute)


def _in_places(side: CrawlEnd, reads: ReadSet, report: Report) -> Conflict | None:
    for snapshot in reads.snapshots:
        for place in snapshot.changes(None if reads.was_trusted else report.attributes):
            return _conflict(reads, place)
        if owner := snapshot.grown():
            return Conflict(f"the attributes of {getattr(owner, '__qualname__', owner)}")
        for token, held in snapshot.counters.items():
            now = held.read(held.place[1], ABSENT)
            is_read = token in report.counters
            if type(now) is not type(held.value) or (
                is_read and not is_equal_atom(now, held.value)
            ):
                return _conflict(reads, held.place)
    for place in report.attributes:
        if place[1] not in vars(side.owners[place[0]]):
            continue
        # The job saw none, or may have looked before a later snapshot brought it.
        was_sent = any(place in snapshot.sent for snapshot in reads.snapshots)
        if not was_sent or place not in reads.snapshots[0].attributes:
            return _conflict(reads, place)
    return None


def _in_tables(reads: ReadSet, report: Report) -> Conflict | None:
    if not report.tables:
        return None
    found = reads.tables()
    stale = [
        t
        for t, table_reads in report.tables.items()
        if not tables.holds(found[t][1].table, table_reads)
    ]
    for token, key, seen in report.entries:
        live = tables.entry_of(found[token][1].table, key)
        if tables.same(live, seen):
            reads.parts += [(token, key, part) for part in tables.containers_in(live)]
        else:
            stale.append(token)
            found[token][1].keep_an_eye_on(key)
    if not stale:
        return None

    for token in set(stale):
        found[token][1].lost(report.seconds)
    return _conflict(reads, found[stale[0]][0])


def _obstacle(reads: ReadSet, report: Report, writes: changes.Writes) -> Conflict | Refused | None:
    found = reads.tables()
    written = [edit.target for edit in writes.edits] + [
        found[t][1].table for t in writes.operations
    ]
    if module := reads.library_holding(written):  # which in the worker saw none of it
        return Refused(Reason(Cause.CANNOT_COMMIT, f"changes the state of {module}"))
    # The worker had two copies of an object that it got by two routes, and they may have parted.
    routes = [(token, found[token][1].table) for token in report.tables]
    routes += [(token, part) for token, _, part in reads.parts]
    seen: set[int] = set()
    for token, value in routes:
        known_as = reads.known.references.get(id(value), (ENTRIES,))[0]
        is_watched = (
            any(snapshot.watches(value) for snapshot in reads.snapshots)
            or id(value) in reads.carried.ids
        )
        if id(value) in seen or known_as != ENTRIES or is_watched:
            return Refused(
                Reason(Cause.LIMIT, f"reaches {describe(found[token][0])} by two routes"),
                whole=token,
            )
        seen.add(id(value))
    for token, operations in writes.operations.items():
        if not tables.can_apply(found[token][1].table, operations):
            return Refused(Reason(Cause.LIMIT, f"adds to {describe(found[token][0])}"), whole=token)
    for edit in writes.edits:
        is_ours = id(edit.target) in seen or id(edit.target) in reads.carried.ids
        if not is_ours and not any(snapshot.watches(edit.target) for snapshot in reads.snapshots):
            detail = f"changes a {type(edit.target).__name__} that can't be copied back"
            return Refused(Reason(Cause.CANNOT_COMMIT, detail))
    return None


def _apply(side: CrawlEnd, reads: ReadSet, report: Report, writes: changes.Writes) -> None:
    mirrors = {token: mirror for token, (_, mirror, _) in reads.tables().items()}
    sizes = {token: len(mirrors[token].table) for token in report.tables}
    changes.commit(writes, side.owners, {token: m.table for token, m in mirrors.items()})
    edited = {id(edit.target) for edit in writes.edits}
    for token, before in sizes.items():
        table = mirrors[token].table
        keys = [key for each, key, part in reads.parts if each == token and id(part) in edited]
        keys += range(before, len(table)) if type(table) is list else report.written_keys[token]
        if keys:
            mirrors[token].refresh(keys, len(table) - before)
