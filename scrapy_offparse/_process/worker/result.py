"""Collects a job's output and writes, and packs them if they can be played back exactly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from scrapy_offparse._output.journal import Journal, drain
from scrapy_offparse._output.processed import Processed
from scrapy_offparse._output.recording import Recording
from scrapy_offparse._process.wire import pickling
from scrapy_offparse._process.wire.messages import Call, Done, Role, Topic
from scrapy_offparse._process.worker.side import WorkerSide
from scrapy_offparse._process.worker.spool import Spool
from scrapy_offparse._reasons import Cause
from scrapy_offparse._state.changes import Writes
from scrapy_offparse._state.stopping import refuse, running
from scrapy_offparse._state.watch import Watch

_OUTPUTS_HELD, _OUTPUTS_IN_A_PIECE = 20_000, 2000
_BYTES_HELD = 32 << 20
_REUSES = "yields more than a worker can hold at once, and goes on using what it has yielded"


class JobResult:
    def __init__(self, side: WorkerSide, spool: Spool) -> None:
        self._side = side
        self._spool = spool
        self._rewinds = False

    def drain(self, results: Iterator[Any], size: int) -> None:
        recording, spool = self._side.recording, self._spool
        side, most = self._side, _OUTPUTS_HELD
        sent = side.transaction.known.references
        while True:
            journal, recording.finished = Journal(sent, is_strict=not side.is_marked), True
            drain(results, recording, journal, most, _BYTES_HELD + 4 * size)
            if (journal.rewinds or journal.obstacle) and Processed in map(type, recording.outputs):
                # The pipelines that stay would see an item as a later one has left it.
                running.stage = 1 + sum(step.role is not Role.PIPELINE for step in side.steps)
                refuse(Cause.ORDER, "shares something between items, and that changes")
            if journal.obstacle:
                refuse(Cause.ORDER, journal.obstacle)
            if (spool.pieces or not recording.finished) and journal.rewinds:
                refuse(Cause.ORDER, _REUSES)
            if recording.finished:
                self._rewinds = journal.rewinds
                return
            if not spool.pieces and not side.is_marked:  # it may never end
                side.request(Topic.OBJECTION, None, side.transaction.report)
            del journal
            outputs, effects = recording.outputs, recording.effects
            for first in range(0, len(outputs), _OUTPUTS_IN_A_PIECE):
                last = min(first + _OUTPUTS_IN_A_PIECE, len(outputs))
                piece = Recording(outputs[first:last], finished=False)
                piece.effects.update(
                    {n - first: effects.pop(n) for n in range(first, last) if n in effects}
                )
                outputs[first:last] = [None] * (last - first)
                spool.add(piece)
            outputs.clear()
            most = _OUTPUTS_IN_A_PIECE

    def check_writes(
        self, call: Call, writes: Writes, late: list[tuple[str, Watch]], *, has_imported: bool
    ) -> None:
        side, spool = self._side, self._spool
        what = spool.written = side.transaction.first_write(writes)
        report = side.transaction.report
        if call.kwargs is not None and not call.may_write:
            refuse(Cause.CANNOT_COMMIT, f"changes {what}")
        if call.may_write:  # nobody else has its item meanwhile
            report.wrote = bool(report.written)
        if report.acted and report.wrote:
            refuse(Cause.CANNOT_COMMIT, f"changes {what} and also acts beyond the process")
        if has_imported:
            refuse(Cause.ORDER, f"changes {what} and imports a module, which may have done so")
        if self._rewinds:
            refuse(Cause.ORDER, f"changes {what}, and an output that it has yielded")
        if late:
            spool.pack(side.recording, lambda piece: piece)
        for label, watch in late:
            if not spool.referred.isdisjoint(watch.ids):
                refuse(Cause.ORDER, f"changes {label} after a yield, and yields it too")

    def pack(self, writes: Writes) -> bytes:
        side, transaction, spool = self._side, self._side.transaction, self._spool
        recording, hits = side.recording, transaction.cache_hits
        if not spool.pieces:
            as_rows = not self._rewinds
            return spool.pack(
                recording, lambda piece: Done(piece, writes, hits), as_rows=as_rows
            ).data
        spool.add(recording)
        referred: set[int] = set()
        done = Done(None, writes, hits)
        parcel = pickling.pack(side, done, transaction.known, exact=True, referred=referred)
        spool.referred |= referred
        pieces = (transaction.known.references[key][0] for key in referred)
        if spool.has_changed() or any(isinstance(name, tuple) for name in pieces):
            refuse(Cause.ORDER, _REUSES)
        return parcel.data
