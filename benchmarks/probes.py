"""Scrapy components that measure a crawl from inside, so that its spider doesn't have to.

None is a spider middleware or listens to request_scheduled or request_dropped: anything that can
see a duplicate request switches off the sifting that is being measured.
"""

import asyncio
import hashlib
import json
import time
from array import array

from scrapy import signals
from scrapy.exceptions import IgnoreRequest
from scrapy.squeues import LifoMemoryQueue

_TICK = 0.005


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
    """Digests the items. The digest is a sum, so it ignores order and adds up across processes."""

    def __init__(self, crawler):
        self._digest = 0
        crawler.signals.connect(self._add, signals.item_scraped)

    def _add(self, item):
        hashed = hashlib.sha256(json.dumps(item).encode()).digest()
        self._digest += int.from_bytes(hashed[:8], "big")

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
