"""The recorder and the replayer, and the Scrapy components through which they steer a crawl.

engine - Outermost - the project's downloader middlewares - Driver - network
engine - Outermost - the project's spider middlewares     - Driver - callback

None has an output hook or replaces the scheduler, and no replay listens for requests: each of those
would keep work on the reactor that a real crawl moves.
"""

from __future__ import annotations

import heapq
import pickle
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import IO, Any, ClassVar
from weakref import WeakSet

from scrapy import Request, signals
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.defer import deferred_from_coro

from scrapy_offparse import _tuning
from scrapy_offparse._compat import engine, scraper
from scrapy_offparse._guards.output.flatten import flatten
from scrapy_offparse._stages import find
from scrapy_offparse._trees.turns import next_turn
from scrapy_offparse._trial import isolating
from scrapy_offparse._trial.meter import Meter
from scrapy_offparse._trial.model import (
    DROPPED,
    ENOUGH_PAGES,
    STOCK,
    Crawled,
    CrawlSpec,
    PageOutput,
)
from scrapy_offparse._trial.stores import StoreGuard
from scrapy_offparse._trial.tape import NUMBER, PARENT, Exchange, Tape, origin

# Beyond any project's add-ons and middlewares.
LAST = 900_000
# The most pages that go one at a time, untimed, to import code, fill caches and start workers.
_WARM_UP = 10
# No more pages are timed than stock Scrapy gets through in about this much CPU time.
_TIMED_SECONDS = 3.0


