"""Takes a response's output to the scheduler and the pipelines, without tasks that only wait.

Scrapy starts CONCURRENT_ITEMS tasks for every response, and one more for each receiver of each
item. Here one task stands for many, and takes their steps in the same order and the same turns.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from contextvars import copy_context
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_offparse._compat import output
from scrapy_offparse._dispatch.hooks.item_signals import ItemSignals, Sending, may_wait

Handling = Coroutine[Any, Any, None]
_ENDED = object()


class ItemTasks:
    def __init__(self, crawler: Crawler, pipelines: list[Any]) -> None:
        self._crawler = crawler
        self.signals = ItemSignals(crawler)
        self.has_waited = any(map(may_wait, pipelines))
        """Items that wait need a task each from the very start, so Scrapy's own are used then."""
        self._stock = output.replace_handler(crawler, self._handle, self.signals)

    async def _handle(self, result: Any, request: Request, response: Any) -> None:
        count = output.item_tasks(self._crawler)
        is_plain = isinstance(response, Response) and count > 0 and output.ROUTE.is_stock()
        if self.has_waited or not is_plain or self.signals.may_wait():
            return await self._stock(result, request, response)
        outputs, handle = output.steps(self._crawler, result, request, response)
        await _Flow(self, handle, count).run(outputs)


class _Started:
    """The handling of one output, in a context of its own as if it had a task."""

    __slots__ = ("_context", "_handling", "_signals", "stop")

    def __init__(self, handling: Handling, signals: ItemSignals) -> None:
        self._handling, self._signals, self._context = handling, signals, copy_context()
        signals.are_put_off = True
        self.stop: Any = self._step(handling.send, None)
        """What it has got to: its end, a signal, or something to wait for."""
        signals.are_put_off = False

    def _step(self, method: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return self._context.run(method, argument)
        except StopIteration:
            pass
        except Exception as error:
            asyncio.ensure_future(_raise(error))  # noqa: RUF006 - asyncio is to report it
        return _ENDED

    def send_signal(self) -> None:
        self._context.run(self.stop.send)
        self.stop = self._step(self._handling.send, None)

    def __await__(self) -> Generator[Any, None, None]:
        while self.stop is not _ENDED:
            try:
                yield self.stop
            except BaseException as error:
                self.stop = self._step(self._handling.throw, error)
            else:
                self.stop = self._step(self._handling.send, None)


async def _raise(error: Exception) -> None:
    raise error


class _Flow:
    """Of one response. A "taker" is one of the tasks that Scrapy would start."""

    def __init__(self, owner: ItemTasks, handle: Callable[[Any], Handling], count: int) -> None:
        self._owner = owner
        self._handle = handle
        self._count = count
        self._loop = asyncio.get_running_loop()
        self._queue: deque[Any] = deque()
        self._room: asyncio.Future[None] | None = None
        self._is_filled = False
        self._idle, self._woken = 0, count
        self._tasks: set[asyncio.Task[Any] | None] = set()
        self._ended: asyncio.Future[None] = self._loop.create_future()

    async def run(self, outputs: AsyncIterator[Any]) -> None:
        self._spawn(self._fill, outputs)
        self._spawn(self._wake)
        await self._ended

    def _spawn(self, function: Callable[..., Handling], *args: Any) -> None:
        self._tasks.add(self._loop.create_task(self._counted(function, args)))

    async def _counted(self, function: Callable[..., Handling], args: tuple[Any, ...]) -> None:
        try:
            await function(*args)
        finally:
            self._tasks.discard(asyncio.current_task(self._loop))
            if not self._tasks and not self._ended.done():
                self._ended.set_result(None)

    async def _fill(self, outputs: AsyncIterator[Any]) -> None:
        queue, most = self._queue, 2 * self._count
        async for each in outputs:
            if len(queue) >= most:
                self._room = self._loop.create_future()
                await self._room
            queue.append(each)
            if self._idle:
                self._idle, self._woken = self._idle - 1, self._woken + 1
                if self._woken == 1:
                    self._spawn(self._wake)
        self._is_filled = True

    async def _wake(self) -> None:
        takers, self._woken = self._woken, 0
        await self._take(takers)

    async def _take(self, takers: int) -> None:
        """Each taker goes on until it has an item, and takes that as far as its signal."""
        queue, signals, batch = self._queue, self._owner.signals, list[_Started]()
        while len(batch) < takers and queue:
            if self._room:
                self._room.set_result(None)
                self._room = None
            started = _Started(self._handle(queue.popleft()), signals)
            if type(started.stop) is Sending:
                batch.append(started)
            elif started.stop is not _ENDED:
                # It may have taken hold of this task, for a timeout.
                self._spawn(self._signal, batch)
                for _ in range(takers - len(batch) - 1):
                    self._spawn(self._take, 1)
                return await self._wait_for(started)
        self._idle += takers - len(batch)
        if batch:
            await asyncio.sleep(0)
            await self._signal(batch)

    async def _signal(self, batch: list[_Started]) -> None:
        takers = len(batch)
        while batch:
            started = batch.pop(0)
            started.send_signal()
            if started.stop is not _ENDED:
                takers -= 1
                self._spawn(self._wait_for, started)
        if takers and (self._queue or not self._is_filled):
            await asyncio.sleep(0)  # gather() takes two turns to wake its caller
            self._spawn(self._take, takers)

    async def _wait_for(self, started: _Started) -> None:
        self._owner.has_waited = True
        await started
        self._spawn(self._take, 1)
