"""Makes the parts for one crawl, hands each what it needs, and ends them."""

from __future__ import annotations

import logging
from functools import partial
from importlib import import_module
from typing import Any

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.utils.asyncio import is_asyncio_available

from scrapy_offparse import _machine, _setup, _summary
from scrapy_offparse._callbacks.functions import Functions
from scrapy_offparse._callbacks.handoff import HandOff
from scrapy_offparse._callbacks.in_thread import InThread
from scrapy_offparse._callbacks.on_reactor import OnReactor
from scrapy_offparse._callbacks.pipelines import Pipelines
from scrapy_offparse._callbacks.runner import PlanRunner
from scrapy_offparse._compat import (
    decompression,
    engine,
    http,
    output,
    parts,
    requests,
    runtime,
    scheduling,
    scraper,
    spiders,
    sqlite,
)
from scrapy_offparse._compat.scraper import Chain
from scrapy_offparse._config import THREAD, Config, is_enabled
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.output.objections import Objections
from scrapy_offparse._guards.output.observers import Observers
from scrapy_offparse._links import extraction, quick
from scrapy_offparse._links.delivery import Delivery
from scrapy_offparse._links.rules import Rules
from scrapy_offparse._savings import collector
from scrapy_offparse._savings.item_tasks import ItemTasks
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.budget import Budget
from scrapy_offparse._trees.downloads import DownloadHooks
from scrapy_offparse._trees.prebuilding import Prebuilding
from scrapy_offparse._trees.threads import Threads, ThreadSafeStats
from scrapy_offparse._workers.blame import Failures
from scrapy_offparse._workers.checks.checker import Checker
from scrapy_offparse._workers.client import Client
from scrapy_offparse._workers.costs import Load
from scrapy_offparse._workers.pacing import Pacing
from scrapy_offparse._workers.policy import Placement
from scrapy_offparse._workers.pool import forking
from scrapy_offparse._workers.pools import Workers
from scrapy_offparse._workers.project import Project
from scrapy_offparse._workers.trips import InWorker

_WORKER = "scrapy_offparse._workers.inside.main"


