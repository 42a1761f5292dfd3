"""Spiders whose callbacks go wrong, as their ``fault`` argument says, on page 3."""

import ctypes
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import scrapy
from scrapy.utils.defer import maybe_deferred_to_future

from scrapy_offparse import OffloadSpider, _config, in_worker
from tests.spiders.common import compute, item, number

BAD_PAGE = 3
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


def first_time(folder):
    marker = Path(folder) / "tried"
    was_first = not marker.exists()
    marker.touch()
    return was_first


def die_while_sending():
    worker = threading.get_ident()

    def watch():
        while sys._current_frames()[worker].f_code.co_name != "send":
            time.sleep(0.0001)
        os.kill(os.getpid(), KILL)

    threading.Thread(target=watch).start()


class Faulty(OffloadSpider):
    name = "faulty"
    fault = folder = None
    pause = 0

    def parse(self, response):
        self.logger.info("parsing %s", response.url)
        yield item(response)
        compute(self.pause)
        if number(response) != BAD_PAGE:
            return
        if self.fault == "loop":
            while True:
                pass
        elif self.fault == "regex":  # holds the GIL
            re.match(r"(a+)+$", "a" * 99 + "b")
        elif self.fault == "exit":
            print("leaving")
            sys.exit(7)


class Overdue(scrapy.Spider):
    """Works for longer than the default timeout, which it shortens."""

    name = "overdue"

    def __init__(self, **arguments):
        super().__init__(**arguments)
        _config.DEFAULT_TIMEOUT = 0.2

    def parse(self, response):
        end = time.monotonic() + (number(response) == BAD_PAGE)
        while time.monotonic() < end:
            pass
        yield item(response)


class Unruly(OffloadSpider):
    """Its faults take effects outside the process, which only marked callbacks may have there."""

    name = "unruly"

    @in_worker
    def parse(self, response):
        yield item(response)
        if number(response) != BAD_PAGE:
            return
        if self.fault == "segfault":
            ctypes.string_at(0)
        elif self.fault == "regex":
            print("stuck", file=sys.__stdout__, flush=True)
            re.match(r"(a+)+$", "a" * 99 + "b")
        elif self.fault == "raw output":
            os.write(1, b"from a C library\n")
            os.system("echo from a child")


class Flaky(OffloadSpider):
    name = "flaky"

    @in_worker
    def parse(self, response):
        self.logger.info("parsing %s", response.url)
        yield item(response)
        if number(response) == BAD_PAGE and first_time(self.folder):
            if self.fault == "mid-job":
                os.kill(os.getpid(), KILL)
            die_while_sending()
            yield {"large": "x" * 50_000_000}


class Leaky(OffloadSpider):
    name = "leaky"

    @in_worker
    def parse(self, response):
        ctypes.memset(leak(30 << 20), 1, 30 << 20)
        yield item(response)


def leak(size):
    allocate = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None).malloc
    allocate.restype = ctypes.c_void_p
    return allocate(size)


class Burner(OffloadSpider):
    name = "burner"

    def parse(self, response):
        end = time.monotonic() + (2 if number(response) in (30, 120) else 0)
        while time.monotonic() < end:
            pass
        yield item(response)


class Follower(OffloadSpider):
    name = "follower"

    async def start(self):
        yield scrapy.Request(self.start_urls[0])

    def parse(self, response):
        compute(0.02)
        yield item(response)
        yield from response.follow_all(css="nav a")


class Slow(OffloadSpider):
    """Notes the most bytes that were ever downloaded but not yet dealt with."""

    name = "slow"
    custom_settings = {"CONCURRENT_REQUESTS": 0, "CONCURRENT_REQUESTS_PER_DOMAIN": 2}

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider.received, scrapy.signals.response_received)
        return spider

    def received(self, response):
        stats = self.crawler.stats
        waiting = stats.get_value("downloader/response_count") - stats.get_value("done", 0)
        stats.max_value("most_waiting", waiting)
        stats.max_value("most_latency", response.meta.get("download_latency", 0))

    async def start(self):
        yield scrapy.Request("data:,", self.fan_out, meta={"offparse": False})

    def fan_out(self, response):
        return [scrapy.Request(url) for url in self.start_urls]

    @in_worker
    def parse(self, response):
        start = time.time()
        time.sleep(self.pause)
        self.crawler.stats.inc_value("done")
        yield {**item(response.replace(body=response.body[:200])), "span": [start, time.time()]}


class Resolver(OffloadSpider):
    """Looks a name up while every thread of our pool waits for that look-up."""

    name = "resolver"
    custom_settings = {"REACTOR_THREADPOOL_MAXSIZE": 1}
    blocked, resolved = threading.Semaphore(0), threading.Event()

    async def start(self):
        from twisted.internet import reactor, task

        for url in self.start_urls:
            yield scrapy.Request(url)
        for _ in range(2):
            while not self.blocked.acquire(blocking=False):
                await maybe_deferred_to_future(task.deferLater(reactor, 0.01))
        await maybe_deferred_to_future(reactor.resolve("localhost"))
        self.resolved.set()

    @in_worker
    def parse(self, response):
        self.blocked.release()
        yield item(response, resolved=self.resolved.wait(20))
