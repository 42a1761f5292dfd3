"""Run the spider over the recording, in laps.

The first lap's output is kept for comparison, and it pays for starting workers and filling caches.
The later laps keep nothing and are timed, so they show the steady speed of a long crawl. The last
ones are sampled instead.
"""

from __future__ import annotations

import heapq
import itertools
import pickle
from collections.abc import AsyncIterator, Iterable
from typing import Any

from scrapy import Request, signals
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from scrapy.utils.misc import build_from_crawler
from twisted.internet.defer import Deferred

from scrapy_offparse._compat import engine, scheduling
from scrapy_offparse._guards.code import origins
from scrapy_offparse._stages import find
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trial import stages, wire
from scrapy_offparse._trial.guard import StoreGuard
from scrapy_offparse._trial.hooks import Driver, path_of
from scrapy_offparse._trial.meter import Meter
from scrapy_offparse._trial.model import (
    AUTO,
    CALLBACK,
    PLACES,
    POOLS,
    CrawlSpec,
    Part,
    RecordedPage,
    Replayed,
    TrialError,
)
from scrapy_offparse._trial.outputs import Outputs
from scrapy_offparse._trial.recording import NUMBER, SCHEDULED, START, UNKNOWN, Downloads, Player
from scrapy_offparse._trial.sampler import Sampler
from scrapy_offparse._trial.settings import force, go_offline, is_built_in, isolate
from scrapy_offparse._trial.stores import Stores
from scrapy_offparse.middleware import OffloadMiddleware

_SAMPLED_SECONDS = 1.0


