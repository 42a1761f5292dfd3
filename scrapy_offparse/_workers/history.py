"""What is known of a callback from its code and its earlier pages."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from scrapy_offparse import _tuning
from scrapy_offparse._machine import Recent
from scrapy_offparse._reasons import Reason

PAGES_BETWEEN_CHECKS = 50
_FIRST_PAUSE, _LONGEST_PAUSE = 64, 1 << 14
_ENOUGH_TO_JUDGE, _ENOUGH_TO_FORGIVE = 8, 16
# What a smaller page costs may have little to do with its size.
_LEAST_TO_SCALE_FROM = 1 << 16
_PAGES_REMEMBERED, _JOBS_REMEMBERED, _PAGES_AFTER_A_SLOW_ONE = 16, 9, 2000


@dataclass
class Backoff:
    """Keeps a stage on the reactor while most of its jobs have to run again there.

    One failure costs its page, and those of the jobs already under way. It starts a trial.
    """

    reason: Reason | None = None
    pages_to_wait: int = 0
    sent: int = 0
    accepted: int = 0
    _trial_from: int | None = None
    _good: int = 0
    _bad: int = 0
    _pause: int = _FIRST_PAUSE

    def ticket(self) -> int:
        self.sent += 1
        return self.sent

    def note_page(self, *, is_tried: bool) -> None:
        """For a later stage. One that has never got through is tried with one page at a time."""
        self.pages_to_wait -= 1
        if is_tried and self.reason and not self.accepted:
            self.pause(self.reason)

    def note_success(self, ticket: int) -> None:
        self.pages_to_wait *= bool(self.accepted)
        self.accepted += 1
        if self._trial_from is not None and ticket > self._trial_from:
            self._good += 1
            if self._good + self._bad >= _ENOUGH_TO_FORGIVE:
                self._trial_from, self._pause = None, _FIRST_PAUSE

    def note_failure(self, ticket: int, reason: Reason, *, is_conflict: bool) -> bool:
        """Returns whether the callback now pauses."""
        if self._trial_from is None:
            self._begin_trial()
        elif ticket > self._trial_from:
            self._bad += 1
            is_hopeless = not is_conflict and not self._good and self._bad >= 2
            if is_hopeless or self._good < self._bad >= _ENOUGH_TO_JUDGE - self._good:
                self.pause(reason)
                return True
        return False

    def pause(self, reason: Reason) -> None:
        self.reason, self.pages_to_wait = reason, self._pause
        self._pause = min(4 * self._pause, _LONGEST_PAUSE)
        self._begin_trial()

    def _begin_trial(self) -> None:
        self._trial_from, self._good, self._bad = self.sent, 0, 0


class Trust:
    """What checks have shown."""

    is_given = False
    """Whether a worker has reproduced a run on the reactor, and no doubt has arisen since."""

    def __init__(self) -> None:
        self.checked_cut = 0
        """Of the longest job that a check has passed."""
        self.traced = 0
        """The jobs in workers that may be checked when they are back."""
        self.busy_until = 0.0
        """Until when a check that is under way is worth waiting for."""
        self.unchecked = 0
        """The pages whose output came from a worker."""
        self.next_at = PAGES_BETWEEN_CHECKS
        self.varying: set[str] = set()
        """The fields that come from a clock or entropy."""

    @property
    def is_awaited(self) -> bool:
        """Whether a first check is on its way."""
        return not self.is_given and bool(self.traced or time.monotonic() < self.busy_until)

    def covers(self, cut: int) -> bool:
        return self.is_given and not 0 < self.checked_cut < cut


def size_class(size: int) -> int:
    """Pages that differ fourfold in size are judged apart."""
    return size.bit_length() // 2


class Costs:
    def __init__(self) -> None:
        self._work: dict[int, Recent] = {}
        self._prices: dict[int, deque[float]] = {}
        self.in_thread: defaultdict[int, float] = defaultdict(float)
        """The seconds of parsing that a thread has spared the last page of each size."""
        self.pages = self.stages = self._slow_until = 0
        self.slowdown = 1.0
        """How many times longer the last checked pages took in a worker."""
        self.log_lines = 0
        """Of the last job."""
        self.in_hooks = self.items = 0.0
        """For the last page on the reactor: seconds, and a count."""

    @property
    def is_slow(self) -> bool:
        return self.pages < self._slow_until

    def work(self, size: int) -> float | None:
        """What such a page costs the reactor. None if none has been measured."""
        recent = self._work.get(size_class(size))
        return recent.mean if recent else None

    def guess(self, size: int) -> float:
        """For a page that is larger than any so far, in proportion to the largest."""
        largest = max(self._work, default=0)
        if self.pages < 2 or largest >= size_class(size):
            return 0.0
        return self._work[largest].mean * size / max(4**largest, _LEAST_TO_SCALE_FROM)

    def price(self, size: int) -> float:
        """Of a job. The first ones also read code, and the odd one meets the collector."""
        if len(prices := self._prices.get(size_class(size), ())) > 2:
            return sorted(prices)[len(prices) // 3]
        more = size * _tuning.TRIP_PER_BYTE + self.stages * _tuning.TRIP_PER_STAGE
        return _tuning.scaled(_tuning.TRIP + more)

    def note_page(self, size: int, seconds: float, outputs: int) -> None:
        # The very first page may have imported or loaded something.
        if seconds > _tuning.SLOW_PAGE and self.pages:
            self._slow_until = self.pages + _PAGES_AFTER_A_SLOW_ONE
        self.pages += 1
        if not self.pages % _PAGES_AFTER_A_SLOW_ONE:
            self._prices.clear()  # a costly job may have become cheap
        work = seconds - outputs * _tuning.scaled(_tuning.TRIP_PER_OUTPUT)
        self._work.setdefault(size_class(size), Recent(_PAGES_REMEMBERED)).add(work)

    def note_slowdown(self, ratio: float) -> None:
        self.slowdown = max(ratio, (self.slowdown + ratio) / 2)

    def note_job(self, size: int, price: float, outputs: int) -> None:
        prices = self._prices.setdefault(size_class(size), deque(maxlen=_JOBS_REMEMBERED))
        prices.append(max(0.0, price - outputs * _tuning.scaled(_tuning.TRIP_PER_OUTPUT)))


@dataclass
class History:
    costs: Costs = field(default_factory=Costs)
    trust: Trust = field(default_factory=Trust)
    backoff: Backoff = field(default_factory=Backoff)
    later: defaultdict[Hashable, Backoff] = field(default_factory=lambda: defaultdict(Backoff))
    """For each later stage, by its key."""
    obstacle: Reason | None = None
    """What keeps it on the reactor for good. One in a helper stops only the jobs that call it."""
    is_read: bool = False
    needs_hooks: bool = False
    """Whether it has been seen to depend on when Scrapy's own hooks run."""
    last_cut: int = 0
    has_left: dict[int, bool] = field(default_factory=dict)
    """For each size of page, whether the last one was sent to a worker."""
