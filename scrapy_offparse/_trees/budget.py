"""Bounds the bodies that are in the pool, and holds downloads back while it is behind."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_offparse import _tuning
from scrapy_offparse._config import Config
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.turns import next_turn

# Enough to keep a worker fed through a long turn of the reactor. A longer queue would only add to
# what a crawl still has to process after it is told to stop.
_JOBS_PER_WORKER = 8
# With room to spare; tests/test_order.py holds it against each Scrapy that CI runs.
_TURNS_TO_SCHEDULER = 10
# A callback may go on yielding until the next page has come.
_MOST_STEPS = 1000


class Budget:
    def __init__(self, config: Config, reporter: Reporter) -> None:
        self._limit = config.max_pending_bytes
        self._most_jobs = _JOBS_PER_WORKER * config.workers
        self._reporter = reporter
        self._in_pool = self._most_in_pool = 0
        self._owed = self._jobs = 0  # in the pool or waiting for it
        self._in_transit: list[tuple[int, float]] = []
        """The size of each expected body, and since when."""
        self._waiting: deque[tuple[int, Deferred[None]]] = deque()
        self._held: deque[Deferred[None]] = deque()
        self._awaiting_idle: list[Deferred[None]] = []

    @asynccontextmanager
    async def room_for(self, size: int) -> AsyncIterator[None]:
        """Wait, first come first served, until ``size`` bytes fit. A larger body goes alone."""
        turn: Deferred[None] = Deferred()
        self._owed += size
        self._jobs += 1
        if arrived := next((each for each in self._in_transit if each[0] == size), None):
            self._in_transit.remove(arrived)
        self._waiting.append((size, turn))
        try:
            self._admit()
            if not turn.called:
                await maybe_deferred_to_future(turn)
            yield
        finally:
            self._owed -= size
            self._jobs -= 1
            if (size, turn) in self._waiting:  # cancelled
                self._waiting.remove((size, turn))
            else:
                self._in_pool -= size
            self._admit()
            self._release_request()
            while self._awaiting_idle and not self._jobs:
                self._awaiting_idle.pop().callback(None)

    async def idle(self, progress: Callable[[], object]) -> None:
        """Wait until the pool is empty, and the last page's output has been handled.

        ``progress`` gives something new after each output. That page may have started late.
        """
        turns, steps, seen = 0, 0, progress()
        while turns < _TURNS_TO_SCHEDULER:
            if self._jobs:
                turns = 0
                self._awaiting_idle.append(Deferred())
                await maybe_deferred_to_future(self._awaiting_idle[-1])
                continue
            await next_turn()
            turns += 1
            if steps < _MOST_STEPS and (now := progress()) != seen:
                turns, steps, seen = 0, steps + 1, now

    def _admit(self) -> None:
        while self._waiting:
            size, turn = self._waiting[0]
            if self._in_pool and self._in_pool + size > self._limit:
                break
            self._waiting.popleft()
            self._in_pool += size
            if self._in_pool > self._most_in_pool:
                self._most_in_pool = self._in_pool
                self._reporter.peak("pending_bytes_max", self._in_pool)
            turn.callback(None)

    def expect(self, size: int) -> None:
        """Count a body that is on its way to a callback in the pool.

        A cache can deliver any number before the first gets there. Some never do, so this lapses.
        """
        expected = size, time.monotonic()
        self._in_transit.append(expected)
        call_later(_tuning.TRANSIT, self._give_up, expected)

    def _give_up(self, expected: tuple[int, float]) -> None:
        if expected in self._in_transit:
            self._in_transit.remove(expected)
            self._release_request()

    def _is_behind(self) -> bool:
        expected = sum(size for size, _ in self._in_transit)
        return self._owed + expected >= self._limit or self._jobs >= self._most_jobs

    async def hold_request(self) -> None:
        """Wait while the pool is behind. The download's clock hasn't started yet."""
        if self._held or self._is_behind():
            self._held.append(Deferred())
            await maybe_deferred_to_future(self._held[-1])

    def _release_request(self) -> None:
        # One a turn, so that a cached response is counted before the next is loaded.
        if self._held and not self._is_behind():
            self._held.popleft().callback(None)
            call_later(0, self._release_request)
