"""Scrapy components that measure a crawl from inside, so that its spider doesn't have to.

None is a spider middleware or listens to request_scheduled or request_dropped: anything that can
see a duplicate request switches off the sifting that is being measured.
"""

import asyncio
import json
import time
from array import array

import psutil
from scrapy import signals
from scrapy.exceptions import IgnoreRequest
from scrapy.squeues import LifoMemoryQueue

from benchmarks import digests

_TICK = 0.005
_WAIT_FOR_WORKER = 20
_SETTLE = 1


class Fence:
    """A downloader middleware that keeps real pages' links and redirects off other servers."""

    def __init__(self, base_url: str):
        self._prefix = f"{base_url}/"

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings["BENCHMARK_BASE_URL"])

    def process_request(self, request):
        if not request.url.startswith(self._prefix):
            raise IgnoreRequest(f"{request.url} is not on the benchmark's server")


class Parked(LifoMemoryQueue):
    """A scheduler queue that keeps its requests and hands none out.

    Start requests have a queue of their own, so they alone are downloaded.
    """

    # The scheduler discards a queue that looks empty, and a real one would hold this memory.
    _kept = []

    def push(self, request):
        self._kept.append(request)


class Output:
    """Digests the items."""

    def __init__(self, crawler):
        self._digest = 0
        crawler.signals.connect(self._add, signals.item_scraped)

    def _add(self, item):
        self._digest += digests.of_text(json.dumps(item))

    def result(self) -> dict:
        return {"digest": self._digest}


class Lag:
    """Records how late a short timer fires while the spider is open."""

    def __init__(self, crawler):
        self._lags = array("d")
        crawler.signals.connect(self._arm, signals.spider_opened)
        crawler.signals.connect(self._stop, signals.spider_closed)

    def _arm(self):
        self._due = time.perf_counter() + _TICK
        self._timer = asyncio.get_event_loop().call_later(_TICK, self._tick)

    def _record(self):
        self._lags.append(max(0.0, time.perf_counter() - self._due))

    def _tick(self):
        self._record()
        self._arm()

    def _stop(self):
        self._timer.cancel()
        self._record()

    def result(self) -> dict:
        lags = sorted(self._lags)
        return {"p99_lag": lags[int(len(lags) * 0.99)], "worst_lag": lags[-1]}


class Ledger:
    """Writes each item and spider error to a file, as memory here is what a soak measures."""

    def __init__(self, crawler):
        self._file = open(crawler.settings["BENCHMARK_LEDGER"], "w", buffering=1)  # noqa: SIM115
        crawler.signals.connect(self._item, signals.item_scraped)
        crawler.signals.connect(self._error, signals.spider_error)

    def _item(self, item):
        self._file.write(json.dumps(item) + "\n")

    def _error(self, failure, response):
        self._item({"url": response.url, "error": failure.type.__name__})

    def result(self) -> dict:
        self._file.close()
        return {}


class Turnaround:
    """Times a crawl of one page from its first byte to its item, which leaves start-up out."""

    def __init__(self, crawler):
        self._first_byte = self._item = float("nan")
        crawler.signals.connect(self._began, signals.headers_received)
        crawler.signals.connect(self._ended, signals.item_scraped)

    def _began(self):
        self._first_byte = time.perf_counter()

    def _ended(self):
        self._item = time.perf_counter()

    def result(self) -> dict:
        return {"turnaround": self._item - self._first_byte}


class Steady:
    """Gives rates per second over a span in which no worker is starting, then ends the crawl."""

    def __init__(self, crawler):
        self._crawler = crawler
        self._result = {}
        crawler.signals.connect(self._opened, signals.spider_opened)

    def _opened(self):
        self._task = asyncio.ensure_future(self._measure())

    async def _measure(self):
        settings, stats = self._crawler.settings, self._crawler.stats
        started, deadline = 0, time.monotonic() + _WAIT_FOR_WORKER
        while started < settings.getint("OFFPARSE_WORKERS") and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
            if (now := stats.get_value("offparse/workers/started", 0)) > started:
                started, deadline = now, time.monotonic() + _WAIT_FOR_WORKER
        await asyncio.sleep(_SETTLE)
        began, before = time.perf_counter(), self._totals()
        await asyncio.sleep(settings.getfloat("BENCHMARK_STEADY_SECONDS"))
        seconds = time.perf_counter() - began
        self._result["steady"] = {
            key: (total - before[key]) / seconds for key, total in self._totals().items()
        }
        await self._crawler.engine.close_spider_async(reason="finished")

    def _totals(self) -> dict:
        return {
            "jobs": self._crawler.stats.get_value("offparse/callbacks/process", 0),
            "reactor": time.thread_time(),
            "process": time.process_time(),
        }

    def result(self) -> dict:
        return self._result


class Start:
    """Gives the seconds from the spider's opening until each of a few stats first appears."""

    _STATS = {
        "ready": "offparse/workers/started",
        "first_job": "offparse/callbacks/process",
        "first_item": "item_scraped_count",
    }

    def __init__(self, crawler):
        self._crawler = crawler
        self._seconds = {}
        crawler.signals.connect(self._opened, signals.spider_opened)
        # A busy reactor would be late for the timer.
        crawler.signals.connect(self._look, signals.item_scraped)

    def _opened(self):
        self._began = time.perf_counter()
        self._poll()

    def _poll(self):
        self._look()
        if self._crawler.crawling and len(self._seconds) < len(self._STATS):
            asyncio.get_event_loop().call_later(0.001, self._poll)

    def _look(self):
        for name, stat in self._STATS.items():
            if self._crawler.stats.get_value(stat):
                self._seconds.setdefault(name, time.perf_counter() - self._began)

    def result(self) -> dict:
        return self._seconds


class Children:
    """Reads the child processes' private memory after the last page. The largest is the worker."""

    def __init__(self, crawler):
        self._sizes = []
        crawler.signals.connect(self._read, signals.spider_idle)

    def _read(self):
        children = psutil.Process().children(recursive=True)
        self._sizes = sorted(child.memory_full_info().uss for child in children)

    def result(self) -> dict:
        return {"worker_memory": sum(self._sizes[-1:]), "other_memory": sum(self._sizes[:-1])}
