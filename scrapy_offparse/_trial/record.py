"""Crawl the real site, as politely as the project does, and keep what comes back."""

from __future__ import annotations

import pickle
import time
from collections import deque
from collections.abc import AsyncIterator
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.utils.defer import deferred_from_coro

from scrapy_offparse._trial.hooks import Driver
from scrapy_offparse._trial.model import ENOUGH_PAGES, CrawlSpec, FolderError, Recorded, TrialError
from scrapy_offparse._trial.recording import NUMBER, SCHEDULED, UNKNOWN, Downloads, Exchange
from scrapy_offparse._trial.settings import isolate
from scrapy_offparse._trial.wire import Wire


class Recorder(Driver):
    def __init__(self, crawler: Crawler, spec: CrawlSpec) -> None:
        super().__init__(crawler, spec)
        self.begun: set[int] = set()
        self._recording = Downloads()
        self._meta_before: WeakKeyDictionary[Request, set[str]] = WeakKeyDictionary()
        self._arrivals: list[float] = []
        self._size = 0
        self._last_outcome = ""
        self._extensions_off: list[str] = []
        self._wire: Wire | None = None
        self._trips = 0
        crawler.signals.connect(self._on_idle, signals.spider_idle)
        crawler.signals.connect(self._on_error, signals.spider_error)

    @property
    def full(self) -> bool:
        return len(self.begun) >= self.spec.options.pages

    def configure(self, settings: Settings) -> None:
        self._extensions_off = isolate(settings, self.spec, LimitedScheduler)

    def number(self, request: Request, parent: int) -> int:
        return self._recording.add(request, parent, self.fingerprint(request))

    async def watch(self, response: Response, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        parent = response.meta.get(NUMBER, UNKNOWN)
        async for output in outputs:
            if isinstance(output, Request):
                output.meta[NUMBER] = self.number(output, parent)
            yield output

    def wants_more_starts(self, so_far: int) -> bool:
        return not self.full

    async def download(self, request: Request, *, innermost: bool) -> None:
        if innermost:
            self._meta_before[request] = set(request.meta)

    def downloaded(self, request: Request, outcome: Response | Exception) -> None:
        meta_before = self._meta_before.pop(request, None)
        # The first trip pays for imports and the like.
        self._trips += bool(self._wire) and meta_before is not None
        self._wire = self._wire or Wire()
        if NUMBER not in request.meta:
            return
        trips = self._recording.exchanges.setdefault(request.meta[NUMBER], [])
        trips.append(Exchange.of(request, outcome, meta_before))
        if isinstance(outcome, Response):
            self._last_outcome = f"{request.url} answered with status {outcome.status}."
            return
        self._last_outcome = f"{request.url} failed with {type(outcome).__name__}: {outcome}"
        if isinstance(outcome, IgnoreRequest) and len(trips) == 1:
            # Nothing was downloaded: robots.txt forbids it, for instance.
            self.begun.discard(request.meta[NUMBER])

    def calling(self, response: Response) -> None:
        self._arrivals.append(time.perf_counter())
        self._size += len(response.body)

    def result(self) -> Recorded:
        wire_seconds = self._wire.stop() / max(1, self._trips) if self._wire else 0.0
        if not self._arrivals:
            cause = self._last_outcome or "The spider sent no request."
            raise TrialError(f"The crawl got no pages, so there is nothing to try. {cause}")
        try:
            self.spec.recording.write_bytes(pickle.dumps(self._recording))
        except OSError as error:
            raise FolderError(error.strerror) from None
        return Recorded(
            len(self._arrivals), self._size, self._pace(), self._extensions_off, wire_seconds
        )

    def _pace(self) -> float | None:
        if len(self._arrivals) < ENOUGH_PAGES:
            return None
        # A crawl starts slowly: connections open, and there are few links to follow yet.
        steady = self._arrivals[len(self._arrivals) // 4 :]
        return (len(steady) - 1) / (steady[-1] - steady[0])

    def _on_error(self, failure: Any) -> None:
        error = failure.value
        self._last_outcome = f"The spider raised {type(error).__name__}: {error}"

    def _on_idle(self) -> None:
        # Some spiders never close by themselves.
        if self.full:
            assert self.crawler.engine
            deferred_from_coro(self.crawler.engine.close_spider_async(reason="finished"))


class LimitedScheduler(Scheduler):
    """Lets no new page begin beyond the limit, while redirects and retries run to their end."""

    _recorder: Recorder
    _held: deque[Request]

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> LimitedScheduler:
        scheduler = super().from_crawler(crawler)
        scheduler._recorder = Driver.of(crawler)
        scheduler._held = deque()
        return scheduler

    def enqueue_request(self, request: Request) -> bool:
        self._recorder.label(request, SCHEDULED)
        return super().enqueue_request(request)

    def has_pending_requests(self) -> bool:
        return super().has_pending_requests() or bool(self._held and not self._recorder.full)

    def next_request(self) -> Request | None:
        recorder = self._recorder
        while True:
            request = (
                self._held.popleft() if self._held and not recorder.full else super().next_request()
            )
            if request is None:
                return None
            if request.meta[NUMBER] in recorder.begun or not recorder.full:
                recorder.begun.add(request.meta[NUMBER])
                return request
            self._held.append(request)
