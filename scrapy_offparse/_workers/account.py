"""One account for all that workers cost a crawl and all that they save it, in CPU time."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from scrapy_offparse import _tuning
from scrapy_offparse._machine import Load, usable_cpus
from scrapy_offparse._stats import Reporter

_SHARE_AT_RISK = 0.02
"""Of a long crawl's time."""
_TIMES_AGAIN_IF_FED = 5


class Account:
    def __init__(self, load: Load, reporter: Reporter) -> None:
        self.load = load
        self._reporter = reporter
        self._since = time.monotonic()
        self._balance = 0.0
        self._stops = self._last_scheduled = 0
        self._is_stopped = False
        self.cpus = usable_cpus()

    def save(self, seconds: float) -> None:
        # What was gained long ago must not pay for a loss that goes on and on.
        self._balance = min(self._balance + seconds, 4 * self._allowance())

    def spend(self, seconds: float) -> None:
        """On the reactor."""
        self._balance -= seconds
        self._reporter.spent += seconds

    def spend_elsewhere(self, seconds: float, workers: int) -> None:
        """A CPU that would be idle costs the crawl nothing."""
        self._balance -= self.price_of(0.0, seconds) * (workers >= self.cpus)

    def price_of(self, on_reactor: float, in_worker: float) -> float:
        """A worker's overhead takes its share of the CPUs from the crawl."""
        return on_reactor + in_worker / self.cpus

    @contextmanager
    def spending(self) -> Iterator[None]:
        start = time.thread_time()
        try:
            yield
        finally:
            self.spend(time.thread_time() - start)

    def _scheduled(self) -> int:
        return int(self._reporter.stats.get_value("scheduler/enqueued", 0))

    def pages_in_sight(self) -> int:
        """Those that are scheduled and have not come yet."""
        return max(0, self._scheduled() - self.load.pages)

    def pages_likely(self) -> int:
        """A crawl is likely to go on for as long again, and for longer while its queue is fed.

        The queue itself may stay short, since Scrapy can read ``start()`` as pages go out.
        """
        before, self._last_scheduled = self._last_scheduled, self._scheduled()
        times = _TIMES_AGAIN_IF_FED if 0 < before < self._last_scheduled else 1
        return max(self.pages_in_sight(), times * self.load.pages)

    def _allowance(self) -> float:
        ahead = self.pages_in_sight() * self.load.seconds_per_page
        whole = time.monotonic() - self._since + ahead
        return max(_tuning.ALLOWANCE, _tuning.scaled(_tuning.ALLOWANCE), _SHARE_AT_RISK * whole)

    @property
    def left(self) -> float:
        """What may still be spent."""
        return self._balance + self._allowance()

    def stop_if_in_the_red(self) -> bool:
        stops = not self._is_stopped and self.left < 0
        self._is_stopped |= stops
        self._stops += stops
        return stops

    @property
    def is_stopped(self) -> bool:
        """Until the crawl has gone on long enough to afford another try, longer each time."""
        if self._is_stopped and self.left > _tuning.ALLOWANCE * 2 ** (self._stops - 1):
            self._is_stopped = False
        return self._is_stopped
