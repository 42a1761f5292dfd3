"""Takes a response's output to the scheduler and the pipelines, without tasks that only wait.

Scrapy starts CONCURRENT_ITEMS tasks for every response, and one more for each receiver of each
item. Here one task stands for many, and takes their steps in the same order and the same turns.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_offparse._compat import loops, output
from scrapy_offparse._savings.item_signals import ItemSignals, Sending, may_wait
from scrapy_offparse._savings.stepping import ENDED, Stepped

Handling = Coroutine[Any, Any, None]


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
        if self.has_waited or not is_plain or not loops.is_known() or self.signals.may_wait():
            return await self._stock(result, request, response)
        outputs, handle = output.steps(self._crawler, result, request, response)
        await _Flow(self, handle, count).run(outputs)


async def _raise(error: BaseException) -> None:
    raise error


class _Flow:
    """Of one response. A "taker" is the context of one of the tasks that Scrapy would start."""

    def __init__(self, owner: ItemTasks, handle: Callable[[Any], Handling], count: int) -> None:
        self._owner = owner
        self._handle = handle
        self._count = count
        self._loop = asyncio.get_running_loop()
        self._queue: deque[Any] = deque()
        self._room: asyncio.Future[None] | None = None
        self._is_filled = False
        self._idle: deque[Context] = deque()
        self._woken = deque(copy_context() for _ in range(count))
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Future[None] = self._loop.create_future()

    async def run(self, outputs: AsyncIterator[Any]) -> None:
        self._spawn(self._fill, outputs)
        self._spawn(self._wake)
        await self._ended

    def _spawn(self, function: Callable[..., Handling], *args: Any) -> None:
        # Scrapy's takers would be older than a task factory that is set in mid-flow.
        task = asyncio.Task(function(*args), loop=self._loop)
        self._tasks.add(task)
        # No sooner than under Scrapy, or the next page could inherit a taker's context.
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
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
                self._woken.append(self._idle.popleft())
                if len(self._woken) == 1:
                    self._spawn(self._wake)
        self._is_filled = True

    async def _wake(self) -> None:
        takers, self._woken = self._woken, deque()
        await self._take(takers)

    async def _take(self, takers: deque[Context]) -> None:
        """Each taker goes on until it has an item, and takes that as far as its signal."""
        queue, batch = self._queue, deque[Stepped]()
        while takers and queue:
            if self._room:
                self._room.set_result(None)
                self._room = None
            handling = Stepped(self._handle(queue.popleft()), takers.popleft())
            self._owner.signals.are_put_off = True
            survives = self._advance(handling)
            self._owner.signals.are_put_off = False
            if not survives:
                continue
            if handling.stop is ENDED:
                takers.appendleft(handling.context)
            elif type(handling.stop) is Sending:
                batch.append(handling)
            else:
                # It may have taken hold of this task, for a timeout.
                self._spawn(self._signal, batch)
                for taker in takers:
                    self._spawn(self._take, deque([taker]))
                return await self._wait_for(handling)
        self._idle += takers
        if batch:
            await asyncio.sleep(0)
            await self._signal(batch)

    async def _signal(self, batch: deque[Stepped]) -> None:
        takers = deque[Context]()
        while batch:
            handling = batch.popleft()
            handling.context.run(handling.stop.send)
            if not self._advance(handling):
                continue
            if handling.stop is ENDED:
                takers.append(handling.context)
            else:
                self._spawn(self._wait_for, handling)
        if takers and (self._queue or not self._is_filled):
            await asyncio.sleep(0)  # gather() takes two turns to wake its caller
            self._spawn(self._take, takers)

    def _advance(self, handling: Stepped) -> bool:
        """False if an error has ended its taker. The other takers go on."""
        try:
            handling.advance()
        except (KeyboardInterrupt, SystemExit):  # asyncio lets these stop the loop
            raise
        except BaseException as error:
            asyncio.ensure_future(_raise(error))  # noqa: RUF006 - asyncio is to report it
            return False
        return True

    async def _wait_for(self, handling: Stepped) -> None:
        self._owner.has_waited = True
        await handling
        self._spawn(self._take, deque([handling.context]))
