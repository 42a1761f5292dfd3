"""Finds where the reactor's time goes, by looking at its stack from another thread."""

from __future__ import annotations

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from types import CodeType, FrameType
from typing import Any

from scrapy_offparse._guards.code import members, origins
from scrapy_offparse._trial.model import DOWNLOADS, FEEDS, LOGGING, OURS, RULES, SCRAPY, Part

_INTERVAL = 0.001
# Otherwise the sampler would get its turn mostly where the reactor makes a system call.
_SWITCH_INTERVAL = 0.00005
_WAITING = ("selectors", "asyncio.windows_events")
_POLLS = ("doPoll", "doSelect", "doKEvent", "doIteration")
# The first match counts. A module that is not here works for its caller.
_BY_MODULE: list[tuple[tuple[str, ...], Part | None]] = [
    (("logging", "scrapy.logformatter"), LOGGING),
    (("scrapy.extensions.feedexport", "scrapy.exporters"), FEEDS),
    (("scrapy.spiders.crawl", "scrapy_offparse._links.rules"), RULES),
    (("scrapy.downloadermiddlewares.offsite",), SCRAPY),
    (("scrapy.core.downloader", "scrapy.downloadermiddlewares"), DOWNLOADS),
    (("twisted.web", "twisted.internet.tcp", "twisted.protocols"), DOWNLOADS),
    (("scrapy_offparse._trial.wire", "scrapy_offparse._compat.decompression"), DOWNLOADS),
    (("scrapy.core", "scrapy.middleware", "scrapy.spidermiddlewares"), SCRAPY),
    (("scrapy.signalmanager", "scrapy_offparse._trial"), SCRAPY),
    (("scrapy_offparse._links", "scrapy_offparse.linkextractor"), None),
    (("scrapy_offparse",), OURS),
]


class Sampler:
    """To be made on the reactor's thread. It slows that down, so no timed lap is sampled."""

    def __init__(self, classify: Callable[[FrameType], Part] | None = None) -> None:
        self._classify = classify or self._part_of
        self._stages: defaultdict[CodeType, dict[int, Part]] = defaultdict(dict)
        self._reactor = threading.get_ident()
        self._seconds: defaultdict[Part, float] = defaultdict(float)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="offparse-sampler", daemon=True)
        self._switch_interval = sys.getswitchinterval()

    def add(self, part: Part, method: Any) -> None:
        self._seconds[part] += 0
        for function in members.functions_of(method):
            if not function.__globals__.get("__name__", "").startswith("scrapy."):
                for code in origins.code_objects(function.__code__):
                    self._stages[code][id(getattr(method, "__self__", None))] = part

    def start(self) -> None:
        sys.setswitchinterval(_SWITCH_INTERVAL)
        self._thread.start()

    def stop(self) -> dict[Part, float]:
        """Returns each part's share of the time."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        sys.setswitchinterval(self._switch_interval)
        total = sum(self._seconds.values()) or 1
        return {part: seconds / total for part, seconds in self._seconds.items()}

    def _run(self) -> None:
        clock = time.perf_counter
        if hasattr(time, "pthread_getcpuclockid"):
            clock = partial(time.clock_gettime, time.pthread_getcpuclockid(self._reactor))
        before = clock()
        while not self._stopping.wait(_INTERVAL):
            frame, now = sys._current_frames()[self._reactor], clock()
            if _module(frame) not in _WAITING and frame.f_code.co_name not in _POLLS:
                self._seconds[self._classify(frame)] += now - before
            before = now
            del frame

    def _part_of(self, frame: FrameType | None) -> Part:
        """The innermost frame decides, since each stage pulls its input from the one before."""
        while frame:
            if parts := self._stages.get(frame.f_code):
                owner = frame.f_locals.get("self") if len(parts) > 1 else None
                if part := parts.get(id(owner)) if len(parts) > 1 else next(iter(parts.values())):
                    return part
            if part := _part_of_module(_module(frame)):
                return part
            frame = frame.f_back
        return SCRAPY


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


@cache
def _part_of_module(module: str) -> Part | None:
    for names, part in _BY_MODULE:
        if any(f"{module}.".startswith(f"{name}.") for name in names):
            return part
    return None
