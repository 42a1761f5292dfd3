"""Decides which pages get their tree from a thread, and has it built."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from scrapy import Request
from scrapy.http import Response

from scrapy_offparse._compat import http, spiders
from scrapy_offparse._config import Config
from scrapy_offparse._machine import Load, usable_cpus
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees import parsing
from scrapy_offparse._trees.budget import Budget
from scrapy_offparse._trees.heaps import Heaps
from scrapy_offparse._trees.threads import NoThreads, Threads

STALLING_SIZE = 1 << 20
"""A page that takes long enough to parse to hold downloads up."""
_SPENT_TREES = 16
# A thread and the reactor take the GIL from each other. That costs more than it saves unless
# parsing is this large beside the reactor's own work.
_LEAST_SHARE = 0.4
# Until then, the reactor's time for a page is mostly that of opening the crawl and reading start().
_PAGES_TO_TELL = 64

_T = TypeVar("_T")
Builder = Callable[[], float | None]


class Trees:
    def __init__(self, config: Config, reporter: Reporter, load: Load) -> None:
        self.threads = Threads(config.threads, reporter)
        self.budget = Budget(config, reporter)
        self.put_off: WeakSet[Response] = WeakSet()
        """Responses that got no tree, since their callback was likely to leave."""
        self._config = config
        self._reporter = reporter
        self.load = load
        self._spent: deque[Any] = deque(maxlen=_SPENT_TREES)
        self._usage: dict[Hashable, parsing.TreeUsage] = defaultdict(
            partial(parsing.TreeUsage, self._spent)
        )
        self._heaps = Heaps()
        self._parse_seconds = self._parsed_bytes = self._mean_size = 0.0
        self._has_spare_cpu = usable_cpus() > 1

    async def build(self, key: Hashable, request: Request | None, response: Response) -> None:
        if self.threads.work and (build := self.builder(key, request, response)):
            size = len(response.body)
            async with self.budget.room_for(size):
                with suppress(NoThreads):
                    self.count(await self.threads.run(build), size)

    async def in_thread(self, size: int, function: Callable[..., _T], *args: Any) -> _T:
        """For other work on a body of that size. On the reactor, if no thread can be had."""
        async with self.budget.room_for(size):
            with suppress(NoThreads):
                return await self.threads.run(function, *args)
            return function(*args)

    def builder(self, key: Hashable, request: Request | None, response: Response) -> Builder | None:
        """A function, for a pool thread, that gives the response its tree. None if none is due."""
        usage, size = self._usage[key], http.size_of(response)
        self._heaps.note_page(size)
        if not parsing.is_markup(response):
            reason = "not_markup"
        elif http.cached_selector(response) is not None:
            return None
        elif size < self._config.min_tree_size:
            reason = "small"
        elif request and spiders.is_sitemap_callback(request.callback):
            reason = "unused"  # known beforehand, which matters since a sitemap may be 50 MB
        elif not self._config.offload_all and not (
            usage.wants_large_tree(response) if size >= STALLING_SIZE else usage.wants_tree()
        ):
            reason = "unused"
        elif not self._config.offload_all and not self._pays(size):
            reason = "no_gain"
        elif not http.PARSING.is_stock():
            reason = "patched"
        else:
            return partial(self._build, response, parsing.source_of(response), request, usage)
        self._reporter.count(f"trees/skipped/{reason}")
        return None

    def _build(self, *arguments: Any) -> float | None:
        self._heaps.trim()
        return parsing.build(*arguments)

    def _pays(self, size: int) -> bool:
        self._mean_size += (size - self._mean_size) / 16 if self._mean_size else size
        is_known = self._parsed_bytes and self.load.pages > _PAGES_TO_TELL
        if size >= STALLING_SIZE or not self.load.is_busy or not is_known:
            return True
        parse = self._mean_size * self._parse_seconds / self._parsed_bytes
        return self._has_spare_cpu and parse > _LEAST_SHARE * self.load.seconds_per_page

    def count(self, seconds: float | None, size: int) -> None:
        self._reporter.count("trees/failed" if seconds is None else "trees/built")
        if seconds is not None:
            self._parse_seconds += seconds
            self._parsed_bytes += size

    def close(self) -> None:
        self.threads.stop()
        self._spent.clear()
