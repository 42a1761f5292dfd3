"""Makes the parts for one crawl, and ends them. It imports only those that the crawl can use."""

from __future__ import annotations

import logging
from functools import partial
from typing import TYPE_CHECKING

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.spiders import CrawlSpider, SitemapSpider
from scrapy.utils.asyncio import is_asyncio_available

from scrapy_offparse import _machine, _setup, _stages
from scrapy_offparse._callbacks.functions import Functions
from scrapy_offparse._callbacks.pipelines import Pipelines
from scrapy_offparse._callbacks.thread_stats import thread_safe
from scrapy_offparse._compat import (
    decompression,
    engine,
    http,
    output,
    parts,
    requests,
    scheduling,
    scraper,
    spiders,
)
from scrapy_offparse._config import PROCESS, THREAD, Config, is_enabled
from scrapy_offparse._savings import collector
from scrapy_offparse._savings.item_tasks import ItemTasks
from scrapy_offparse._savings.standstills import Standstills
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.downloads import DownloadHooks
from scrapy_offparse._trees.prebuilding import Trees

if TYPE_CHECKING:
    from scrapy_offparse._workers.dispatcher import Dispatcher


class Assembly:
    def __init__(self, crawler: Crawler) -> None:
        if not is_enabled(crawler.settings):
            raise NotConfigured
        config = self._config = Config.from_settings(crawler.settings)
        if not parts.passes("scrapy-offparse", http.self_test, spiders.self_test):
            raise NotConfigured
        http.parses_bytes()  # its trial makes a selector, which no thread may
        self._crawler = crawler
        reporter = self.reporter = Reporter(crawler)
        self._moves_callbacks = _setup.takes_callbacks(crawler, config, reporter)
        _setup.warn_of_unknown_settings(crawler.settings, reporter)
        trees = self._trees = Trees(config, reporter, _machine.Load())
        self.downloads = DownloadHooks(crawler, config, trees, reporter)
        self.functions = Functions(config, trees, reporter)
        self._pipelines: Pipelines | None = None
        self._workers: Dispatcher | None = None
        self._has_started = self._is_closed = False
        if _setup.has_mixin(crawler):
            crawler.stats = thread_safe(crawler.stats, trees.threads.loop)
        crawler.signals.connect(self._open, signals.spider_opened)
        crawler.signals.connect(self._sum_up, signals.spider_closed)
        crawler.signals.connect(self._note_start, signals.engine_started)
        crawler.signals.connect(self._close, signals.engine_stopped)

    async def _open(self, spider: Spider) -> None:
        config, crawler = self._config, self._crawler
        collector.freeze(self)  # first, or our own imports could bring on a full collection
        intake = await output.intake(crawler) if is_asyncio_available() else None
        knows_order = bool(intake) or not is_asyncio_available()
        if parts.passes("Quick decompression", partial(decompression.self_test, crawler)):
            decompression.speed_up(crawler)
        parts.passes(
            "Sparing tasks", parts.scrapy_is_tested, lambda: knows_order, self._spare_tasks
        )
        self.downloads.open()
        pacing_test = partial(engine.pacing_self_test, crawler)
        paces = parts.scrapy_is_tested() and parts.passes("Pacing", pacing_test)
        if paces and engine.LIMITS_LIVE_RESPONSES:
            Standstills(crawler)  # its timer keeps it
        if not _machine.has_addresses_for(2 * config.threads):
            self._trees.threads.give_up("the address space is capped too tightly")
        needed = engine.hooks_self_test, scraper.chain_self_test, scheduling.receivers_self_test
        tests = [partial(requests.ids_self_test), *(partial(test, crawler) for test in needed)]
        is_wanted = self._moves_callbacks or isinstance(spider, CrawlSpider | SitemapSpider)
        if is_wanted and parts.passes("Moving callbacks", parts.scrapy_is_tested, *tests):
            self._take_callbacks(spider, intake, paces=paces)
        self.reporter.say(logging.INFO, "%s", self._what_is_on())

    def _spare_tasks(self) -> bool:
        """False if this Scrapy is not as we know it."""
        crawler = self._crawler
        has_idle_tasks = is_asyncio_available() and not output.starts_tasks_on_demand()
        if has_idle_tasks and output.is_replaceable(crawler):
            if not output.self_test(crawler):
                return False
            ItemTasks(crawler, scraper.item_hooks(crawler))
        return True

    def _take_callbacks(self, spider: Spider, intake: output.Intake | None, *, paces: bool) -> None:
        from scrapy_offparse._callbacks.pages import Pages
        from scrapy_offparse._links.rules import Rules

        config, crawler, reporter, trees = self._config, self._crawler, self.reporter, self._trees
        rules = Rules(spider, reporter)
        knows_order = bool(intake) or not is_asyncio_available()
        tests = (lambda: knows_order), partial(scraper.processor_self_test, crawler)
        can_skip = self._moves_callbacks and parts.passes("Moving pipelines", *tests)
        stages = _stages.pipelines_of(crawler) if can_skip else ()
        has_workers = (
            self._moves_callbacks
            and config.pool != THREAD
            and trees.threads.work
            and not config.is_debugging
        )
        if not has_workers and not any(stage.is_marked for stage in stages):
            stages = ()
        pipelines = Pipelines(crawler, stages, self.functions, is_timed=has_workers)
        self._pipelines = pipelines
        if has_workers:
            from scrapy_offparse._workers.dispatcher import Dispatcher

            self._workers = Dispatcher(
                config, trees, pipelines, rules.delivery, reporter, intake, paces=paces
            )
            self.functions.in_worker = self._workers.call
        pages = Pages(spider, config, trees, rules, self._workers, reporter)
        self.downloads.is_likely_to_leave = pages.is_likely_to_leave

    def _what_is_on(self) -> str:
        config = self._config
        if not self._workers:
            what, least = f"Parsing in {config.threads} threads", config.min_tree_size
        elif config.pool == PROCESS:
            what = f"Running callbacks in {config.workers} worker processes"
            least = config.min_job_size
        else:
            what = f"up to {config.workers} worker processes"
            return f"Running callbacks where they cost least, in {what}."
        return f"{what}, for pages of {least} bytes or more."

    def _note_start(self) -> None:
        self._has_started = True

    def _sum_up(self) -> None:
        if self._pipelines:
            self._pipelines.note_losses(self.reporter)
        self.reporter.sum_up(self._workers.pools.cpu_seconds if self._workers else 0.0)
        # Otherwise the pools stay for the engine's stop, since closed() may still offload.
        if not self._has_started:
            self._close()

    def _close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            if self._workers:
                self._workers.pools.stop()
            self._trees.close()
            collector.unfreeze(self)
