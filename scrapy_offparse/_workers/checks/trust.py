"""Decides which of a stage's pages also run on the reactor, to check a worker's answer."""

from __future__ import annotations

import time

from scrapy_offparse import _tuning
from scrapy_offparse._reasons import Reason

PAGES_BETWEEN = 50
_SHARE_OF_TIME = 0.01
_TIMES_THE_USUAL = 4


class Checks:
    """Of one stage."""

    is_trusted = False
    """Whether a worker has reproduced a run on the reactor, and no doubt has arisen since."""

    def __init__(self) -> None:
        self.mismatch: Reason | None = None
        self.checked_cut = 0
        """Of the longest job that a check has passed."""
        self.traced = 0
        """The jobs in workers that may be checked when they are back."""
        self.is_taken = False
        """Whether one of them is back, and is about to be checked."""
        self.running = 0
        self.repeating = 0
        """The checks that have found a difference, and have asked the worker again."""
        self.unchecked = 0
        """The pages whose output came from a worker."""
        self.varying: set[str] = set()
        """The fields that differ between two runs in one worker."""
        self.slowdown = 1.0
        """How many times longer the last checked page took in its worker."""
        self.is_slow = False
        """Whether that was more than the workers can make up for."""
        self._next_at = PAGES_BETWEEN

    def covers(self, cut: int) -> bool:
        return self.is_trusted and not 0 < self.checked_cut < cut

    @property
    def are_under_way(self) -> bool:
        return bool(self.traced or self.running or self.repeating)

    @property
    def is_awaited(self) -> bool:
        return not self.is_trusted and self.are_under_way

    @property
    def is_due(self) -> bool:
        return self.unchecked >= self._next_at

    def note_check(self) -> None:
        self._next_at = self.unchecked + PAGES_BETWEEN

    def doubt_its_cost(self) -> None:
        self._next_at = min(self._next_at, self.unchecked + PAGES_BETWEEN // 10)


class CheckBudget:
    """Of one crawl. First checks are made whatever they cost, and later ones as time allows."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._spent = 0.0

    def allows(self, seconds: float, usual: float) -> bool:
        # The odd slow page is just what must not run on the reactor.
        if seconds > max(_tuning.HEAVY_PAGE, _TIMES_THE_USUAL * usual):
            return False
        return self._spent + seconds <= _SHARE_OF_TIME * (time.monotonic() - self._since)

    def spend(self, seconds: float) -> None:
        self._spent += seconds
