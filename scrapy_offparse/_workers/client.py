"""The reactor's end of one pool of processes: what all its jobs share."""

from __future__ import annotations

import contextvars
import logging
from collections.abc import Hashable, Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

from scrapy_offparse._compat import sqlite
from scrapy_offparse._config import Config
from scrapy_offparse._guards.code.project_image import ProjectImage
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._stages import LaterStage, Stage, Step
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.threads import Loop
from scrapy_offparse._workers.account import Account
from scrapy_offparse._workers.inside import main
from scrapy_offparse._workers.pool import forking
from scrapy_offparse._workers.pool.arrivals import Arrivals
from scrapy_offparse._workers.pool.queueing import Pool
from scrapy_offparse._workers.pool.starting import Starter
from scrapy_offparse._workers.sending.comparison import LibraryComparison
from scrapy_offparse._workers.sending.crawl_end import CrawlEnd
from scrapy_offparse._workers.sending.snapshots import Snapshots
from scrapy_offparse._workers.wire import plain

_FAILED = (
    "Worker processes can't start (%s), so the crawl goes on with threads. "
    'Set OFFPARSE_POOL = "thread" to silence this.'
)
_RECYCLED = (
    "A worker passed OFFPARSE_WORKER_MAX_MEMORY_MB and is being replaced. "
    "The stat offparse/workers/recycled counts these."
)


class Client:
    def __init__(
        self,
        config: Config,
        owners: Mapping[str, Any],
        account: Account,
        reporter: Reporter,
        *,
        is_marked: bool,
        makes_rows: bool,
    ) -> None:
        if name := forking.replaced_primitive():
            raise OSError(f"{name} is replaced by one for green threads")
        self.config, self.account, self.reporter = config, account, reporter
        self.is_marked, self.has_failed = is_marked, False
        self.arrivals = Arrivals(Loop())
        self.side = CrawlEnd(reporter.crawler, owners, reporter.stats)
        forks = forking.is_possible() and (not is_marked or sqlite.can_part())
        if is_marked or not forks:
            # Such a worker's guards load it without asking, and both sides need the same libraries.
            import_module("itemadapter")
        self._blank = ProjectImage(self.side.classes, vars, forks=forks, is_marked=is_marked)
        self.libraries = LibraryComparison(owners.values(), forks=forks)

        def forked(loop: object, incoming: int, outgoing: int) -> None:
            main.forked(owners, loop, is_marked, incoming, outgoing)

        self.starter = Starter(
            self.arrivals.loop, reporter, account.spending, forked if forks else None
        )
        setup = self.side.setup(config, is_forked=forks, is_marked=is_marked, makes_rows=makes_rows)
        self.pool = Pool(
            config.timeout * config.timeout_costs_page,
            plain.dumps(setup),
            self,
            self.starter.start,
            is_held_up=lambda: self.starter.is_held_up,
        )
        self._caches: dict[Hashable, dict[tuple[Hashable, ...], Snapshots]] = {}

    def cache(
        self,
        stage: Stage,
        later: Sequence[LaterStage] = (),
        entries: Iterable[Any] = (),
    ) -> Snapshots:
        """The snapshots for jobs with these stages, made on first use.

        ``entries`` are more functions that such a job is sure to call.
        """
        caches = self._caches.setdefault(stage.key, {})
        if (shape := tuple(each.key for each in later)) not in caches:
            stages = (stage, *later)
            owners = [SPIDER, *filter(None, (getattr(each, "owner", "") for each in stages))]
            steps: tuple[Step, ...] = tuple(each.step for each in later)
            hooks = (function for step in steps for function in step.functions)
            called = [stage.target, stage.entry, *hooks, *entries]
            caches[shape] = Snapshots(self.side, self._blank, stage.name, owners, called, steps)
        return caches[shape]

    def withdraw(self, key: Hashable, later: Hashable) -> None:
        for shape, cache in self._caches.get(key, {}).items():
            if later is None or later in shape:
                self.pool.withdraw(cache.key)

    def renew(self, generation: int) -> None:
        """Forks that generation's workers anew. Fresh interpreters would come out no better."""
        if self.starter.forks:
            self.starter.context = contextvars.copy_context()
            self.pool.renew(generation)

    def renew_if_outdated(self, stage: bytes) -> None:
        """Before a job. Marked work can't be discarded afterwards."""
        if self.is_marked and self.libraries.has_changed_for(stage):
            self.renew(self.pool.generation)

    # These are called from the pool's threads.

    def worker_started(self) -> None:
        self.arrivals.loop.callFromThread(self.reporter.count, "workers/started")

    def worker_ended(self, why: str, how: str) -> None:
        call, reporter = self.arrivals.loop.callFromThread, self.reporter
        call(reporter.count, f"workers/{why}")
        if why == "crashed":
            message = "A worker process died (%s) and is being replaced."
            call(reporter.say, logging.WARNING, message, how)
        elif why == "recycled":
            call(reporter.say_once, why, logging.INFO, _RECYCLED)

    def pool_failed(self, cause: str) -> None:
        self.has_failed = True
        say = self.reporter.say_once
        self.arrivals.loop.callFromThread(say, "pool", logging.WARNING, _FAILED, cause)
