"""Checks that all that a job read is still so, and applies its writes. One step on the reactor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy_offparse._process.parent.lender import Lender
from scrapy_offparse._process.parent.loan import Loan
from scrapy_offparse._process.parent.lot import Lot, is_equal_atom
from scrapy_offparse._process.parent.mirrors import Mirror
from scrapy_offparse._process.wire import pickling
from scrapy_offparse._process.wire.messages import ENTRIES, Done, Refused, Report
from scrapy_offparse._state import changes, files, tables
from scrapy_offparse._state.places import ABSENT, SPIDER, Place, describe
from scrapy_offparse._state.watch import Watch


class Conflict(NamedTuple):
    reason: str
    after_second_run: Callable[[], None] = lambda: None


@dataclass
class Snapshot:
    """All that one job was lent."""

    loan: Loan
    lots: list[Lot]
    known: pickling.Known
    carried: Watch
    """Over its arguments, its request and its response."""
    was_trusted: bool
    """Then even an attribute that it hasn't read may be behind, and lead to what it has."""
    parts: list[tuple[int, Any, Any]] = field(default_factory=list)
    """The mutable parts of the entries that it took, each after its table and key."""

    def tables(self) -> dict[int, tuple[Place, Mirror, bool]]:
        return {token: table for lot in self.lots for token, table in lot.tables.items()}

    def is_outdated_by(self, writes: changes.Writes) -> bool:
        """Whether they change what the next job will be lent too."""
        targets = (edit.target for edit in writes.edits)
        return bool(writes.bindings) or any(map(self.lots[0].watches, targets))


def commit(
    lender: Lender, lent: Snapshot, report: Report, data: bytes
) -> Done | Conflict | Refused:
    # Marked work that only reads stands as of the moment when it was packed.
    is_checked = report.wrote or not lent.loan.terms.vouched
    if is_checked and (conflict := _in_tables(lent, report) or _in_places(lender, lent, report)):
        return conflict
    if lent.parts:
        lent.known.add(ENTRIES, {index: part[2] for index, part in enumerate(lent.parts)})
    done: Done = pickling.unpack(lender, data, lent.known)[0]
    if (done.writes or report.tables) and (obstacle := _obstacle(lent, report, done.writes)):
        return obstacle
    for function, args in done.cache_hits:
        function(*args)  # a bounded cache drops what was used least recently
    if done.writes:
        _apply(lender, lent, report, done.writes)
    return done


def _conflict(lent: Snapshot, place: Place) -> Conflict:
    return Conflict(describe(place) + lent.loan.reach.site_of(place[1]))


def _in_places(lender: Lender, lent: Snapshot, report: Report) -> Conflict | None:
    for lot in lent.lots:
        for place in lot.changes(None if lent.was_trusted else report.attributes):
            return _conflict(lent, place)
        if owner := lot.grown():
            return Conflict(f"the attributes of {getattr(owner, '__qualname__', owner)}")
        for token, held in lot.counters.items():
            now = held.read(held.place[1], ABSENT)
            is_read = token in report.counters
            if type(now) is not type(held.value) or (
                is_read and not is_equal_atom(now, held.value)
            ):
                return _conflict(lent, held.place)
    for name in report.attributes & vars(lender.spider).keys():
        # The job saw none, or may have looked before a later lot brought it.
        was_sent = any((SPIDER, name) in lot.sent for lot in lent.lots)
        if not was_sent or name not in lent.lots[0].attributes:
            return _conflict(lent, (SPIDER, name))
    for path, signature in report.files.items():
        if files.signature(path) != signature:
            return Conflict(f"the file {path}")
    return Conflict("what its request carries") if lent.carried.changed() else None


def _in_tables(lent: Snapshot, report: Report) -> Conflict | None:
    if not report.tables:
        return None
    found = lent.tables()
    stale = [t for t, reads in report.tables.items() if not tables.holds(found[t][1].table, reads)]
    for token, key, seen in report.entries:
        live = tables.entry_of(found[token][1].table, key)
        if tables.same(live, seen):
            lent.parts += [(token, key, part) for part in tables.containers_in(live)]
        else:
            stale.append(token)
            found[token][1].keep_an_eye_on(key)
    if not stale:
        return None

    def refresh() -> None:
        for token, reads in report.tables.items():
            mirror = found[token][1]
            keys = [entry.key for entry in report.entries if entry.table == token]
            if type(mirror.table) is not list:
                keys += [*reads.present, *report.written_keys.get(token, ())]
            mirror.refresh(keys)

    for token in set(stale):
        found[token][1].lost(report.seconds)
    return _conflict(lent, found[stale[0]][0])._replace(after_second_run=refresh)


def _obstacle(lent: Snapshot, report: Report, writes: changes.Writes) -> Conflict | Refused | None:
    found = lent.tables()
    # The worker had two copies of an object that it got by two routes, and they may have parted.
    routes = [(token, found[token][1].table) for token in report.tables]
    routes += [(token, part) for token, _, part in lent.parts]
    seen: set[int] = set()
    for token, value in routes:
        known_as = lent.known.references.get(id(value), (ENTRIES,))[0]
        is_watched = any(lot.watches(value) for lot in lent.lots) or id(value) in lent.carried.ids
        if id(value) in seen or known_as != ENTRIES or is_watched:
            return Refused(f"reaches {describe(found[token][0])} by two routes", whole=token)
        seen.add(id(value))
    for token, operations in writes.operations.items():
        if not tables.can_apply(found[token][1].table, operations):
            return Refused(f"adds to {describe(found[token][0])}", whole=token)
    for edit in writes.edits:
        is_ours = id(edit.target) in seen or id(edit.target) in lent.carried.ids
        if not is_ours and not any(lot.watches(edit.target) for lot in lent.lots):
            return Refused(f"changes a {type(edit.target).__name__} that can't be copied back")
    return None


def _apply(lender: Lender, lent: Snapshot, report: Report, writes: changes.Writes) -> None:
    mirrors = {token: mirror for token, (_, mirror, _) in lent.tables().items()}
    sizes = {token: len(mirrors[token].table) for token in report.tables}
    changes.commit(writes, lender.spider, {token: m.table for token, m in mirrors.items()})
    edited = {id(edit.target) for edit in writes.edits}
    for token, before in sizes.items():
        table = mirrors[token].table
        keys = [key for each, key, part in lent.parts if each == token and id(part) in edited]
        keys += range(before, len(table)) if type(table) is list else report.written_keys[token]
        if keys:
            mirrors[token].refresh(keys, len(table) - before)
