"""Runs work in the thread pool, within the budget."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.misc import arg_to_iter

from scrapy_offparse._callbacks.stages import Callback
from scrapy_offparse._guards.output.journal import Journal, drain
from scrapy_offparse._recording import Recording, without_loop
from scrapy_offparse._trees.budget import Budget
from scrapy_offparse._trees.prebuilding import Prebuilding
from scrapy_offparse._trees.threads import NoThreads, Threads
from scrapy_offparse.errors import OffparseError

_T = TypeVar("_T")
_BATCH, _BATCH_BYTES = 1000, 16 << 20


class InThread:
    def __init__(self, threads: Threads, budget: Budget, prebuilding: Prebuilding) -> None:
        self._threads = threads
        self._budget = budget
        self._prebuilding = prebuilding
        self.put_off: WeakSet[Response] = WeakSet()
        """Responses that got no tree, since their callback was likely to leave."""

    @property
    def is_possible(self) -> bool:
        return self._threads.work

    async def call(self, size: int, function: Callable[..., _T], *args: Any) -> _T:
        """On the reactor after all, if no thread can be had."""
        async with self._budget.room_for(size):
            with suppress(NoThreads):
                return await self._threads.run(function, *args)
            return function(*args)

    async def build_tree(self, key: Hashable, request: Request | None, response: Response) -> None:
        if self._threads.work and (build := self._prebuilding.builder(key, request, response)):
            size = len(response.body)
            async with self._budget.room_for(size):
                with suppress(NoThreads):
                    self._prebuilding.count(await self._threads.run(build), size)

    async def run(
        self, callback: Callback, call: Callable[[], Any], response: Response, late_depth: bool
    ) -> Iterable[Any] | AsyncIterator[Any]:
        size = len(response.body)
        build = self._prebuilding.builder(callback.key, response.request, response)

        def start() -> tuple[float | None, Iterator[Any], Recording]:
            built = build() if build else None
            result = call()
            if isinstance(result, AsyncIterator):
                result = without_loop(result, partial(_cannot_wait, callback))
            results = iter(arg_to_iter(result))
            if not late_depth or "depth" in response.meta:
                return built, results, _batch(results)
            response.meta["depth"] = 0
            recording = _batch(results)
            if response.meta.get("depth") == 0:
                del response.meta["depth"]  # DepthMiddleware counts the page as it sets this
            return built, results, recording

        built, results, recording = await self.call(size, start)
        if build:
            self._prebuilding.count(built, size)
        return recording.play() if recording.finished else self._batches(recording, results)

    async def _batches(self, recording: Recording, rest: Iterator[Any]) -> AsyncIterator[Any]:
        while True:
            for output in recording.play():
                yield output
            if recording.finished:
                return
            recording = await self.call(0, _batch, rest)


def _batch(results: Iterator[Any]) -> Recording:
    recording = Recording()
    drain(results, recording, Journal(shared_memory=True), _BATCH, _BATCH_BYTES)
    return recording


def _cannot_wait(callback: Callback) -> None:
    raise OffparseError(f"{callback.name} awaits the event loop. Remove @in_worker from it.")