class Driver:
    """The last add-on, and the innermost middleware of both kinds. A process has one."""

    current: ClassVar[Any]
    crawler: Any
    last_outcome = ""

    def __init__(self, spec: CrawlSpec, tape: Tape) -> None:
        Driver.current = self
        self.spec, self.tape, self.result, self.meter = spec, tape, Crawled(), Meter()
        self.begun: set[int] = set()
        self.limit = spec.pages
        self.receivers: dict[object, Any] = {signals.engine_started: self.on_start}
        self.receivers[signals.spider_idle] = self.on_idle
        self.receivers[signals.spider_closed] = self.meter.stop

    @classmethod
    def from_crawler(cls, crawler: Any) -> Any:
        cls.current.crawler = crawler
        return cls.current

    @property
    def is_full(self) -> bool:
        return len(self.begun) >= self.limit

    def update_settings(self, settings: Settings) -> None:
        self.result.left_out += isolating.isolate(settings, self.spec)
        isolating.force(settings, {"SCHEDULER_PRIORITY_QUEUE": isolating.name_of(Queue)})
        for name in ("DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES"):
            settings[name][Outermost], settings[name][Driver] = -LAST, LAST
        # Connected only now, so that the spider's own idle handler has had its chance to add work.
        for signal, receiver in self.receivers.items():
            self.crawler.signals.connect(receiver, signal)

    def on_start(self) -> None:
        async def watched(response: Response, result: Any) -> Any:
            return self.watch(response, as_async_generator(await chain(response, result)))

        # By now a pool has taken its own place there, so this comes to stand outside it.
        chain: scraper.Chain = scraper.replace_chain(self.crawler, watched)
        self.meter.start()

    async def watch(self, response: Response, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        # The callback runs to its end before any output moves on. Callbacks that share state then
        # have a definite order, which a stock replay can repeat.
        number, drained = response.meta.get(NUMBER), []
        try:
            async for output in outputs:
                drained.append(output)
        finally:
            if number in self.result.pages:
                self.result.pages[number] = self.result.pages.pop(number)
            for output in drained:
                if isinstance(output, Request):
                    self.result.requests += 1
                    output.meta[PARENT] = number
                    output.meta.pop(NUMBER, None)
                if self.lets_through(output):
                    yield output

    def lets_through(self, output: Any) -> bool:
        return True

    def on_idle(self) -> None:
        self.result.timing = self.meter.read(len(self.result.calls))
        # Some spiders never close by themselves.
        if self.crawler.engine.spider_is_idle() and (self.is_full or isinstance(self, Replayer)):
            deferred_from_coro(self.crawler.engine.close_spider_async(reason="finished"))

    def process_spider_input(self, response: Response) -> None:
        self.result.calls.append(self.page(response).callback)
        self.result.size += len(response.body)
        in_order = self.crawler.settings.getint("CONCURRENT_REQUESTS") == 1
        self.result.alone += in_order or engine.has_at_most(self.crawler, _tuning.FEW_PAGES)

    def page(self, response: Any) -> PageOutput:
        """``response`` is a failure for an errback's item, and None for one from ``start()``."""
        meta = getattr(getattr(response, "request", None), "meta", {})
        return self.result.pages.get(meta.get(NUMBER, -1)) or PageOutput("", "", defaultdict(list))

    def process_response(self, request: Request, response: Response) -> Response:
        self.current.downloaded(request, response)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        self.current.downloaded(request, exception)


class Recorder(Driver):
    """Crawls the real site, as politely as the project does, and keeps what comes back."""

    goes_singly = False

    def __init__(self, spec: CrawlSpec) -> None:
        super().__init__(spec, Tape())
        self.number = self.tape.add
        self._sent: WeakSet[Request] = WeakSet()
        self.receivers[signals.request_dropped] = self._on_duplicate

    def _on_duplicate(self, request: Request) -> None:
        if (key := origin(request)) not in self.tape.numbers:
            self.tape.duplicates[key] = self.crawler.request_fingerprinter.fingerprint(request)

    def admit(self, request: Request) -> tuple[int, int]:
        """Its rank: depth first, as in Scrapy."""
        if NUMBER not in request.meta:
            request.meta[NUMBER] = self.number(request)
        return -request.priority, -request.meta[NUMBER]

    async def process_request(self, request: Request, *, innermost: bool = True) -> None:
        if request.meta.get("body_file"):
            raise IgnoreRequest("A trial writes no file")
        if innermost:
            self._sent.add(request)

    def downloaded(self, request: Request, outcome: Response | Exception) -> None:
        if not self.tape.exchanges:  # the first download pays for imports and the like
            self.meter.end_warm_up(1)
        trips = self.tape.exchanges.setdefault(request.meta[NUMBER], [])
        trips.append(Exchange.of(request, outcome, request not in self._sent))
        self.last_outcome = f"{request.url} gave {outcome!r}."
        if isinstance(outcome, IgnoreRequest) and len(trips) == 1:
            # Nothing was downloaded: robots.txt forbids it, for instance.
            self.begun.discard(request.meta[NUMBER])


class Replayer(Driver):
    """Runs the spider over the recorded pages, keeping its output and timing it."""

    def __init__(self, spec: CrawlSpec, answers: IO[bytes]) -> None:
        super().__init__(spec, pickle.loads(spec.tape))
        self.number, self.limit = self.tape.claim, len(self.tape.exchanges)
        self.guard = StoreGuard(spec.unsafe, answers)
        self._ranks = {page: rank for rank, page in enumerate(spec.only or self.tape.exchanges)}
        self._scheduled: set[bytes] = set()
        self._warm_up = min(_WARM_UP, self.limit // 5)
        self._cpu_at_begin: list[float] = []
        self.receivers |= dict.fromkeys((signals.item_scraped, signals.item_dropped), self._on_item)
        self.receivers |= dict.fromkeys((signals.item_error, signals.spider_error), self._on_error)

    def update_settings(self, settings: Settings) -> None:
        self.guard.spider = self.crawler.spider
        harmless = isolating.for_replay(settings, self.guard.objection_to, self.result.left_out)
        super().update_settings(settings)
        isolating.force(settings, harmless)

    def lets_through(self, output: Any) -> bool:
        if not isinstance(output, Request):
            self.guard.look_again(engine.pipelines(self.crawler))
            return True
        # Of several links to a page, the one that was followed in the download is followed now.
        fingerprint = self.tape.duplicates.get(origin(output))
        return fingerprint is None or fingerprint in self._scheduled

    def admit(self, request: Request) -> int | None:
        """Its rank, if the recording can answer it."""
        self._scheduled.add(self.crawler.request_fingerprinter.fingerprint(request))
        if NUMBER not in request.meta:
            if origin(request) in self.tape.duplicates:
                return None
            if parent := self.result.pages.get(request.meta.get(PARENT, -1)):
                parent.outputs["request"].append(_fields(request))
            request.meta[NUMBER] = self.number(request)
        number = request.meta[NUMBER]
        return self._ranks.get(number) if self.tape.exchanges.get(number) else None

    @property
    def goes_singly(self) -> bool:
        return bool(self.spec.only and self.spec.mode == STOCK) or len(self.begun) <= self._warm_up

    def begin_page(self) -> None:
        self._cpu_at_begin.append(time.thread_time())
        if len(self._cpu_at_begin) == self._warm_up + 1:
            self.meter.end_warm_up(len(self.result.calls))
            if not self.spec.only and (half := self._warm_up // 2):
                each = (self._cpu_at_begin[-1] - self._cpu_at_begin[-1 - half]) / half
                affordable = int(_TIMED_SECONDS / max(each, 1e-6))
                self.limit = self._warm_up + max(ENOUGH_PAGES, affordable)

    async def process_request(self, request: Request, *, innermost: bool = True) -> Response | None:
        if not (trips := self.tape.exchanges.get(request.meta[NUMBER])):
            raise IgnoreRequest(f"{request.url} is not in the trial's recording")
        if not innermost and not trips[0].intercepted:
            return None
        # A real download lets the event loop turn at least once.
        await next_turn()
        response = trips.pop(0).play(request)
        # The recording, and not the order of this replay, says whether a redirect is a duplicate.
        request.dont_filter |= 300 <= response.status < 400 or bool(trips)
        return response

    def downloaded(self, request: Request, outcome: Response | Exception) -> None:
        self.lets_through(None)  # an errback's items pass no spider middleware
        if (number := request.meta[NUMBER]) in self.begun:
            callback = find(self.crawler.spider, request)
            self.meter.add_callback(callback.name, callback.target)
            self.result.pages.pop(number, None)
            url = getattr(outcome, "url", request.url)
            self.result.pages[number] = PageOutput(url, callback.name, defaultdict(list))

    def process_spider_exception(self, response: Response, exception: Exception) -> Any:
        # Which pages a closing crawl still gets to is a matter of timing, so it goes on.
        return () if isinstance(exception, CloseSpider) else None

    def _on_item(self, item: Any, response: Any, **more: Any) -> None:
        exception = more.get("exception")
        fields = {DROPPED: _text(exception)} if exception else _fields(item)
        self.page(response).outputs["item"].append(fields)

    def _on_error(self, failure: Any, response: Any) -> None:
        self.page(response).outputs["error"].append({"message": _text(failure.value)})


def _fields(output: Any) -> dict[str, str]:
    return {path: text for path, text in flatten(output) if not path.endswith((NUMBER, PARENT))}


def _text(error: BaseException) -> str:
    return re.sub(r" at 0x\w+", "", f"{type(error).__name__}: {error}")


class Outermost:
    async def process_request(self, request: Request) -> Any:
        if NUMBER not in request.meta:  # it has passed no queue
            request.meta[NUMBER] = Driver.current.number(request)
        return await Driver.current.process_request(request, innermost=False)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        requests = 0
        async for output in start:
            requests += isinstance(output, Request)
            if Driver.current.lets_through(output):
                yield output
            # There may be no end to them. Some are spare, for those that get filtered out.
            if requests >= 2 * Driver.current.spec.pages:
                return


class Queue:
    """The scheduler's. No page begins past the limit, while redirects and retries run to an end."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._driver = Driver.current
        self._heap: list[tuple[bool, Any, int, Request]] = []
        self._probing = False

    def push(self, request: Request) -> None:
        if (rank := self._driver.admit(request)) is not None:
            is_new = request.meta[NUMBER] not in self._driver.begun
            heapq.heappush(self._heap, (is_new, rank, id(request), request))

    def __len__(self) -> int:
        is_held = bool(self._heap) and self._heap[0][0] and self._driver.is_full
        self._driver.result.was_cut_short = is_held
        return 0 if is_held or self._probing else len(self._heap)

    def pop(self) -> Request | None:
        if not self or (self._heap[0][0] and self._driver.goes_singly and not self._is_idle()):
            return None
        is_new, _, _, request = heapq.heappop(self._heap)
        if is_new and isinstance(self._driver, Replayer):
            self._driver.begin_page()
        self._driver.begun.add(request.meta[NUMBER])
        return request

    def _is_idle(self) -> bool:
        # The engine says only whether everything is idle, this queue included.
        self._probing = True
        is_idle: bool = self._driver.crawler.engine.spider_is_idle()
        self._probing = False
        return is_idle
