"""One per crawler: owns the pools, and sends work to them within the budget."""

from __future__ import annotations

import inspect
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse

from scrapy_offparse._compat import http as _scrapy
from scrapy_offparse._config import Config
from scrapy_offparse._dispatch import collector as _collector
from scrapy_offparse._dispatch.budget import Budget
from scrapy_offparse._dispatch.callbacks import describe
from scrapy_offparse._dispatch.placement import PROCESS, THREAD, Placement, opted_out
from scrapy_offparse._process.parent.client import Client, Trip, Work
from scrapy_offparse._process.parent.loan import Loan
from scrapy_offparse._process.wire.messages import Done, Refused
from scrapy_offparse._stats import Ledger
from scrapy_offparse._threads import trees as _trees
from scrapy_offparse._threads.pool import Threads, ThreadSafeStats
from scrapy_offparse.errors import TransferError

_T = TypeVar("_T")

_SPENT_TREES = 16


class Offloader:
    def __init__(self, crawler: Crawler, *, takes_callbacks: bool) -> None:
        self.config = Config.from_settings(crawler.settings)
        self.ledger = Ledger(crawler)
        self.budget = Budget(self.config, self.ledger)
        self.placement = Placement(self.config, self.ledger)
        self.takes_callbacks = takes_callbacks
        self.client: Client | None = None
        self._crawler = crawler
        self._stats = crawler.stats
        self._threads = Threads(self.config.threads, self.ledger)
        self._spent: deque[Any] = deque(maxlen=_SPENT_TREES)
        self._usage: dict[Hashable, _trees.Usage] = defaultdict(partial(_trees.Usage, self._spent))
        self._loans: dict[Hashable, Loan] = {}
        self._started = self._closed = False
        if takes_callbacks:
            guarded: Any = ThreadSafeStats(self._stats, self._threads.loop)
            crawler.stats = guarded
        crawler.signals.connect(self._open, signals.spider_opened)
        crawler.signals.connect(self._sum_up, signals.spider_closed)
        crawler.signals.connect(self._note_start, signals.engine_started)
        crawler.signals.connect(self._close, signals.engine_stopped)

    @property
    def pool(self) -> str:
        return PROCESS if self.client and not self.client.failed else THREAD

    def report(self) -> list[dict[str, Any]]:
        """Where each callback ran, and why."""
        return self.ledger.report()

    def _open(self, spider: Spider) -> None:
        config = self.config
        _collector.freeze(self)
        if config.pool == PROCESS and not self.takes_callbacks:
            self.ledger.say(
                logging.WARNING,
                'OFFPARSE_POOL is "process", but %s does not hand its callbacks over, so only its '
                "pages are parsed, in threads. Make it a subclass of OffloadSpider.",
                type(spider).__name__,
            )
        elif config.pool == PROCESS and not self.placement.debugging:
            self.client = Client(spider, config, self.ledger, self._threads.loop, [self._stats])
        if self.client:
            what = f"Running callbacks in {config.workers} worker processes"
            least = config.min_job_size
        else:
            what, least = f"Parsing in {config.threads} threads", config.min_tree_size
        self.ledger.say(logging.INFO, "%s, for pages of %d bytes or more.", what, least)

    def _note_start(self) -> None:
        self._started = True

    def _sum_up(self) -> None:
        message = "Moved %.2f s of CPU time off the reactor, in %d jobs."
        self.ledger.say(logging.INFO, message, self.ledger.worker_seconds, self.ledger.jobs)
        # Otherwise the pools stay for the engine's stop, since closed() may still offload.
        if not self._started:
            self._close()

    def _close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self.client:
            self.client.stop()
        self._threads.stop()
        self._spent.clear()
        _collector.unfreeze(self)

    async def in_thread(self, size: int, function: Callable[..., _T], *args: Any) -> _T:
        async with self.budget.room_for(size):
            if self._closed:
                return function(*args)
            return await self._threads.run(function, *args)

    def tree_builder(
        self, key: Hashable, request: Request | None, response: Response
    ) -> Callable[[], bool] | None:
        """A function, for a pool thread, that gives the response its tree. None if none is due."""
        usage = self._usage[key]
        if not _trees.is_markup(response):
            reason = "not_markup"
        elif _scrapy.cached_selector(response) is not None:
            return None
        elif len(response.body) < self.config.min_tree_size:
            reason = "small"
        elif request and _scrapy.is_sitemap_callback(request.callback):
            reason = "unused"  # known beforehand, which matters since a sitemap may be 50 MB
        elif not self.config.offload_all and not usage.wants_tree(response):
            reason = "unused"
        else:
            return partial(_build, response, request, usage)
        self.ledger.count(f"trees/skipped/{reason}")
        return None

    async def build_tree(self, key: Hashable, request: Request | None, response: Response) -> None:
        if build := self.tree_builder(key, request, response):
            self.count_tree(await self.in_thread(len(response.body), build))

    def count_tree(self, built: bool) -> None:
        self.ledger.count("trees/built" if built else "trees/failed")

    def loan(self, key: Hashable, *entries: Any) -> Loan:
        """The loan for some work, made on first use. The first entry is the user's own function."""
        assert self.client
        if key not in self._loans:
            loan = self._loans[key] = self.client.new_loan()
            for index, entry in enumerate(entries):
                loan.reach.add_entry(entry, takes_cb_kwargs=index == 0)
        return self._loans[key]

    def forget_loan(self, key: Hashable) -> None:
        self._loans.pop(key, None)

    async def in_process(self, work: Work) -> tuple[Done | Refused | None, Trip | None]:
        """The outcome, None if no worker ran it, and the trip if one was made."""
        assert self.client
        response: Any = work.response
        size = len(response.body) if response else 0
        if response and _trees.was_used(response):
            work.tree_digest = await self.in_thread(size, _trees.digest, response)
        trip = self.client.pack(work)
        if not isinstance(trip, Trip):
            return trip, None
        async with self.budget.room_for(size):
            if self._closed or work.loan.recalled:
                return None, None
            return await self.client.send(trip), trip

    async def call(
        self, spider: Spider, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """Do what ``OffloadSpider.offload()`` promises."""
        response = args[0] if args and isinstance(args[0], Response) else None
        if self.placement.debugging or opted_out(response.request if response else None):
            return call_whole(function, args, kwargs)
        described = describe(spider, function)
        key = ("offload", described.key)
        if self.pool == PROCESS:
            name = getattr(function, "__qualname__", described.name)
            rest = args[1:] if response else args
            work = Work(name, self.loan(key, function), function, response, rest, kwargs)
            work.vouched = True
            outcome, _ = await self.in_process(work)
            if isinstance(outcome, Done):
                self.ledger.count("functions/process")
                (result,) = outcome.recording.play()
                return result
            # An edited tree exists only here, so a thread has to do.
            if outcome and not outcome.excusable:
                raise transfer_error(name, outcome.reason, "Call it without self.offload().")
        if response:
            await self.build_tree(key, response.request, response)
        self.ledger.count("functions/thread")
        size = len(response.body) if response else 0
        return await self.in_thread(size, call_whole, function, args, kwargs)


def call_whole(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    return list(result) if inspect.isgenerator(result) else result


def transfer_error(name: str, reason: str, advice: str) -> TransferError:
    return TransferError(f"{name} {reason}, so it can't run in a worker process. {advice}")


def _build(response: TextResponse, request: Request | None, usage: _trees.Usage) -> bool:
    with suppress(IndexError):
        while True:  # one at a time, so that the reactor can have the GIL in between
            usage.spent.pop()
    root = _trees.parse(response)
    # Someone on the reactor may have asked for the selector meanwhile.
    if root is not None and _scrapy.cached_selector(response) is None:
        _trees.attach(response, request, root, usage)
    return root is not None
