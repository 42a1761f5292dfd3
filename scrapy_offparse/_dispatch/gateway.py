"""What the downloader middleware does with each request and response."""

from __future__ import annotations

from functools import partial

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from scrapy_offparse._compat import decompression, engine, http, parts, spiders
from scrapy_offparse._config import Config, is_enabled
from scrapy_offparse._dispatch import setup
from scrapy_offparse._dispatch.budget import HostQueues
from scrapy_offparse._dispatch.callbacks import find
from scrapy_offparse._dispatch.handoff import HandOff
from scrapy_offparse._dispatch.offloader import Offloader
from scrapy_offparse._dispatch.placement import REACTOR, opted_out


class Gateway:
    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not is_enabled(settings):
            raise NotConfigured
        config = Config.from_settings(settings)
        if not parts.passes("scrapy-offparse", http.self_test, spiders.self_test):
            raise NotConfigured
        self._crawler = crawler
        self.offloader = Offloader(crawler, config, has_mixin=setup.has_mixin(crawler))
        ledger = self.offloader.ledger
        self._wants_callbacks = setup.takes_callbacks(crawler, config, ledger)
        setup.warn_of_unknown_settings(settings, ledger)
        self._sees_compressed = setup.sees_compressed(settings, ledger)
        self._hosts = None if settings.getint("CONCURRENT_REQUESTS") else HostQueues(crawler)
        crawler.signals.connect(self._open, signals.spider_opened)

    def _open(self, spider: Spider) -> None:
        can_hook = partial(engine.hooks_self_test, self._crawler)
        takes_callbacks = self._wants_callbacks and parts.passes("Moving callbacks", can_hook)
        if parts.passes("Quick decompression", partial(decompression.self_test, self._crawler)):
            decompression.speed_up(self._crawler)
        self.offloader.open(spider, takes_callbacks=takes_callbacks)
        if takes_callbacks:
            HandOff(self.offloader, spider)

    async def before_download(self, request: Request) -> None:
        if self._hosts:
            await self._hosts.hold_request(request, self.offloader.budget)
        else:
            await self.offloader.budget.hold_request()

    async def after_download(self, request: Request, response: Response) -> None:
        offloader, spider = self.offloader, self._crawler.spider
        offloader.load.note_page()
        if offloader.config.in_order:
            await offloader.budget.idle()
        if reason := self._reason_to_skip(request, response):
            return offloader.ledger.count(f"trees/skipped/{reason}")
        assert spider
        callback, size = find(spider, request), len(response.body)
        succeeded = 200 <= response.status < 300
        is_handed_over = offloader.takes_callbacks and (succeeded or request.errback is None)
        if is_handed_over and offloader.placement.decide(callback, request, size).where != REACTOR:
            return offloader.budget.expect(size)  # the tree is built where the callback runs
        # Whether an error page's tree gets used says nothing about the others.
        key = callback.key if succeeded else (callback.key, "error")
        await offloader.build_tree(key, request, response)

    def _reason_to_skip(self, request: Request, response: Response) -> str | None:
        if opted_out(request):
            return "opted_out"
        if request.callback is NO_CALLBACK:  # robots.txt, or a media pipeline's download
            return "no_callback"
        if self._sees_compressed and b"Content-Encoding" in response.headers:
            return "compressed"
        return None
