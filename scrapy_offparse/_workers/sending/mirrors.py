"""Keeps the workers' mirrors of a table nearly current, at the cost of what changes.

A mirror that is behind costs a second run and never a wrong result, since every read is checked.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

from scrapy_offparse import _tuning
from scrapy_offparse._guards.state.places import Place
from scrapy_offparse._guards.state.tables import entry_of
from scrapy_offparse._workers.pool.jobs import Shared
from scrapy_offparse._workers.wire import channel, plain

_CHEAP_TO_RESEND = 2000
_LEAST_COMPACTED = 1 << 18
_MOST_CHUNKS = 5000
_MOST_HOT = 32


class Mirror:
    def __init__(self, place: Place, table: Any) -> None:
        self._key = channel.key_of("table", place)
        self.table = table
        self._shared: Shared | None = None
        self._is_plain = True
        self._size = self._first_bytes = self._later_bytes = 0
        self._debt = 0.0
        self._hot: dict[Any, Any] = {}
        """Entries that other code has been seen to change, as they were last sent."""

    def current(self) -> Shared | None:
        """None if the table holds something that a mirror can't."""
        table = self.table
        if self._shared and (added := len(table) - self._size):
            if added > 0 and type(table) is not set:  # other code has appended, most likely
                keys = range(len(table)) if type(table) is list else table
                self.refresh(list(islice(reversed(keys), added)), added)
            elif len(table) <= _CHEAP_TO_RESEND:
                self._shared = None
        if changed := [k for k, sent in self._hot.items() if entry_of(table, k) is not sent]:
            self._hot.update({key: entry_of(table, key) for key in changed})
            self.refresh(changed)
        if self._is_plain and not self._shared:
            data = plain.dump_entries(table if type(table) in (dict, list, set) else dict(table))
            self._is_plain = data is not None
            self._shared = Shared(self._key, [data]) if data else None
            self._size, self._first_bytes = len(table), len(data or b"")
            self._later_bytes, self._debt = 0, 0.0
        return self._shared

    def refresh(self, keys: Iterable[Any], growth: int = 0) -> None:
        """Send these entries again. Jobs that are still queued get them too."""
        if not self._shared:
            return
        entries = {key: entry_of(self.table, key) for key in keys}
        data = plain.dump_entries((len(self.table), entries))
        self._size += growth
        self._later_bytes += len(data or b"")
        if data:
            self._shared.chunks.append(data)
        is_long = len(self._shared.chunks) > max(_MOST_CHUNKS, len(self.table) // 20)
        if not data or is_long or self._later_bytes > max(self._first_bytes, _LEAST_COMPACTED):
            self._shared = None

    def keep_an_eye_on(self, key: Any) -> None:
        self._hot[key] = self
        if len(self._hot) > _MOST_HOT:
            del self._hot[next(iter(self._hot))]

    def lost(self, seconds: float) -> None:
        """Note a run that was wasted because an entry was not as the job saw it."""
        self._debt += seconds
        if self._debt > _tuning.scaled(_tuning.RESEND_PER_ENTRY) * len(self.table):
            self._shared = None
