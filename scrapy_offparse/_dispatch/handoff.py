"""The spider middleware that takes a callback over at the last moment.

It comes last, so every other middleware has had its say. The real request is never touched: it is
what JOBDIR and scrapy-redis serialise.
"""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Hashable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object, warn_on_generator_with_return_value
from scrapy.utils.request import RequestFingerprinter

from scrapy_offparse._dispatch.callbacks import Callback, find
from scrapy_offparse._dispatch.placement import REACTOR, Verdict
from scrapy_offparse._dispatch.runs import Runs
from scrapy_offparse.errors import OffparseError
from scrapy_offparse.middleware import OffloadMiddleware, priority_of

PRIORITY = 1_000_000


class HandOff:
    def __init__(self, crawler: Crawler) -> None:
        if priority_of(OffloadMiddleware, crawler.settings) is None:
            raise OffparseError(
                f"{crawler.spidercls.__name__} is an OffloadSpider, but the middleware is missing. "
                'Add DOWNLOADER_MIDDLEWARES = {"scrapy_offparse.OffloadMiddleware": 543} to the '
                "settings, or set OFFPARSE_ENABLED = False."
            )
        self._crawler = crawler
        others = [cls for cls in _spider_middlewares(crawler.settings) if cls is not HandOff]
        self._sets_depth = any(
            inspect.isclass(c) and issubclass(c, DepthMiddleware) for c in others
        )
        self._needs_sync_output = any(map(_is_sync_only, others))
        self._has_unknown_output_hook = any(map(_is_unknown_output_hook, others))
        # Such a hook might still edit a request that a worker has fingerprinted.
        self._fingerprint = (
            type(crawler.request_fingerprinter) is RequestFingerprinter
            and not self._has_unknown_output_hook
        )
        self._checked: set[Hashable] = set()
        self._runs: Runs | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> HandOff:
        return cls(crawler)

    def process_spider_input(self, response: Response) -> None:
        spider, request = self._crawler.spider, response.request
        middleware = self._crawler.get_downloader_middleware(OffloadMiddleware)
        assert spider and middleware
        if request is None:
            return
        offloader = middleware._offloader
        if self._runs is None:
            self._runs = Runs(offloader, spider, fingerprint=self._fingerprint)
        callback = find(spider, request)
        verdict = offloader.placement.decide(callback, request, len(response.body), offloader.pool)
        if verdict.where == REACTOR and not self._runs.moves_links(callback, verdict, response):
            offloader.ledger.kept(callback.name, verdict.kind, verdict.reason)
            return
        if callback.key not in self._checked:
            self._checked.add(callback.key)
            warn_on_generator_with_return_value(spider, callback.entry)
        detour: Any = _Detour(request, partial(self._start, self._runs, callback, verdict, request))
        response.request = detour

    def _start(
        self, runs: Runs, callback: Callback, verdict: Verdict, request: Request, response: Response
    ) -> Any:
        """Scrapy calls this in place of the callback."""
        response.request = request
        late_depth = self._sets_depth and "depth" not in request.meta
        run = partial(runs.run, callback, verdict, response, late_depth)
        # A generator's body runs once the spider middlewares iterate, and must see what they have
        # written by then. Scrapy's own write only the depth, which a run can imitate. That is
        # worth it: from the first iteration, Scrapy keeps CONCURRENT_ITEMS tasks waiting.
        if not self._has_unknown_output_hook:
            return run()
        is_lazy = callback.is_generator or callback.key in runs.trips.lazy
        if callback.crawls or callback.rule or (is_lazy and not self._needs_sync_output):
            return _lazily(run)
        return run()


async def _lazily(run: Callable[[], Any]) -> AsyncIterator[Any]:
    output = await run()
    if isinstance(output, AsyncIterator):
        async for result in output:
            yield result
    else:
        for result in output:
            yield result


class _Detour:
    """Is ``response.request`` for the moment until Scrapy takes the callback from it."""

    def __init__(self, request: Request, callback: Callable[..., Any]) -> None:
        self._request = request
        self.callback = callback
        self.cb_kwargs: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


def _spider_middlewares(settings: BaseSettings) -> list[Any]:
    priorities = settings.getwithbase("SPIDER_MIDDLEWARES")
    return [load_object(path) for path in build_component_list(priorities)]


def _is_unknown_output_hook(middleware: object) -> bool:
    is_known = middleware.__module__.startswith(("scrapy.", "scrapy_offparse."))
    has_hook = hasattr(middleware, "process_spider_output") or not inspect.isclass(middleware)
    return has_hook and not is_known


def _is_sync_only(middleware: object) -> bool:
    """Older Scrapy allows these, and warns if an async generator reaches one."""
    method = getattr(middleware, "process_spider_output", None)
    if method is None or hasattr(middleware, "process_spider_output_async"):
        return False
    return not inspect.isasyncgenfunction(method)
