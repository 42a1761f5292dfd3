"""What a worker keeps between jobs: the pickle of each snapshot, and the mirror of each table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from scrapy_offparse._guards.state.tables import update_mirror
from scrapy_offparse._workers.wire import plain


class Store:
    def __init__(self) -> None:
        self.mirrors: dict[int, Any] = {}
        self.chunks: dict[bytes, list[tuple[bool, bytes]]] = {}
        """Those not unpacked yet, each with whether it replaces all before it."""

    def add(self, parts: Sequence[bytes]) -> None:
        for key, is_new, data in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            if is_new or key not in self.chunks:
                self.chunks[key] = []
            self.chunks[key].append((bool(is_new), data))

    def catch_up(self, token: int) -> None:
        """Called before a job first gets a table, so that a mirror never changes under a job."""
        for is_new, data in self.chunks.pop(b"table %d" % token, ()):
            if is_new:
                self.mirrors.pop(token, None)
                self.mirrors[token] = plain.loads(data)
            else:
                update_mirror(self.mirrors[token], *plain.loads(data))