class Replayer(Driver):
    def __init__(self, crawler: Crawler, spec: CrawlSpec) -> None:
        super().__init__(crawler, spec)
        recording: Downloads = pickle.loads(spec.recording.read_bytes())
        self.guard = StoreGuard(spec.stopped)
        self._starts = recording.children.get(START, [])
        self._player = Player(recording)
        self._meter = Meter()
        self._result = Replayed()
        self._outputs = Outputs(crawler, self._result.pages, self.fingerprint)
        # Each page's request as it was before the first lap downloaded it.
        self._requests: dict[int, Request] = {}
        # Where each callback had run when the last lap ended.
        self._placed: dict[str, dict[str, Any]] = {}
        self._seen_sets: list[tuple[Any, str]] = []
        self._sampler: Sampler | None = None
        self._sampled_seconds = 0.0
        self._parts: dict[Part, None] = {}
        self._moved_before: dict[str, int] = {}
        self._sifted_before = 0
        crawler.signals.connect(self._on_start, signals.engine_started)
        crawler.signals.connect(self._meter.start, signals.spider_opened)
        crawler.signals.connect(self._meter.stop, signals.spider_closed)

    @property
    def _in_first_lap(self) -> bool:
        return self._result.first_lap is None

    @property
    def _reporter(self) -> Reporter | None:
        middleware = self.crawler.get_downloader_middleware(OffloadMiddleware)
        return middleware._assembly.reporter if middleware else None

    def configure(self, settings: Settings) -> None:
        origins.claim_packages(
            [self.crawler.spidercls.__module__, *settings.getlist("SPIDER_MODULES")]
        )
        stores = Stores(self.guard, self.spec.unsafe, self.crawler.spider)
        replacements = {**stores.harmless(settings), "SCHEDULER_PRIORITY_QUEUE": path_of(Queue)}
        self._result.left_out = stores.left_out
        if not all(is_built_in(settings[name]) for name in ("SCHEDULER", "DUPEFILTER_CLASS")):
            replacements["DUPEFILTER_CLASS"] = path_of(ProjectsOwnFilter)
        isolate(settings, self.spec, Scheduler)
        go_offline(settings)
        force(settings, replacements)
        # Connected only now, to run after the spider's own handler has had its chance to add work.
        self.crawler.signals.connect(self._on_idle, signals.spider_idle)

    def _on_start(self) -> None:
        self.before_item()
        crawler = self.crawler
        owners = [crawler.spider, *engine.spider_middlewares(crawler), *engine.pipelines(crawler)]
        self._seen_sets = [
            (holder, name)
            for holder in (*owners, *origins.users_classes(owners))
            for name, value in getattr(holder, "__dict__", {}).items()
            if isinstance(value, set) and not value
        ]

    def before_item(self) -> None:
        assert self.crawler.spider
        self.guard.look_again(self.crawler.spider, engine.pipelines(self.crawler))

    def number(self, request: Request, parent: int) -> int:
        return self._player.claim(request, parent)

    def wants_more_starts(self, so_far: int) -> bool:
        return so_far < len(self._starts)

    def admit(self, request: Request) -> bool:
        self.label(request, SCHEDULED)
        if self._in_first_lap:
            self._result.scheduled.add(self.fingerprint(request))
        if self._player.peek(request) is None:
            return False
        self._player.admitted.add(request.meta[NUMBER])
        if request.meta[NUMBER] not in self._requests:
            self._requests[request.meta[NUMBER]] = request.copy()
        return True

    async def download(self, request: Request, *, innermost: bool) -> Response | None:
        exchange = self._player.peek(request) if NUMBER in request.meta else None
        if exchange is None:
            raise IgnoreRequest(f"{request.url} is not in the trial's recording")
        if not innermost and not exchange.intercepted:
            return None
        wire.spend(self.spec.wire_seconds)
        try:
            return self._player.play(request, exchange)
        finally:
            # A real download lets the event loop turn at least once.
            turn: Deferred[None] = Deferred()
            call_later(0, turn.callback, None)
            await maybe_deferred_to_future(turn)

    def downloaded(self, request: Request, outcome: Response | Exception) -> None:
        if isinstance(outcome, Exception):
            self.before_item()  # an errback's items pass no spider middleware
        number = request.meta.get(NUMBER)
        if self._in_first_lap and number in self._requests:
            url = outcome.url if isinstance(outcome, Response) else request.url
            assert self.crawler.spider
            name = find(self.crawler.spider, self._requests[number]).name
            self._outputs.latest(number, RecordedPage(url, name)).url = url

    def calling(self, response: Response) -> None:
        self._meter.pages += 1
        if self._in_first_lap:
            self._outputs.calling(response)

    async def watch(self, response: Response, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        if self._in_first_lap:
            outputs = self._outputs.keep(response, outputs)
        parent = response.meta.get(NUMBER, UNKNOWN)
        try:
            async for output in outputs:
                if isinstance(output, Request):
                    number = output.meta[NUMBER] = self._player.claim(output, parent)
                    if self._player.is_early(number):
                        continue
                else:
                    self.before_item()
                yield output
        except CloseSpider:
            # Which pages a closing crawl still gets to is a matter of timing.
            return

    def failed(self, response: Response, error: Exception) -> Iterable[Any] | None:
        if self._in_first_lap:
            self._outputs.failed(response, error)
        return () if isinstance(error, CloseSpider) else None

    def _on_idle(self) -> None:
        running = self.crawler.engine
        assert running
        if not running.spider_is_idle():
            return
        # A spider that remembers where it has been doesn't ask for those pages again.
        if not self._in_first_lap and self._request_again(self._requests, dont_filter=True):
            return
        if self._end_lap():
            self._rewind()
            if self._request_again(self._starts):
                return
            if self._request_again(self._requests, dont_filter=True):
                return
        if self._sampler:
            self._result.shares = self._sampler.stop()
        deferred_from_coro(running.close_spider_async(reason="finished"))

    def _end_lap(self) -> bool:
        """Returns whether another is needed."""
        assert self.crawler.stats
        lap, result = (
            self._meter.lap(self.crawler.stats.get_value("item_scraped_count", 0)),
            self._result,
        )
        if self._sampler:
            self._sampled_seconds += lap.seconds
            self._note_stays(lap.pages)
            return lap.pages > 0 and self._sampled_seconds < _SAMPLED_SECONDS
        if self._in_first_lap:
            result.first_lap = lap
            self._outputs.close()
            self._note_placement()
            self._note_stats()
        else:
            result.laps.append(lap)
            # It spends the first lap measuring callbacks and waiting for workers.
            if self.spec.mode == AUTO and lap.pages:
                self._note_placement()
        if self.spec.order is not None or not lap.pages:
            return False
        if self._meter.has_enough(result.laps):
            self._start_sampling()
        return True

    def _rewind(self) -> None:
        """Have every page and item count as new, as each does in a real crawl."""
        self._player.rewind()
        scheduler = scheduling.scheduler(self.crawler)
        scheduler.df = build_from_crawler(type(scheduler.df), self.crawler)
        for holder, name in self._seen_sets:
            if isinstance(seen := getattr(holder, name, None), set):
                seen.clear()
        if reporter := self._reporter:
            self._moved_before, self._sifted_before = (
                stages.moved(reporter),
                reporter.stats.get_value("offparse/requests/sifted", 0),
            )

    def _request_again(self, numbers: Iterable[int], **changes: Any) -> bool:
        assert self.crawler.engine
        missing = [n for n in numbers if n in self._requests and n not in self._player.admitted]
        self._player.claimed.update(missing)
        self._player.admitted.update(missing)
        for number in missing:
            self.crawler.engine.crawl(self._requests[number].replace(**changes))
        return bool(missing) and not self.crawler.engine.spider_is_idle()

    def _start_sampling(self) -> None:
        assert self.crawler.spider
        callbacks = [find(self.crawler.spider, request) for request in self._requests.values()]
        methods = [(Part(CALLBACK, each.name), each.target) for each in callbacks if each.target]
        self._sampler = Sampler()
        for part, method in (*methods, *stages.methods_of(self.crawler)):
            self._parts[part] = None
            self._sampler.add(part, method)
        self._sampler.start()

    def _note_stays(self, pages: int) -> None:
        if reporter := self._reporter:
            moved = stages.moved(reporter).items()
            away = {name: count - self._moved_before.get(name, 0) for name, count in moved}
            self._result.stays = stages.stays(list(self._parts), reporter, away)
            self._result.sifted_per_page = (
                reporter.stats.get_value("offparse/requests/sifted", 0) - self._sifted_before
            ) / max(1, pages)

    def _note_placement(self) -> None:
        """Keep where the callbacks ran in the lap that has just ended."""
        if not (reporter := self._reporter):
            return
        before = self._placed
        self._placed = {row["callback"]: dict(row) for row in reporter.report()}
        for name, row in self._placed.items():
            calls = {place: row[place] - before.get(name, {}).get(place, 0) for place in PLACES}
            if any(calls.values()):
                self._result.placement[name] = {**calls, "reason": row["reason"]}

    def _note_stats(self) -> None:
        assert self.crawler.stats
        stats = self.crawler.stats.get_stats()
        self._result.stats = {k: v for k, v in stats.items() if k.startswith("offparse/")}

    def result(self) -> Replayed:
        if self.spec.mode in POOLS and not self._reporter:
            raise TrialError(
                "The project turns OffloadMiddleware off in DOWNLOADER_MIDDLEWARES, so the pools "
                "can't be tried. Remove that entry."
            )
        if self._in_first_lap:
            self._note_placement()
            self._note_stats()
        return self._result


class ProjectsOwnFilter(RFPDupeFilter):
    """Replaces a custom scheduler or filter, and like those keeps requests from being sifted."""


class Queue:
    """The scheduler's queue. It keeps exactly the requests that the recording can answer."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._replayer: Replayer = Driver.of(crawler)
        order = self._replayer.spec.order
        self._rank = None if order is None else {page: rank for rank, page in enumerate(order)}
        self._queue: list[tuple[int, int, Request]] = []
        self._arrival = itertools.count()
        self._probing = False

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Queue:
        return cls(crawler)

    def push(self, request: Request) -> None:
        if self._replayer.admit(request):
            rank = request.meta[NUMBER]
            if self._rank is not None:
                rank = self._rank.get(rank, len(self._rank))
            heapq.heappush(self._queue, (rank, next(self._arrival), request))

    def __len__(self) -> int:
        return 0 if self._probing else len(self._queue)

    def pop(self) -> Request | None:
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
