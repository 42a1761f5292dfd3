"""Brings finished jobs from the pool's threads to the reactor, in slices."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from scrapy.utils.asyncio import call_later, is_asyncio_available
from twisted.internet.defer import Deferred

from scrapy_offparse._trees.threads import Loop
from scrapy_offparse._workers.pool.jobs import End, Job

# Of results. What Scrapy does with a job's output takes roughly a millisecond for each KB.
_BYTES_IN_A_TURN = 8 << 10


class Arrivals:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._ended: deque[tuple[Job, Callable[[End], object], End]] = deque()
        self._is_awake = False
        self._asyncio = asyncio.get_event_loop() if is_asyncio_available() else None
        self._next_turn: Any = self._asyncio.call_soon if self._asyncio else partial(call_later, 0)

    def end_of(self, job: Job) -> Awaitable[End]:
        if not self._asyncio:
            deferred = Deferred[End]()
            job.on_end = partial(self._note, job, deferred.callback)
            return deferred
        future = self._asyncio.create_future()
        job.on_end = partial(self._note, job, partial(_set, future))
        return future

    def _note(self, job: Job, deliver: Callable[[End], object], end: End) -> None:
        del job.on_end  # a cycle
        self._ended.append((job, deliver, end))
        if not self._is_awake:
            self._is_awake = True
            self.loop.callFromThread(self._deliver)

    def _deliver(self) -> None:
        self._is_awake, room = False, _BYTES_IN_A_TURN
        while self._ended and room > 0:
            job, deliver, end = self._ended.popleft()
            room -= sum(map(len, job.result))
            deliver(end)
        if self._ended:
            self._is_awake = True
            self._next_turn(self._deliver)


def _set(future: asyncio.Future[End], end: End) -> None:
    if not future.cancelled():
        future.set_result(end)
