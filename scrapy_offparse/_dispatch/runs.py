"""Runs a callback where it was placed: on the reactor, in a thread or in a worker process.

A run returns what the callback itself would, for Scrapy to iterate over.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from scrapy import Spider
from scrapy.http import Response
from scrapy.spiders import SitemapSpider
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import arg_to_iter
from scrapy.utils.spider import iterate_spider_output

from scrapy_offparse._config import PROCESS, THREAD
from scrapy_offparse._dispatch.callbacks import Callback
from scrapy_offparse._dispatch.costs import REQUEST_SECONDS
from scrapy_offparse._dispatch.delivery import Delivery
from scrapy_offparse._dispatch.offloader import Offloader
from scrapy_offparse._dispatch.placement import REACTOR, Decision
from scrapy_offparse._dispatch.rules import Rules
from scrapy_offparse._dispatch.timing import Stopwatch
from scrapy_offparse._dispatch.trips import Played, Trips
from scrapy_offparse._dispatch.turns import Turns
from scrapy_offparse._machine import usable_cpus
from scrapy_offparse._marks import is_async
from scrapy_offparse._output.journal import Journal, drain
from scrapy_offparse._output.recording import Recording, without_loop
from scrapy_offparse._threads import trees
from scrapy_offparse.errors import OffparseError

Output = Iterable[Any] | AsyncIterator[Any]

_BATCH, _BATCH_BYTES = 1000, 16 << 20


class Runs:
    def __init__(self, offloader: Offloader, spider: Spider, delivery: Delivery) -> None:
        self._offloader = offloader
        self._ledger = offloader.ledger
        self._placement = offloader.placement
        self._spider: Any = spider
        self._delivery = delivery
        self._rules = Rules(offloader, spider, delivery)
        self._turns = Turns()
        self._has_one_cpu = usable_cpus() == 1
        self.trips = Trips(offloader, spider, delivery)

    def can_help(self, callback: Callback, decision: Decision, response: Response) -> bool:
        """Whether there is anything to gain for a callback that stays on the reactor."""
        has_links = self._extracts_links(callback, decision, response)
        return has_links or self._thins_sitemap(callback, decision)

    def _thins_sitemap(self, callback: Callback, decision: Decision) -> bool:
        if not callback.lists_sitemap or decision.is_hands_off:
            return False
        # Older Scrapy runs the filter between the requests, and thinning reads ahead.
        hook = getattr(self._spider.sitemap_filter, "__func__", None)
        return hook is SitemapSpider.sitemap_filter and self._delivery.can_thin()

    def _extracts_links(self, callback: Callback, decision: Decision, response: Response) -> bool:
        return callback.crawls and not decision.is_hands_off and self._rules.are_ours(response)

    def on_reactor(
        self,
        callback: Callback,
        decision: Decision,
        response: Response,
        afterwards: Callable[[], None] | None = None,
    ) -> Any:
        """Makes the call at once, and returns what the callback does."""
        self._placement.ran_on_reactor(callback, decision)
        call = partial(self._whole, callback, response)
        if self._extracts_links(callback, decision, response):
            call = partial(self._with_our_links, callback, response)
        elif self._thins_sitemap(callback, decision):
            call = partial(self._thinned, callback, response)
        if not decision.is_measured and not afterwards:
            return call()
        return Stopwatch(partial(self._measured, callback, decision, response, afterwards)).call(
            call
        )

    def _measured(
        self,
        callback: Callback,
        decision: Decision,
        response: Response,
        afterwards: Callable[[], None] | None,
        watch: Stopwatch,
    ) -> None:
        if afterwards:
            afterwards()
        history = self._placement.histories[callback.key]
        history.waits |= watch.waited and not callback.crawls and is_async(callback.target)
        seconds = watch.seconds + trees.seconds_saved(response)
        is_siftable = watch.requests > 8 and not (callback.crawls or callback.lists_sitemap)
        avoidable = watch.requests * REQUEST_SECONDS * (is_siftable and self._delivery.is_unseen())
        if decision.kind in ("needs_reactor", "conflict", "async"):
            self._ledger.losses[f"{callback.name} {decision.reason}"] += watch.seconds + avoidable
        # On one CPU moving work gains nothing, and only work that is avoided counts.
        counted = -seconds if self._has_one_cpu else 0
        history.costs.note(len(response.body), seconds, watch.outputs, avoidable + counted)
        self._placement.start_workers_if_due(callback, decision, len(response.body))

    async def run(
        self,
        callback: Callback,
        decision: Decision,
        response: Response,
        late_depth: bool,
        *,
        is_task: bool,
    ) -> Output:
        """``is_task`` says that Scrapy runs this as a task, and iterates over what that returns."""
        if not self._offloader.config.in_order:
            return await self._run(callback, decision, response, late_depth, is_task)
        # Older Scrapy waits 0.1 s before a callback, by when more responses may have passed.
        async with self._turns.take():
            return await self._run(callback, decision, response, late_depth, False)

    async def _run(
        self,
        callback: Callback,
        decision: Decision,
        response: Response,
        late_depth: bool,
        is_task: bool,
    ) -> Output:
        afterwards = None
        if decision.where == PROCESS:
            outcome = await self.trips.run(callback, response, late_depth)
            if isinstance(outcome, Played):
                if is_task and outcome.length is not None:
                    self._delivery.spare_idle_tasks(outcome.length)
                return outcome.outputs
            decision, afterwards = outcome
            if decision.where == REACTOR:
                await self._offloader.build_tree(callback.key, response.request, response)
        if decision.where == REACTOR:
            result = self.on_reactor(callback, decision, response, afterwards)
            output: Output = await ensure_awaitable(iterate_spider_output(result))
            return output
        if not self._extracts_links(callback, decision, response):
            return await self._in_thread(
                callback, partial(self._whole, callback, response), response, late_depth
            )
        start = partial(self._without_links, callback, response)
        return self._then_links(
            await self._in_thread(callback, start, response, late_depth), response
        )

    @staticmethod
    def _whole(callback: Callback, response: Response) -> Any:
        return callback.entry(response, **response.cb_kwargs)

    def _thinned(self, callback: Callback, response: Response) -> AsyncIterator[Any]:
        return self._delivery.thinned(arg_to_iter(self._whole(callback, response)), response)

    def _without_links(self, callback: Callback, response: Response) -> Any:
        kwargs = {**(callback.rule.cb_kwargs if callback.rule else {}), **response.cb_kwargs}
        return self._spider.parse_with_rules(response, callback.target, kwargs, follow=False)

    def _with_our_links(self, callback: Callback, response: Response) -> AsyncIterator[Any]:
        return self._then_links(self._without_links(callback, response), response)

    async def _then_links(self, output: Output, response: Response) -> AsyncIterator[Any]:
        async for result in as_async_generator(output):
            yield result
        async for request in as_async_generator(await self._rules.follow(response)):
            yield request

    async def _in_thread(
        self, callback: Callback, call: Callable[[], Any], response: Response, late_depth: bool
    ) -> Output:
        offloader, size = self._offloader, len(response.body)
        self._ledger.ran(callback.name, THREAD)
        build = offloader.prebuilding.builder(callback.key, response.request, response)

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

        built, results, recording = await offloader.in_thread(size, start)
        if build:
            offloader.prebuilding.count(built, size)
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
