"""Holds requests back for each host, where Scrapy itself would queue any number."""

from __future__ import annotations

from collections import Counter, deque

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet.defer import Deferred

from scrapy_offparse._trees.budget import Budget


class HostQueues:
    """Keeps the downloader's queues short when ``CONCURRENT_REQUESTS`` sets no limit.

    Requests queued there can't be held back any more, and their bodies would pile up.
    """

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        slots = settings.getdict("DOWNLOAD_SLOTS").values()
        limits = [slot.get("concurrency", 0) for slot in slots]
        limits += [settings.getint(f"CONCURRENT_REQUESTS_PER_{unit}") for unit in ("DOMAIN", "IP")]
        self._most = max(*limits, 1)
        self._active: Counter[object] = Counter()
        self._hosts: dict[Request, object] = {}
        self._held: dict[object, deque[Deferred[None]]] = {}
        crawler.signals.connect(self._reached, signals.request_reached_downloader)
        crawler.signals.connect(self._left, signals.request_left_downloader)

    async def hold_request(self, request: Request, budget: Budget) -> None:
        host = self._host(request)
        await budget.hold_request()
        while self._active[host] >= self._most:
            turn: Deferred[None] = Deferred()
            self._held.setdefault(host, deque()).append(turn)
            await maybe_deferred_to_future(turn)
            await budget.hold_request()
        # A cache may answer this request, and then no signal would wake the next.
        call_later(0, self._release, host)

    @staticmethod
    def _host(request: Request) -> object:
        return request.meta.get("download_slot") or urlparse_cached(request).hostname

    def _reached(self, request: Request) -> None:
        if request not in self._hosts:
            host = self._hosts[request] = self._host(request)
            self._active[host] += 1

    def _left(self, request: Request) -> None:
        if request in self._hosts:
            host = self._hosts.pop(request)
            self._active[host] -= 1
            if not self._active[host]:
                del self._active[host]
            call_later(0, self._release, host)

    def _release(self, host: object) -> None:
        if host in self._held and self._active[host] < self._most:
            turn = self._held[host].popleft()
            if not self._held[host]:
                del self._held[host]
            turn.callback(None)
