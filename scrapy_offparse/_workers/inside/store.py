"""What a worker keeps between jobs: the pickle of each value, and the mirror of each table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from scrapy_offparse._guards.state.places import Place
from scrapy_offparse._guards.state.tables import update_mirror
from scrapy_offparse._workers.wire import channel, plain


class Store:
    def __init__(self) -> None:
        self._mirrors: dict[Place, Any] = {}
        self._chunks: dict[bytes, list[tuple[bool, bytes]]] = {}
        """Those not unpacked yet, each with whether it replaces all before it."""

    def add(self, parts: Sequence[bytes]) -> None:
        for key, is_new, data in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            if is_new or key not in self._chunks:
                self._chunks[key] = []
            self._chunks[key].append((bool(is_new), data))

    def data(self, key: bytes) -> bytes:
        return self._chunks[key][0][1]

    def mirror(self, place: Place) -> Any:
        """Called before a job first gets a table, so that a mirror never changes under a job."""
        for is_new, data in self._chunks.pop(channel.key_of("table", place), ()):
            if is_new:
                self._mirrors.pop(place, None)
                self._mirrors[place] = plain.loads(data)
            else:
                update_mirror(self._mirrors[place], *plain.loads(data))
        return self._mirrors[place]
