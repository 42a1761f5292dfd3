"""Run the spider over the recording, in laps.

The first lap's output is kept for comparison, and it pays for starting workers and filling caches.
The later laps keep nothing and are timed, so they show the steady speed of a long crawl.
"""

from __future__ import annotations

import heapq
import itertools
import pickle
import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

from scrapy import Request, signals
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_offparse._dispatch.callbacks import find
from scrapy_offparse._trial.hooks import Driver
from scrapy_offparse._trial.meter import Meter
from scrapy_offparse._trial.model import AUTO, PLACES, POOLS, Page, Replayed, Stage, TrialError
from scrapy_offparse._trial.recording import NUMBER, SCHEDULED, START, UNKNOWN, Downloads, Player
from scrapy_offparse._trial.settings import go_offline, isolate
from scrapy_offparse._trial.snapshot import snapshot
from scrapy_offparse.middleware import OffloadMiddleware


class Replayer(Driver):
    def __init__(self, crawler: Crawler, stage: Stage) -> None:
        super().__init__(crawler, stage)
        recording: Downloads = pickle.loads(stage.recording.read_bytes())
        self._starts = recording.children.get(START, [])
        self._player = Player(recording)
        self._meter = Meter()
        self._result = Replayed()
        # Each page's request as it was before the first lap downloaded it.
        self._requests: dict[int, Request] = {}
        self._called_at: dict[int, float] = {}
        # Where each callback had run when the last lap ended.
        self._placed: dict[str, dict[str, Any]] = {}
        crawler.signals.connect(self._meter.start, signals.spider_opened)
        crawler.signals.connect(self._meter.stop, signals.spider_closed)
        crawler.signals.connect(self._on_item, signals.item_scraped)

    @property
    def _in_first_lap(self) -> bool:
        return self._result.first_lap is None

    def configure(self, settings: Settings) -> None:
        isolate(settings, self.stage, ReplayScheduler)
        go_offline(settings)
        # Connected only now, to run after the spider's own handler has had its chance to add work.
        self.crawler.signals.connect(self._on_idle, signals.spider_idle)

    def number(self, request: Request, parent: int) -> int:
        return self._player.claim(request, parent)

    def wants_more_starts(self, so_far: int) -> bool:
        return so_far < len(self._starts)

    def admit(self, request: Request) -> bool:
        self.label(request, SCHEDULED)
        if self._player.peek(request) is None:
            return False
        if request.meta[NUMBER] not in self._requests:
            self._requests[request.meta[NUMBER]] = request.copy()
        return True

    async def download(self, request: Request, *, innermost: bool) -> Response | None:
        exchange = self._player.peek(request) if NUMBER in request.meta else None
        if exchange is None:
            raise IgnoreRequest(f"{request.url} is not in the trial's recording")
        if not innermost and not exchange.intercepted:
            return None
        try:
            return self._player.play(request, exchange)
        finally:
            # A real download lets the event loop turn at least once.
            turn: Deferred[None] = Deferred()
            call_later(0, turn.callback, None)
            await maybe_deferred_to_future(turn)

    def downloaded(self, request: Request, outcome: Response | Exception) -> None:
        number = request.meta.get(NUMBER)
        if self._in_first_lap and number in self._requests:
            url = outcome.url if isinstance(outcome, Response) else request.url
            assert self.crawler.spider
            name = find(self.crawler.spider, self._requests[number]).name
            self._latest(number, Page(url, name)).url = url

    def calling(self, response: Response) -> None:
        self._meter.pages += 1
        self._called_at[response.meta.get(NUMBER, UNKNOWN)] = time.thread_time()

    async def watch(self, response: Response, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        if self._in_first_lap:
            outputs = self._keep(response, outputs)
        try:
            async for output in outputs:
                self._meter.outputs += 1
                yield output
        except CloseSpider:
            # Which pages a closing crawl still gets to is a matter of timing.
            return

    async def _keep(self, response: Response, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        # The callback runs to its end before any output moves on. Callbacks that share state then
        # have a definite order, which a stock replay can repeat.
        drained, kept, error, overhead = [], [], None, 0.0
        try:
            async for output in outputs:
                began = time.thread_time()
                drained.append(output)
                # An item counts as it is when yielded; a request's meta is read only later.
                kept.append(None if isinstance(output, Request) else snapshot(output))
                overhead += time.thread_time() - began
        except Exception as raised:  # whatever a callback raises is output; raised again below
            error = raised
        page = self._finish(response, overhead)
        page.outputs += [
            early or snapshot(output)
            for early, output in zip(kept, drained, strict=True)
            if output is not None
        ]
        if error is not None:
            page.outputs.append(snapshot(error))
        for output in drained:
            yield output
        if error is not None:
            raise error

    def failed(self, response: Response, error: Exception) -> Iterable[Any] | None:
        if self._in_first_lap:
            self._finish(response).outputs.append(snapshot(error))
        return () if isinstance(error, CloseSpider) else None

    def _finish(self, response: Response, overhead: float = 0.0) -> Page:
        number = response.meta.get(NUMBER, UNKNOWN)
        page = self._latest(number, Page(response.url, "unknown"))
        if number in self._called_at:
            page.cpu_seconds = time.thread_time() - self._called_at.pop(number) - overhead
        return page

    def _latest(self, number: int, default: Page) -> Page:
        """Move a page to the end of the order, and return it."""
        pages = self._result.pages
        pages[number] = pages.pop(number, default)
        return pages[number]

    def _on_item(self, item: Any, response: Any) -> None:
        # What an errback makes of a failed download passes no spider middleware.
        if self._in_first_lap and response is not None and not isinstance(response, Response):
            page = self._result.pages.get(response.request.meta.get(NUMBER))
            if page:
                page.outputs.append(snapshot(item))

    def _on_idle(self) -> None:
        engine = self.crawler.engine
        assert engine
        if not engine.spider_is_idle():
            return
        # A spider that remembers where it has been doesn't ask for those pages again.
        if not self._in_first_lap and self._request_again(self._requests):
            return
        lap = self._meter.lap()
        if self._in_first_lap:
            self._result.first_lap = lap
            self._note_placement()
            self._note_stats()
        else:
            self._result.laps.append(lap)
            # It spends the first lap measuring callbacks and waiting for workers.
            if self.stage.mode == AUTO and lap.pages:
                self._note_placement()
        if self.stage.order is None and lap.pages and not self._meter.has_enough(self._result.laps):
            self._player.rewind()
            if self._request_again(self._starts) or self._request_again(self._requests):
                return
        deferred_from_coro(engine.close_spider_async(reason="finished"))

    def _request_again(self, numbers: Iterable[int]) -> bool:
        assert self.crawler.engine
        missing = [n for n in numbers if n in self._requests and n not in self._player.claimed]
        self._player.claimed.update(missing)
        for number in missing:
            self.crawler.engine.crawl(self._requests[number].copy())
        return bool(missing) and not self.crawler.engine.spider_is_idle()

    def _note_placement(self) -> None:
        """Keep where the callbacks ran in the lap that has just ended."""
        middleware = self.crawler.get_downloader_middleware(OffloadMiddleware)
        if self.stage.mode not in POOLS or not middleware:
            return
        before = self._placed
        self._placed = {row["callback"]: dict(row) for row in middleware._offloader.report()}
        for name, row in self._placed.items():
            calls = {place: row[place] - before.get(name, {}).get(place, 0) for place in PLACES}
            if any(calls.values()):
                self._result.placement[name] = {**calls, "reason": row["reason"]}

    def _note_stats(self) -> None:
        assert self.crawler.stats
        stats = self.crawler.stats.get_stats()
        self._result.stats = {k: v for k, v in stats.items() if k.startswith("offparse/")}

    def result(self) -> Replayed:
        if self.stage.mode in POOLS and not self.crawler.get_downloader_middleware(
            OffloadMiddleware
        ):
            raise TrialError(
                "The project turns OffloadMiddleware off in DOWNLOADER_MIDDLEWARES, so the pools "
                "can't be tried. Remove that entry."
            )
        if self._in_first_lap:
            self._note_placement()
            self._note_stats()
        return self._result


class ReplayScheduler(BaseScheduler):
    """Admits exactly the requests that the recording can answer."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._replayer: Replayer = Driver.of(crawler)
        order = self._replayer.stage.order
        self._rank = None if order is None else {page: rank for rank, page in enumerate(order)}
        self._queue: list[tuple[int, int, Request]] = []
        self._arrival = itertools.count()
        self._probing = False

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> ReplayScheduler:
        return cls(crawler)

    def enqueue_request(self, request: Request) -> bool:
        if not request.dont_filter:
            # The duplicate filter's work, which is much of the reactor's load in a real crawl.
            assert self._crawler.request_fingerprinter
            self._crawler.request_fingerprinter.fingerprint(request)
        if not self._replayer.admit(request):
            return False
        rank = request.meta[NUMBER]
        if self._rank is not None:
            rank = self._rank.get(rank, len(self._rank))
        heapq.heappush(self._queue, (rank, next(self._arrival), request))
        return True

    def has_pending_requests(self) -> bool:
        return bool(self._queue) and not self._probing

    def next_request(self) -> Request | None:
        if not self._queue or (self._rank is not None and self._page_in_progress()):
            return None
        return heapq.heappop(self._queue)[2]

    def _page_in_progress(self) -> bool:
        # The engine says only whether everything is idle, this queue included.
        assert self._crawler.engine
        self._probing = True
        try:
            return not self._crawler.engine.spider_is_idle()
        finally:
            self._probing = False
