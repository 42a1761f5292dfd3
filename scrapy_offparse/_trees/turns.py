"""Lets the event loop go round."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred, DeferredLock


async def next_turn(after: float = 0) -> None:
    turn: Deferred[None] = Deferred()
    call_later(after, turn.callback, None)
    await maybe_deferred_to_future(turn)


class Turns:
    """Admits one at a time, first come first served, and the next in a later turn of the loop."""

    def __init__(self) -> None:
        self._lock = DeferredLock()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await maybe_deferred_to_future(self._lock.acquire())
        try:
            yield
        finally:
            call_later(0, self._lock.release)

    @asynccontextmanager
    async def leave_in_order(self) -> AsyncIterator[None]:
        """Admits all at once, and lets each go on only after those that came before it."""
        turn = self._lock.acquire()
        try:
            yield
        finally:
            await maybe_deferred_to_future(turn)
            call_later(0, self._lock.release)
