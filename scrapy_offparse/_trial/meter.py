"""Times a crawl in CPU time, which other load hardly changes, and finds where that goes."""

from __future__ import annotations

import inspect
import signal
import time
from collections import defaultdict
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

import psutil
from scrapy.utils.asyncio import call_later

from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.output.flatten import flatten
from scrapy_offparse._trial.model import DOWNLOADS, Part, Timing

_BEAT = 0.005
_SCRAPY, _TRIAL = ("scrapy", "Scrapy itself"), ("trial", "")
# The first match counts. A module that is not here works for its caller.
_BY_MODULE: dict[tuple[str, ...], Part] = {
    ("logging", "scrapy.logformatter"): ("logging", "Logging"),
    ("scrapy.extensions.feedexport", "scrapy.exporters"): ("feeds", "Feeds"),
    ("scrapy.spiders.crawl",): ("rules", "Following rules"),
    ("scrapy.downloadermiddlewares.offsite", "scrapy.crawler"): _SCRAPY,
    (__package__, flatten.__module__): _TRIAL,
    ("scrapy.core.downloader", "scrapy.downloadermiddlewares", "httpx", "httpcore"): DOWNLOADS,
    ("twisted.web", "twisted.internet.tcp", "twisted.protocols", "aiohttp"): DOWNLOADS,
    ("scrapy.core", "scrapy.middleware", "scrapy.spidermiddlewares", "scrapy.signal"): _SCRAPY,
    ("scrapy_offparse",): ("offparse", "scrapy-offparse"),
}


class Meter:
    def __init__(self) -> None:
        self._seconds: defaultdict[Part, float] = defaultdict(float)
        self._callbacks: dict[CodeType, Part] = {}
        self._idle = self._worst_stall = 0.0
        self._warm: tuple[int, list[float]] | None = None

    def add_callback(self, name: str, method: Any) -> None:
        if (code := getattr(inspect.unwrap(method), "__code__", None)) not in self._callbacks:
            for each in origins.code_objects(code) if code else ():
                self._callbacks[each] = "callback", name

    def start(self) -> None:
        self._started, self._sampled_at = time.perf_counter(), time.thread_time()
        self._beat(self._started, time.thread_time())
        if hasattr(signal, "setitimer"):
            signal.signal(signal.SIGPROF, self._sample)
            signal.setitimer(signal.ITIMER_PROF, 0.002, 0.002)

    def stop(self) -> None:
        self._timer.cancel()
        if hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_PROF, 0)

    def end_warm_up(self, pages: int) -> None:
        self._warm, self._worst_stall = (pages, self._clocks()), 0.0
        self._seconds.clear()

    def read(self, pages: int) -> Timing | None:
        if not self._warm or (pages := pages - self._warm[0]) <= 0:
            return None
        clocks = zip(self._clocks(), self._warm[1], strict=True)
        elapsed, idle, reactor, ours, busy = ((now - then) / pages for now, then in clocks)
        parts = {part: seconds / pages for part, seconds in dict(self._seconds).items()}
        bookkeeping = parts.pop(_TRIAL, 0)
        return Timing(
            elapsed=elapsed - bookkeeping,
            idle=idle,
            reactor_cpu=max(reactor - bookkeeping, 1e-6),
            other_cpu=max(0.0, ours - reactor),
            parts=parts,
            worst_stall=self._worst_stall,
            warm_up=self._warm[1][0] - self._started,
            memory=_of_family(lambda process: process.memory_info().rss),
            other_load=min(1.0, max(0.0, busy - ours) / elapsed / (psutil.cpu_count() or 1)),
        )

    def _clocks(self) -> list[float]:
        ours = _of_family(lambda process: sum(process.cpu_times()[:4]))
        busy = sum(getattr(psutil.cpu_times(), n, 0) for n in ("user", "system", "nice", "steal"))
        return [time.perf_counter(), self._idle, time.thread_time(), ours, busy]

    def _beat(self, due: float, cpu_before: float) -> None:
        now, cpu = time.perf_counter(), time.thread_time()
        self._worst_stall = max(self._worst_stall, now - due)
        # Not by the clock: a reactor that waits for a core is not idle.
        self._idle += max(0.0, _BEAT - (cpu - cpu_before))
        self._timer = call_later(_BEAT, self._beat, now + _BEAT, cpu)

    def _sample(self, _: int, frame: FrameType | None) -> None:
        before, self._sampled_at = self._sampled_at, time.thread_time()
        self._seconds[self.part_of(frame)] += self._sampled_at - before

    def part_of(self, frame: FrameType | None) -> Part:
        """The innermost frame decides, since each step pulls its input from the one before."""
        while frame:
            code, module = frame.f_code, str(frame.f_globals.get("__name__"))
            for prefixes, part in _BY_MODULE.items():
                if module.startswith(prefixes):
                    return part
            if code in self._callbacks:
                return self._callbacks[code]
            if code.co_name.startswith(("process_item", "process_spider_", "get_processed_")):
                kind = "pipeline" if code.co_name == "process_item" else "spider_middleware"
                return kind, type(frame.f_locals.get("self")).__name__
            frame = frame.f_back
        return _SCRAPY


def _of_family(read: Any) -> float:
    """Add up a reading over this process and its workers."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            total += read(process)
    return total
