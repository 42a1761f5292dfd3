"""One per crawler: owns the pools, and sends work to them within the budget."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_offparse import _machine
from scrapy_offparse._compat import parts, requests, runtime
from scrapy_offparse._config import AUTO, PROCESS, THREAD, Config
from scrapy_offparse._dispatch import collector, summary
from scrapy_offparse._dispatch.budget import Budget
from scrapy_offparse._dispatch.costs import Load
from scrapy_offparse._dispatch.placement import Placement
from scrapy_offparse._dispatch.prebuilding import Prebuilding
from scrapy_offparse._dispatch.workers import Workers
from scrapy_offparse._links import extraction, quick
from scrapy_offparse._state import origins
from scrapy_offparse._state.randomness import Unseeded
from scrapy_offparse._stats import Ledger
from scrapy_offparse._threads import trees
from scrapy_offparse._threads.pool import NoThreads, Threads, ThreadSafeStats

if TYPE_CHECKING:
    from scrapy_offparse._process.parent.client import Client, Outcome, Work

_T = TypeVar("_T")


class Offloader:
    def __init__(self, crawler: Crawler, config: Config, *, has_mixin: bool) -> None:
        self.config = config
        self.ledger = Ledger(crawler)
        self.load = Load()
        self.budget = Budget(config, self.ledger)
        self.workers = Workers(config, self.ledger)
        self.placement = Placement(crawler, config, self.ledger, self.workers, self.load)
        self.prebuilding = Prebuilding(config, self.ledger, self.load)
        self.threads = Threads(config.threads, self.ledger)
        self.takes_callbacks = False
        self.unseeded: Unseeded | None = None
        self._crawler = crawler
        self._stats = crawler.stats
        self._started = self._closed = False
        if has_mixin:
            guarded: Any = ThreadSafeStats(self._stats, self.threads.loop)
            crawler.stats = guarded
            self.placement.has_threads_for_callbacks = True
        crawler.signals.connect(self._sum_up, signals.spider_closed)
        crawler.signals.connect(self._note_start, signals.engine_started)
        crawler.signals.connect(self._close, signals.engine_stopped)

    def report(self) -> list[dict[str, Any]]:
        """Where each callback ran, and why."""
        return self.ledger.report()

    def open(self, spider: Spider, *, takes_callbacks: bool) -> None:
        config, self.takes_callbacks = self.config, takes_callbacks
        if not _machine.has_addresses_for(2 * config.threads):
            self.threads.give_up("the address space is capped too tightly")
        elif takes_callbacks and config.pool != THREAD and not self.placement.debugging:
            settings = spider.crawler.settings
            origins.claim_packages([type(spider).__module__, *settings.getlist("SPIDER_MODULES")])
            self.unseeded = Unseeded()
            self.workers.is_quick = parts.passes(
                "Making requests in bulk", requests.self_test, quick.self_test
            )
            extraction.scrapy_is_known()  # so that it warns here, once, and not in each worker
            if parts.passes("The process pool", runtime.self_test):
                self.workers.enable(partial(self._make_client, spider))
        collector.freeze(self)
        if not self.workers.are_possible:
            what, least = f"Parsing in {config.threads} threads", config.min_tree_size
        elif config.pool == PROCESS:
            what = f"Running callbacks in {config.workers} worker processes"
            least = config.min_job_size
        else:
            assert config.pool == AUTO
            message = "Running callbacks where they cost least, in up to %d worker processes."
            return self.ledger.say(logging.INFO, message, config.workers)
        self.ledger.say(logging.INFO, "%s, for pages of %d bytes or more.", what, least)

    def _make_client(self, spider: Spider) -> Client:
        # A crawl that never needs a worker doesn't pay for these imports.
        from scrapy_offparse._process.parent.client import Client

        loop, rows = self.threads.loop, self.workers.is_quick
        return Client(spider, self.config, self.ledger, loop, [self._stats], makes_rows=rows)

    def _note_start(self) -> None:
        self._started = True

    def _sum_up(self) -> None:
        self.ledger.say(logging.INFO, "%s", summary.closing_line(self.ledger))
        # Otherwise the pools stay for the engine's stop, since closed() may still offload.
        if not self._started:
            self._close()

    def _close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self.workers.stop()
        self.threads.stop()
        self.prebuilding.close()
        collector.unfreeze(self)

    async def in_thread(self, size: int, function: Callable[..., _T], *args: Any) -> _T:
        """On the reactor after all, if no thread can be had."""
        async with self.budget.room_for(size):
            try:
                if not self._closed:
                    return await self.threads.run(function, *args)
            except NoThreads:
                pass
            return function(*args)

    async def build_tree(self, key: Hashable, request: Request | None, response: Response) -> None:
        if self.threads.work and (build := self.prebuilding.builder(key, request, response)):
            size = len(response.body)
            async with self.budget.room_for(size):
                try:
                    if not self._closed:
                        self.prebuilding.count(await self.threads.run(build), size)
                except NoThreads:
                    pass

    async def in_process(self, client: Client, work: Work) -> Outcome:
        response: Any = work.response
        size = len(response.body) if response else 0
        if response and trees.was_used(response):
            work.tree_digest = await self.in_thread(size, trees.digest, response)
        async with self.budget.room_for(size):
            if self._closed:
                return None
            self.workers.grow_if_behind()
            outcome = await client.run(work)
            if not self._closed:  # after a burst, nothing new comes until the backlog is gone
                self.workers.grow_if_behind()
            return outcome
