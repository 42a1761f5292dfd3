"""What callbacks cost, what a trip to a worker costs, and how busy the crawl is."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

# What a trip costs the reactor beyond what is measured, in thread switches and cold caches; and all
# of it before any is measured.
_UNMEASURED, _FIRST_GUESS = 0.0008, 0.0015
_PER_BYTE, _PER_OUTPUT = 3e-9, 3e-6
# Making a request and passing it to the duplicate filter, which a worker mostly spares the reactor.
REQUEST_SECONDS = 50e-6
_WEIGHT_OF_NEWEST = 0.2
# A stall of this length starts to time downloads out.
_SLOW, _PAGES_REMEMBERED = 0.25, 2000
_WINDOW_SECONDS = 0.25


def _band(size: int) -> int:
    return size.bit_length() // 2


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
    _latest: dict[int, tuple[float, float]] = field(default_factory=dict)
    _trip: _Mean = field(default_factory=_Mean)
    _trips: int = 0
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
        work = self._work.get(_band(size))
        if not work:
            return None
        guess = _FIRST_GUESS + size * _PER_BYTE
        trip = self._trip.value + _UNMEASURED if self._trip.count else guess
        # Packing shows at once what large state costs, and also for jobs that are then discarded.
        trip = max(trip, min(self._packings))
        # A costly trip may have become cheap. Finding out takes at most a hundredth of the time.
        is_due = time.monotonic() - self._last_trip > 0.5 + 100 * trip
        return work.value - (min(trip, guess) if is_due else trip)

    def usual(self, size: int) -> float:
        """What such a page takes, leaving out what happens once, such as loading a table."""
        return min(self._latest.get(_band(size), (0.0, 0.0)))

    def note(self, size: int, seconds: float, outputs: int, avoidable: float) -> None:
        """``avoidable`` is reactor time outside the callback that a trip would have saved."""
        work = seconds + avoidable - outputs * _PER_OUTPUT
        self._work.setdefault(_band(size), _Mean()).add(work)
        self._latest[_band(size)] = self._latest.get(_band(size), (0.0, 0.0))[1], seconds
        self._slow_for = _PAGES_REMEMBERED if seconds > _SLOW else self._slow_for - 1
        self.credit = max(0.0, self.credit + work - _FIRST_GUESS - size * _PER_BYTE)

    def note_departure(self, packing: float) -> None:
        self._last_trip, self._packings = time.monotonic(), (self._packings[1], packing)

    def note_trip(self, overhead: float, outputs: int) -> None:
        self._trips += 1
        if self._trips > 2:  # the first also read the callback's code
            self._trip.add(max(0.0, overhead - outputs * _PER_OUTPUT))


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
        if (elapsed := time.monotonic() - self._since[0]) > _WINDOW_SECONDS:
            now = time.monotonic(), time.process_time(), time.thread_time()
            self.is_busy = now[1] - self._since[1] > elapsed / 2
            self.seconds_per_page = (now[2] - self._since[2]) / self._pages
            self._pages, self._since = 0, now
