"""A job's result that is held back, to be compared with a run on the reactor."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from scrapy_offparse._guards.output import trace
from scrapy_offparse._guards.output.trace import Field
from scrapy_offparse._guards.state import changes
from scrapy_offparse._guards.state.changes import Writes
from scrapy_offparse._guards.state.places import ABSENT, PROCESS_STATE, Place, describe
from scrapy_offparse._workers.sending.commit import ReadSet, conflict_in_state, refresh_mirrors
from scrapy_offparse._workers.sending.crawl_side import ParentSide
from scrapy_offparse._workers.wire.messages import Report


class Held:
    def __init__(
        self,
        side: ParentSide,
        reads: ReadSet,
        report: Report,
        writes: Writes,
        repeat: Callable[[], Awaitable[Report | None]],
    ) -> None:
        self._side = side
        self._reads = reads
        self._writes = writes
        self._counts_before: list[Any] = []
        self.report = report
        self.repeat = repeat
        """Runs the job again as it was, in the same worker. Gives None if that can't be done."""

    def begin(self) -> None:
        """As the reactor's run starts."""
        self._counts_before = [self._read(place) for place, _ in self._writes.sums]

    def is_current(self) -> bool:
        return not conflict_in_state(self._side, self._reads, self.report)

    def written(self) -> tuple[dict[Field, str], list[str]]:
        """After that run: what it has written, and the names of what can be compared."""
        reads = self._reads
        live = {token: mirror.table for token, (_, mirror, _) in reads.tables().items()}
        found = changes.as_found(
            self._writes, self._read, live, self._counts_before, reads.carried.ids
        )
        for snapshot in reads.snapshots if not reads.was_trusted else ():
            for place in snapshot.changes(self.report.attributes):
                if place[0] != PROCESS_STATE and not self.report.wrote:
                    found[describe(place)] = "changed"
        return trace.of_writes(found), list(found)

    def table_in(self, field: str) -> str | None:
        """The user's name for it, if the field is a part of one."""
        tables = self._reads.tables().items()
        places = (
            table[0] for token, table in tables if field.startswith(changes.table_name(token))
        )
        return next(map(describe, places), None)

    def end(self) -> None:
        refresh_mirrors(self._reads, self.report)
        if self.report.wrote:
            self._reads.cache.distrust()

    def _read(self, place: Place) -> Any:
        return self._side.reader(place[0])(place[1], ABSENT)
