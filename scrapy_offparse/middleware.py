"""The downloader middleware."""

from __future__ import annotations

import inspect
import logging
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from scrapy_offparse._config import SETTINGS, is_enabled, unknown_settings
from scrapy_offparse._dispatch.budget import HostQueues
from scrapy_offparse._dispatch.callbacks import find
from scrapy_offparse._dispatch.offloader import Offloader
from scrapy_offparse._dispatch.placement import REACTOR, opted_out

HANDOFF = "scrapy_offparse._dispatch.handoff.HandOff"


class OffloadMiddleware:
    """Builds each page's lxml tree in a thread pool, for ``response.selector`` to use."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not is_enabled(settings):
            raise NotConfigured
        self._crawler = crawler
        takes_callbacks = settings.getdict("SPIDER_MIDDLEWARES").get(HANDOFF) is not None
        self._offloader = Offloader(crawler, takes_callbacks=takes_callbacks)
        self._hosts = None if settings.getint("CONCURRENT_REQUESTS") else HostQueues(crawler)
        say = self._offloader.ledger.say
        for name in unknown_settings(settings):
            message = "%s is not a setting, and has no effect. The settings are %s."
            say(logging.WARNING, message, name, ", ".join(SETTINGS))
        ours = priority_of(OffloadMiddleware, settings) or 0
        decompression = priority_of(HttpCompressionMiddleware, settings)
        self._sees_compressed = decompression is not None and ours >= decompression
        if self._sees_compressed:
            message = (
                "OffloadMiddleware has priority %s, so it sees pages before they are decompressed "
                "(%s) and can't parse those. Give it 543."
            )
            say(logging.WARNING, message, ours, decompression)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> OffloadMiddleware:
        return cls(crawler)

    async def process_request(self, request: Request) -> None:
        if self._hosts:
            await self._hosts.hold_request(request, self._offloader.budget)
        else:
            await self._offloader.budget.hold_request()

    async def process_response(self, request: Request, response: Response) -> Response:
        offloader, spider = self._offloader, self._crawler.spider
        if offloader.config.in_order:
            await offloader.budget.idle()
        if reason := self._reason_to_skip(request, response):
            offloader.ledger.count(f"trees/skipped/{reason}")
            return response
        assert spider
        callback, size = find(spider, request), len(response.body)
        succeeded = 200 <= response.status < 300
        if offloader.takes_callbacks and (succeeded or request.errback is None):
            where = offloader.placement.decide(callback, request, size, offloader.pool).where
            if where != REACTOR:
                offloader.budget.expect(size)
                return response  # the tree is built where the callback runs
        # Whether an error page's tree gets used says nothing about the others.
        key = callback.key if succeeded else (callback.key, "error")
        await offloader.build_tree(key, request, response)
        return response

    def _reason_to_skip(self, request: Request, response: Response) -> str | None:
        if opted_out(request):
            return "opted_out"
        if request.callback is NO_CALLBACK:  # robots.txt, or a media pipeline's download
            return "no_callback"
        if self._sees_compressed and b"Content-Encoding" in response.headers:
            return "compressed"
        return None


def priority_of(cls: type, settings: BaseSettings) -> Any:
    """The priority of a downloader middleware or a subclass of it. None if it is not enabled."""
    priorities: dict[Any, Any] = {}
    for name in ("DOWNLOADER_MIDDLEWARES_BASE", "DOWNLOADER_MIDDLEWARES"):
        for path, priority in settings.getdict(name).items():
            try:
                priorities[load_object(path)] = priority
            except (ImportError, NameError, TypeError, ValueError):
                continue  # Scrapy reports it, or the entry only disables something
    matches = (p for c, p in priorities.items() if inspect.isclass(c) and issubclass(c, cls))
    return next((priority for priority in matches if priority is not None), None)
