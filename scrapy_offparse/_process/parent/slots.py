"""Shares the machine's CPUs out among the pools of all crawls in this process."""

from __future__ import annotations

import threading
import time
from collections import Counter

from scrapy_offparse import _tuning


class Slots:
    """A pool holds one for each of its workers. One that has work and no worker gets the next."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._held: Counter[object] = Counter()
        self._wanted_at: dict[object, float] = {}

    def take(self, pool: object, most: int, stopping: threading.Event) -> bool:
        """Waits until fewer than ``most`` are held in all. False if the pool stops first."""
        with self._changed:
            while not stopping.is_set():
                starving = self._starving()
                if self._held.total() < most and (not starving or pool is starving[0]):
                    self._held[pool] += 1
                    return True
                self._changed.wait(_tuning.TICK)
            return False

    def give_back(self, pool: object) -> None:
        with self._changed:
            self._held -= Counter([pool])
            self._wanted_at.pop(pool, None)  # to the back of the line
            self._changed.notify_all()

    def note_work(self, pool: object) -> None:
        with self._changed:
            self._wanted_at[pool] = time.monotonic()

    def are_short(self, most: int) -> bool:
        with self._changed:
            return self._held.total() + len(self._starving()) > most and bool(self._starving())

    def leave(self, pool: object) -> None:
        with self._changed:
            self._wanted_at.pop(pool, None)
            self._changed.notify_all()

    def _starving(self) -> list[object]:
        since = time.monotonic() - _tuning.TURN
        return [pool for pool, at in self._wanted_at.items() if at > since and not self._held[pool]]


SLOTS = Slots()
