"""Packs a job's output. What is too much to hold goes to the pool in pieces, which it files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from scrapy import Request

from scrapy_offparse._items import fields_in, is_item_class
from scrapy_offparse._output.processed import Processed
from scrapy_offparse._output.recording import Recording
from scrapy_offparse._output.references import others_to
from scrapy_offparse._process.wire import pickling, plain
from scrapy_offparse._process.wire.messages import Piece
from scrapy_offparse._process.wire.rows import Tabulator
from scrapy_offparse._process.worker.side import WorkerSide
from scrapy_offparse._reasons import Cause
from scrapy_offparse._state.stopping import refuse
from scrapy_offparse._state.watch import Watch

_LARGEST = 4 << 30


class Spool:
    def __init__(
        self,
        side: WorkerSide,
        tabulator: Tabulator | None,
        fingerprints: bool,
        send: Callable[[bytes, bytes], None],
    ) -> None:
        self._side = side
        self._tabulator = tabulator
        self._fingerprints = fingerprints
        self._send = send
        self._bytes = 0
        self._watches: list[Watch] = []
        self.pieces = 0
        self.written = ""
        """The name of something that the job has changed, for a message."""
        self.referred: set[int] = set()
        """The ids of the sent objects that the output leads to."""

    def pack(
        self, recording: Recording, wrap: Callable[[Piece], object], *, as_rows: bool = True
    ) -> pickling.Parcel:
        side, known = self._side, self._side.transaction.known
        tabulator = self._tabulator if as_rows else None
        outputs, rows, moved = (tabulator or Tabulator()).tabulate(
            recording.outputs,
            known if tabulator else None,
            self._fingerprints and self._tabulator is not None,
        )
        value = wrap(Piece(replace(recording, outputs=outputs), rows))
        try:
            parcel = pickling.pack(
                side, value, known, exact=not side.is_marked, referred=self.referred
            )
        except Exception as error:  # any object's own hooks may run here
            refuse(Cause.CANNOT_COPY, self._blame(recording, error), error=error)
        if moved and not moved.isdisjoint(map(id, parcel.objects.values())):
            # Something else refers to a request, so it must be one object.
            return self.pack(recording, wrap, as_rows=False)
        if side.is_marked:
            side.keep_alive(parcel)
        return parcel

    def add(self, recording: Recording) -> None:
        """Send a piece, and empty the recording."""
        known = self._side.transaction.known
        parcel = self.pack(recording, lambda piece: piece)
        try:  # the earlier pieces will have been played by the time that this one is loaded
            pickling.unpack(self._side, parcel.data, known)
        except Exception as error:  # any object's own hooks may run here
            refuse(
                Cause.CANNOT_COPY,
                f"yields something that can't be unpickled ({error!r})",
                error=error,
            )
        data, objects = parcel.data, dict(parcel.objects)
        self._bytes += len(data)
        if self._bytes > _LARGEST:
            refuse(Cause.LIMIT, "yields more than a worker can hold at once")
        del parcel
        recording.outputs.clear()
        recording.effects.clear()
        _keep_held(objects)
        name = ("piece", self.pieces)
        self.pieces += 1
        self._watches.append(self._side.watch(list(objects.values()), list(known.references)))
        known.add(name, objects)
        self._send(data, plain.dumps((name, list(objects))))

    def has_changed(self) -> bool:
        """Whether the callback has changed an object that has left already."""
        return any(watch.changed() for watch in self._watches)

    def _blame(self, recording: Recording, error: Exception) -> str:
        for output in recording.outputs:
            if found := self._culprit(output, "", set()):
                return f"yields something that can't be pickled: {found}"
        what = f"changes {self.written}, leaving" if self.written else "logs or counts"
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


def _keep_held(objects: dict[int, Any]) -> None:
    """Drop all but the objects that someone else refers to. A holder comes before what it holds."""
    for order in (sorted(objects), sorted(objects, reverse=True)):
        for index in order:
            if index in objects and not others_to(objects, index):
                del objects[index]