class Assembly:
    def __init__(self, crawler: Crawler) -> None:
        if not is_enabled(crawler.settings):
            raise NotConfigured
        config = self._config = Config.from_settings(crawler.settings)
        if not parts.passes("scrapy-offparse", http.self_test, spiders.self_test):
            raise NotConfigured
        self._crawler, self._stats = crawler, crawler.stats
        reporter = self.reporter = Reporter(crawler)
        self._wants_callbacks = _setup.takes_callbacks(crawler, config, reporter)
        _setup.warn_of_unknown_settings(crawler.settings, reporter)
        load = self._load = Load()
        budget, has_mixin = Budget(config, reporter), _setup.has_mixin(crawler)
        self._threads = Threads(config.threads, reporter)
        self._prebuilding = Prebuilding(config, reporter, load)
        in_thread = self._in_thread = InThread(self._threads, budget, self._prebuilding)
        workers = self._workers = Workers(config, reporter, budget, in_thread)
        placement = self._placement = Placement(
            config, workers, load, has_threads=has_mixin and config.pool == THREAD
        )
        self.downloads = DownloadHooks(
            crawler, config, placement, load, budget, in_thread, reporter
        )
        self.functions = Functions(config, workers, in_thread, reporter)
        self._pipelines: Pipelines | None = None
        self._has_started = self._is_closed = False
        if has_mixin:
            guarded: Any = ThreadSafeStats(self._stats, self._threads.loop)
            crawler.stats = guarded
        crawler.signals.connect(self._open, signals.spider_opened)
        crawler.signals.connect(self._sum_up, signals.spider_closed)
        crawler.signals.connect(self._note_start, signals.engine_started)
        crawler.signals.connect(self._close, signals.engine_stopped)

    async def _open(self, spider: Spider) -> None:
        config, crawler = self._config, self._crawler
        knows_order = not is_asyncio_available() or await output.reads_ahead_as_known()
        needed = engine.hooks_self_test, scraper.chain_self_test, scheduling.receivers_self_test
        tests = [partial(test, crawler) for test in needed]
        project = None
        if self._wants_callbacks and parts.passes(
            "Moving callbacks", parts.scrapy_is_tested, *tests
        ):
            self._claim_packages(spider)
            can_skip = partial(scraper.processor_self_test, crawler)
            has_pipelines = parts.passes("Moving pipelines", lambda: knows_order, can_skip)
            with self.reporter.own_work():
                project = Project(crawler, has_pipelines=has_pipelines)
        if parts.passes("Quick decompression", partial(decompression.self_test, crawler)):
            decompression.speed_up(crawler)
        parts.passes(
            "Sparing tasks", parts.scrapy_is_tested, lambda: knows_order, self._spare_tasks
        )
        if not _machine.has_addresses_for(2 * config.threads):
            self._threads.give_up("the address space is capped too tightly")
        elif project and config.pool != THREAD and not config.is_debugging:
            self._enable_workers(project)
        collector.freeze(self)
        _summary.say_what_is_on(self.reporter, config, has_workers=self._workers.are_possible)
        if project:
            self._take_callbacks(spider, project, knows_order=knows_order)

    def _spare_tasks(self) -> bool:
        """False if this Scrapy is not as we know it."""
        crawler = self._crawler
        if is_asyncio_available() and output.is_replaceable(crawler):
            if not output.self_test(crawler):
                return False
            ItemTasks(crawler, scraper.item_hooks(crawler))
        return True

    def _claim_packages(self, spider: Spider) -> None:
        modules = self._crawler.settings.getlist("SPIDER_MODULES")
        origins.claim_packages([type(spider).__module__, *modules])

    def _enable_workers(self, project: Project) -> None:
        in_bulk = parts.passes("Making requests in bulk", requests.self_test, quick.self_test)
        self._workers.is_quick = in_bulk
        extraction.scrapy_is_known()  # so that it warns here, once, and not in each worker
        if parts.passes("The process pool", runtime.self_test):
            self._workers.enable(partial(self._make_client, project))

    def _make_client(self, project: Project, is_marked: bool) -> Client:
        if name := forking.replaced_primitive():
            raise OSError(f"{name} is replaced by one for green threads")
        # A crawl that never needs a worker doesn't pay for this import.
        forks = forking.is_possible() and (not is_marked or sqlite.can_part())
        main = import_module(_WORKER).forked if forks else None
        return Client(
            self._crawler,
            project.owners,
            self._config,
            self.reporter,
            self._threads.loop,
            [self._stats],
            is_marked=is_marked,
            makes_rows=self._workers.is_quick,
            forked_main=main,
        )

    def _take_callbacks(self, spider: Spider, project: Project, *, knows_order: bool) -> None:
        config, crawler, reporter = self._config, self._crawler, self.reporter
        placement, workers, in_thread = self._placement, self._workers, self._in_thread
        observers, has_workers = Observers(crawler), workers.are_possible
        placement.project = project
        delivery = Delivery(
            crawler, reporter, observers, sifts=has_workers, makes_rows=workers.is_quick
        )
        stages = project.pipelines
        is_needed = has_workers or any(stage.is_marked for stage in stages)
        pipelines = Pipelines(
            crawler, stages if is_needed else (), self.functions, is_timed=has_workers
        )
        self._pipelines = pipelines
        rules = Rules(
            spider, config, self._load, workers, in_thread, self.functions, delivery, reporter
        )
        on_reactor = OnReactor(placement, workers, rules, delivery, reporter)
        checker = Checker(
            config, self._stats, workers, pipelines, reporter, has_hooks=observers.has_hooks
        )
        crawler.signals.connect(checker.finish, signals.spider_closed)
        in_worker = InWorker(
            workers,
            placement,
            Objections(crawler, project.owners, observers, knows_order=knows_order),
            checker,
            Failures(placement, workers, reporter),
            delivery,
            Pacing(crawler, has_workers=has_workers),
            reporter,
        )

        def make_runner(chain: Chain) -> PlanRunner:
            return PlanRunner(
                chain,
                on_reactor,
                in_thread,
                in_worker,
                rules,
                pipelines,
                reporter,
                in_order=config.in_order,
                needs_sync_output=scraper.takes_sync_output(crawler),
            )

        HandOff(spider, placement, make_runner, on_reactor, in_thread.put_off)
        self.downloads.is_handing_over = True

    def _note_start(self) -> None:
        self._has_started = True

    def _sum_up(self) -> None:
        if self._pipelines:
            self._pipelines.note_losses(self.reporter)
        self.reporter.say(logging.INFO, "%s", _summary.closing_line(self.reporter))
        # Otherwise the pools stay for the engine's stop, since closed() may still offload.
        if not self._has_started:
            self._close()

    def _close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._workers.stop()
            self._threads.stop()
            self._prebuilding.close()
            collector.unfreeze(self)
