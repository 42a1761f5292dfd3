"""What callbacks cost, what a trip to a worker costs, and how busy the crawl is."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache

from scrapy_offparse import _tuning
from scrapy_offparse._machine import usable_cpus
from scrapy_offparse._tuning import scaled

_WEIGHT_OF_NEWEST = 0.2
_cpus = cache(usable_cpus)
_PAGES_REMEMBERED, _TRIPS_REMEMBERED = 2000, 9
_RUNS_REMEMBERED, _RUNS_TO_TELL = 32, 6
_MOST_SLOWDOWN = 2.0


def _guessed_trip(size: int) -> float:
    return scaled(_tuning.TRIP + size * _tuning.TRIP_PER_BYTE)


def price_of(here: float, in_worker: float) -> float:
    """With few CPUs, the workers' overhead comes out of the crawl's speed too."""
    return max(here, (here + in_worker) / max(_cpus() - 1, 1))


def band(size: int) -> int:
    return size.bit_length() // 2


def _mean_of(runs: Collection[float]) -> float | None:
    """Without the slowest, which may have loaded something."""
    return (sum(runs) - max(runs)) / (len(runs) - 1) if len(runs) >= _RUNS_TO_TELL else None


@dataclass
class _Mean:
    value: float = 0.0
    count: int = 0

    def add(self, sample: float) -> None:
        self.count += 1
        self.value += (sample - self.value) * max(1 / self.count, _WEIGHT_OF_NEWEST)


@dataclass
class Costs:
    """Of one callback, apart for pages that differ fourfold in size."""

    _work: dict[int, _Mean] = field(default_factory=dict)
    _in_thread: dict[int, _Mean] = field(default_factory=dict)
    """The part of the work that a thread takes off the reactor anyway, by building the tree."""
    _latest: dict[int, tuple[float, float]] = field(default_factory=dict)
    _on_reactor: dict[int, float] = field(default_factory=dict)
    _untraced: dict[int, deque[float]] = field(default_factory=dict)
    _in_worker: dict[int, deque[float]] = field(default_factory=dict)
    _trips: deque[float] = field(default_factory=lambda: deque(maxlen=_TRIPS_REMEMBERED))
    _trip: float | None = None
    _last_trip: float = 0.0
    _packings: tuple[float, float] = (0.0, 0.0)
    _slow_for: int = 0
    credit: float = 0.0
    """The reactor time that workers would have saved lately."""

    @property
    def is_slow(self) -> bool:
        return self._slow_for > 0

    def gain(self, size: int) -> float | None:
        """The reactor time that a trip saves. None for a size that hasn't been measured."""
        work = self._work.get(band(size))
        if not work:
            return None
        guess = _guessed_trip(size)
        trip = guess if self._trip is None else self._trip + scaled(_tuning.TRIP_UNMEASURED)
        # Packing shows at once what large state costs, and also for jobs that are then discarded.
        trip = max(trip, min(self._packings))
        # A costly trip may have become cheap.
        is_due = (
            time.monotonic() - self._last_trip
            > _tuning.RETRY_TRIP + _tuning.REMEASURE_FACTOR * trip
        )
        return work.value - self._parsing(size) - (min(trip, guess) if is_due else trip)

    def _parsing(self, size: int) -> float:
        mean = self._in_thread.get(band(size))
        return mean.value if mean else 0.0

    def usual(self, size: int) -> float:
        """What such a page takes, leaving out what happens once, such as loading a table."""
        return min(self._latest.get(band(size), (0.0, 0.0)))

    def note(self, size: int, seconds: float, outputs: int, avoidable: float) -> None:
        """``avoidable`` is reactor time outside the callback that a trip would have saved."""
        work = seconds + avoidable - outputs * scaled(_tuning.TRIP_PER_OUTPUT)
        self._work.setdefault(band(size), _Mean()).add(work)
        self._latest[band(size)] = self._latest.get(band(size), (0.0, 0.0))[1], seconds
        self._slow_for = _PAGES_REMEMBERED if seconds > _tuning.SLOW_PAGE else self._slow_for - 1
        self.credit = max(0.0, self.credit + work - self._parsing(size) - _guessed_trip(size))

    def note_on_reactor(self, size: int, seconds: float, *, is_traced: bool) -> None:
        self._on_reactor[band(size)] = seconds
        if not is_traced:
            self._untraced.setdefault(band(size), deque(maxlen=_RUNS_REMEMBERED)).append(seconds)

    def note_in_thread(self, size: int, seconds: float) -> None:
        self._in_thread.setdefault(band(size), _Mean()).add(seconds)

    def note_in_worker(self, size: int, seconds: float) -> None:
        self._in_worker.setdefault(band(size), deque(maxlen=_RUNS_REMEMBERED)).append(seconds)

    def on_reactor(self, size: int) -> float | None:
        return _mean_of(self._untraced.get(band(size), ()))

    def slowdown(self, size: int) -> float:
        """From guards and shared cores. Bounded, since the two sides have had different pages."""
        here, away = self.on_reactor(size), _mean_of(self._in_worker.get(band(size), ()))
        return min(max(away / here, 1.0), _MOST_SLOWDOWN) if here and away else 1.0

    def is_far_above_the_reactors(self, size: int, seconds: float) -> bool:
        """Whether a job's time suggests that the work costs more in a worker."""
        return seconds > 2 * (self._on_reactor.get(band(size), seconds) + scaled(_tuning.TRIP))

    def note_departure(self, packing: float) -> None:
        self._last_trip, self._packings = time.monotonic(), (self._packings[1], packing)

    def note_trip(self, here: float, in_worker: float, outputs: int) -> None:
        """The first trips also read code, and now and then one meets a pause of the collector."""
        overhead = max(here, price_of(here, in_worker) - scaled(_tuning.PAGE))
        self._trips.append(max(0.0, overhead - outputs * scaled(_tuning.TRIP_PER_OUTPUT)))
        if len(self._trips) > 2:
            self._trip = sorted(self._trips)[len(self._trips) // 3]


class Load:
    """Measured over the last quarter of a second or more."""

    def __init__(self) -> None:
        self.is_busy = False
        self.seconds_per_page = 0.0
        """The reactor's CPU time."""
        self._pages = 0
        self._since = time.monotonic(), time.process_time(), time.thread_time()

    def note_page(self) -> None:
        self._pages += 1
        if (elapsed := time.monotonic() - self._since[0]) > _tuning.LOAD_WINDOW:
            now = time.monotonic(), time.process_time(), time.thread_time()
            self.is_busy = now[1] - self._since[1] > elapsed / 2
            self.seconds_per_page = (now[2] - self._since[2]) / self._pages
            self._pages, self._since = 0, now
