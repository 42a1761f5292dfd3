"""Keeps other callbacks from starting while a page's pipelines run out of their usual turn.

Under stock Scrapy the pipelines get items in the order in which callbacks have run, and get a
generator's before the next one starts. A page that waits here might as well have come later.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from typing import Any
from weakref import WeakSet

from scrapy.http import Response

# Scrapy needs one to take what a callback has returned to the pipelines.
_TURNS_TO_PIPELINES = 2


class CallbackGate:
    def __init__(self) -> None:
        self.is_closed = False
        self._waiting: deque[asyncio.Event] = deque()
        self._inside: WeakSet[Response] = WeakSet()
        """The pages whose callback has been called, and whose output has not ended."""

    def lets_in(self, response: Response) -> bool:
        """Whether its callback may be called at once, which the caller then does."""
        if self.is_closed or self._waiting:
            return False
        self._inside.add(response)
        return True

    async def enter(self, response: Response) -> None:
        if self.lets_in(response):
            return
        self._waiting.append(turn := asyncio.Event())
        try:
            await turn.wait()
            while self.is_closed:
                turn.clear()
                await turn.wait()
        finally:
            self._waiting.remove(turn)
            asyncio.get_running_loop().call_soon(self._admit)
        self._inside.add(response)

    async def after_the_others(self, response: Response) -> None:
        """Lets the pages that have entered before this one bring their items to the pipelines."""
        if not self.has_only(response):
            self.close()
            try:
                for _ in range(_TURNS_TO_PIPELINES):
                    await asyncio.sleep(0)
            finally:
                self.open()

    async def until_the_end(self, output: AsyncIterator[Any], page: Response) -> AsyncIterator[Any]:
        try:
            async for each in output:
                yield each
        finally:
            self._inside.discard(page)

    def has_only(self, response: Response) -> bool:
        return len(self._inside) == (response in self._inside)

    def close(self) -> None:
        self.is_closed = True

    def open(self) -> None:
        self.is_closed = False
        self._admit()

    def _admit(self) -> None:
        if self._waiting and not self.is_closed:
            self._waiting[0].set()
