"""Tells a callback's own time from ours, which would otherwise make a trip look worthwhile."""

from __future__ import annotations

from time import perf_counter, thread_time

from scrapy_offparse import _tuning


class Timer:
    """Adds up the blocks that it is entered for."""

    def __init__(self) -> None:
        self.worked = self.elapsed = 0.0

    def __enter__(self) -> Timer:
        self._start = thread_time(), perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.worked += thread_time() - self._start[0]
        self.elapsed += perf_counter() - self._start[1]

    def seconds_without(self, *parts: Timer) -> float:
        worked = max(0.0, self.worked - sum(part.worked for part in parts))
        elapsed = self.elapsed - sum(part.elapsed for part in parts)
        # A callback that sleeps would hold the reactor up too. A short wait is likely for a core.
        return elapsed if elapsed > max(_tuning.LONG_WAIT, 10 * worked) else worked
