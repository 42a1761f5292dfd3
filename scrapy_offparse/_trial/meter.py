"""Time the laps of a replay, from the reactor's thread."""

from __future__ import annotations

import time

from scrapy.utils.asyncio import CallLaterResult, call_later

from scrapy_offparse._trial.model import ENOUGH_PAGES, Lap

_BEAT = 0.005
_MIN_LAPS = 3
_MIN_SECONDS = 1.5
# Laps this long have averaged their noise out already.
_MAX_SECONDS = 20.0


class Meter:
    def __init__(self) -> None:
        self._timer: CallLaterResult | None = None
        self._items = 0
        self._reset()

    def start(self) -> None:
        self._reset()
        self._beat()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def lap(self, items_so_far: int) -> Lap:
        now = time.perf_counter()
        lap = Lap(
            self.pages,
            items_so_far - self._items,
            seconds=now - self._began,
            reactor_seconds=time.thread_time() - self._cpu_began,
            worst_stall=max(self._worst_stall, now - self._due),
        )
        self._items = items_so_far
        self._reset()
        return lap

    @staticmethod
    def has_enough(laps: list[Lap]) -> bool:
        if laps and laps[0].pages < ENOUGH_PAGES:
            return True
        seconds = sum(lap.seconds for lap in laps)
        return seconds >= (_MIN_SECONDS if len(laps) >= _MIN_LAPS else _MAX_SECONDS)

    def _reset(self) -> None:
        self.pages = 0
        self._worst_stall = 0.0
        self._began = self._due = time.perf_counter()
        self._cpu_began = time.thread_time()

    def _beat(self) -> None:
        now = time.perf_counter()
        self._worst_stall = max(self._worst_stall, now - self._due)
        self._due = now + _BEAT
        self._timer = call_later(_BEAT, self._beat)
