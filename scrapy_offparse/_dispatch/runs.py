"""Runs a callback where it was placed: on the reactor, in a thread or in a worker process.

A run returns what the callback itself would, for Scrapy to iterate over.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from scrapy import Spider
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import ensure_awaitable, maybe_deferred_to_future
from scrapy.utils.misc import arg_to_iter
from scrapy.utils.spider import iterate_spider_output
from twisted.internet.defer import DeferredLock

from scrapy_offparse._dispatch import rules as _links
from scrapy_offparse._dispatch.callbacks import Callback
from scrapy_offparse._dispatch.offloader import Offloader
from scrapy_offparse._dispatch.placement import PROCESS, REACTOR, THREAD, Verdict
from scrapy_offparse._dispatch.trips import Output, Trips
from scrapy_offparse._output.recording import Journal, Recording, drain, without_loop
from scrapy_offparse.errors import OffparseError

_BATCH, _BATCH_BYTES = 1000, 16 << 20


class Runs:
    def __init__(self, offloader: Offloader, spider: Spider, *, fingerprint: bool) -> None:
        self._offloader = offloader
        self._ledger = offloader.ledger
        self._spider: Any = spider
        self._turn = DeferredLock()
        self.trips = Trips(offloader, spider, fingerprint=fingerprint)

    def moves_links(self, callback: Callback, verdict: Verdict, response: Response) -> bool:
        if not callback.crawls or verdict.kind in ("opted_out", "debugging"):
            return False
        return _links.are_movable(self._offloader, self._spider, response)

    async def run(
        self, callback: Callback, verdict: Verdict, response: Response, late_depth: bool
    ) -> Output:
        if not self._offloader.config.in_order:
            return await self._run(callback, verdict, response, late_depth)
        # Older Scrapy waits 0.1 s before a callback, by when more responses may have passed.
        await maybe_deferred_to_future(self._turn.acquire())
        try:
            return await self._run(callback, verdict, response, late_depth)
        finally:
            call_later(0, self._turn.release)

    async def _run(
        self, callback: Callback, verdict: Verdict, response: Response, late_depth: bool
    ) -> Output:
        if verdict.where == PROCESS:
            outcome = await self.trips.run(callback, response, late_depth)
            if not isinstance(outcome, Verdict):
                return outcome
            verdict = outcome
            if verdict.where == REACTOR:
                await self._offloader.build_tree(callback.key, response.request, response)
        moves_links = self.moves_links(callback, verdict, response)
        call = self._without_links if moves_links else self._whole
        if verdict.where == THREAD:
            start = partial(call, callback, response)
            output = await self._in_thread(callback, start, response, late_depth)
        else:
            self._ledger.kept(callback.name, verdict.kind, verdict.reason)
            output = await ensure_awaitable(iterate_spider_output(call(callback, response)))
        return self._then_links(output, response) if moves_links else output

    @staticmethod
    def _whole(callback: Callback, response: Response) -> Any:
        return callback.entry(response, **response.cb_kwargs)

    def _without_links(self, callback: Callback, response: Response) -> Any:
        kwargs = {**(callback.rule.cb_kwargs if callback.rule else {}), **response.cb_kwargs}
        return self._spider.parse_with_rules(response, callback.target, kwargs, follow=False)

    async def _then_links(self, output: Output, response: Response) -> AsyncIterator[Any]:
        async for result in as_async_generator(output):
            yield result
        for request in await _links.follow(self._offloader, self._spider, response):
            yield request

    async def _in_thread(
        self, callback: Callback, call: Callable[[], Any], response: Response, late_depth: bool
    ) -> Output:
        offloader, size = self._offloader, len(response.body)
        self._ledger.ran(callback.name, THREAD)
        build = offloader.tree_builder(callback.key, response.request, response)

        def start() -> tuple[bool, Iterator[Any], Recording]:
            built = bool(build and build())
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

        built, results, recording = await offloader.in_thread(size, start)
        if build:
            offloader.count_tree(built)
        return recording.play() if recording.finished else self._batches(recording, results)

    async def _batches(self, recording: Recording, rest: Iterator[Any]) -> AsyncIterator[Any]:
        while True:
            for output in recording.play():
                yield output
            if recording.finished:
                return
            recording = await self._offloader.in_thread(0, _batch, rest)


def _batch(results: Iterator[Any]) -> Recording:
    recording = Recording()
    drain(results, recording, Journal(shared_memory=True), _BATCH, _BATCH_BYTES)
    return recording


def _cannot_wait(callback: Callback) -> None:
    raise OffparseError(f"{callback.name} awaits the event loop. Remove @in_worker from it.")
