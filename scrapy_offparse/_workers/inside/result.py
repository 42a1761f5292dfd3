"""Collects a job's output and writes, and packs them if they can be played back exactly."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from scrapy import Request

from scrapy_offparse._guards.output.journal import Journal, drain
from scrapy_offparse._guards.state.changes import Writes
from scrapy_offparse._guards.state.watch import Watch
from scrapy_offparse._guards.stopping import refuse, running
from scrapy_offparse._items import fields_in, is_item_class
from scrapy_offparse._links.rows import Tabulator
from scrapy_offparse._reasons import Cause
from scrapy_offparse._recording import Processed
from scrapy_offparse._stages import Role
from scrapy_offparse._workers.inside.worker_end import WorkerEnd
from scrapy_offparse._workers.wire import pickling
from scrapy_offparse._workers.wire.messages import Call, Done

# Scrapy takes output piece by piece, and a generator may never end.
_MOST_OUTPUTS, _MOST_BYTES = 20_000, 32 << 20


class JobResult:
    def __init__(self, side: WorkerEnd, call: Call, tabulator: Tabulator | None) -> None:
        self._side = side
        self._call = call
        self._tabulator = tabulator
        self._rewinds = False
        self._written = ""
        """The name of something that the job has changed, for a message."""
        self.referred: set[int] = set()
        """The ids of the sent objects that the result leads to."""

    def drain(self, results: Iterator[Any], size: int) -> None:
        side, recording = self._side, self._side.recording
        journal = Journal(side.transaction.known.references, is_strict=not side.is_marked)
        limits = (sys.maxsize,) * 2 if side.is_marked else (_MOST_OUTPUTS, _MOST_BYTES + 4 * size)
        drain(results, recording, journal, *limits)
        if not recording.finished:
            running.stage = 0
            refuse(Cause.LIMIT, "yields more than a worker can hold at once")
        if (journal.rewinds or journal.obstacle) and Processed in map(type, recording.outputs):
            # The pipelines that stay would see an item as a later one has left it.
            running.stage = 1 + sum(step.role is not Role.PIPELINE for step in side.steps)
            refuse(Cause.ORDER, "shares something between items, and that changes")
        if journal.obstacle:
            refuse(Cause.ORDER, journal.obstacle)
        self._rewinds = journal.rewinds

    def check_writes(self, late: list[tuple[str, Watch]]) -> None:
        call, transaction = self._call, self._side.transaction
        what, report = transaction.first_write(), transaction.report
        self._written = what
        if call.kwargs is not None and not call.may_write:
            refuse(Cause.CANNOT_COMMIT, f"changes {what}")
        if call.may_write:  # its item is seldom anybody else's, and the commit looks
            report.wrote = bool(report.sharing.written)
        if report.acted and report.wrote:
            refuse(Cause.CANNOT_COMMIT, f"changes {what} and also acts beyond the process")
        if self._rewinds:
            refuse(Cause.ORDER, f"changes {what}, and an output that it has yielded")
        if late:
            self.pack(Writes([], [], [], {}))
        for label, watch in late:
            if not self.referred.isdisjoint(watch.ids):
                refuse(Cause.ORDER, f"changes {label} after a yield, and yields it too")

    def pack(self, writes: Writes, *, as_rows: bool = True) -> bytes:
        side, known, recording = self._side, self._side.transaction.known, self._side.recording
        tabulator = self._tabulator if as_rows and not self._rewinds else None
        outputs, rows, moved = (tabulator or Tabulator()).tabulate(
            recording.outputs,
            known if tabulator else None,
            self._call.fingerprint and self._tabulator is not None,
        )
        done = Done(replace(recording, outputs=outputs), rows, writes).as_parts()
        try:
            parcel = pickling.pack(
                side, done, known, exact=not side.is_marked, referred=self.referred
            )
        except Exception as error:  # any object's own hooks may run here
            refuse(Cause.CANNOT_COPY, self._blame(error), error=error)
        if moved and not moved.isdisjoint(map(id, parcel.objects.values())):
            # Something else refers to a request, so it must be one object.
            return self.pack(writes, as_rows=False)
        if side.is_marked:
            side.keep_alive(parcel)
        return parcel.data

    def _blame(self, error: Exception) -> str:
        for output in self._side.recording.outputs:
            if found := self._culprit(output, "", set()):
                return f"yields something that can't be pickled: {found}"
        what = f"changes {self._written}, leaving" if self._written else "logs or counts"
        return f"{what} something that can't be pickled ({error})"

    def _culprit(self, value: Any, path: str, seen: set[int]) -> str | None:
        """The innermost field that can't travel, and its type."""
        side = self._side
        try:
            pickling.pack(side, value, side.transaction.known, exact=not side.is_marked)
        except Exception:  # any object's own hooks may run here
            seen.add(id(value))
            for label, part in _fields(value) if len(path) < 200 else ():
                if id(part) not in seen and (found := self._culprit(part, path + label, seen)):
                    return found
            return f"a {type(value).__name__}{path and f' in the field {path}'}"
        return None


def _fields(value: Any) -> list[tuple[str, Any]]:
    if type(value) is Processed:
        return [("", value.item), ("", value.result)]
    if type(value) in (list, tuple):
        return [(f"[{index}]", part) for index, part in enumerate(value)]
    if isinstance(value, Request):
        return [(name, getattr(value, name)) for name in value.attributes]
    if isinstance(value, dict) or is_item_class(type(value)):
        return [(f"[{key!r}]", part) for key, part in fields_in(value).items()]
    return []
