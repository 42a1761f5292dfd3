"""What the downloader middleware does with each request and response."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from scrapy_offparse import _setup
from scrapy_offparse._compat import engine, parts
from scrapy_offparse._config import Config
from scrapy_offparse._stages import Callback, find, opted_out
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.hosts import HostQueues
from scrapy_offparse._trees.prebuilding import Trees

_COUNTS_OF_OUTPUT = (
    *("item_scraped_count", "item_dropped_count", "scheduler/enqueued", "dupefilter/filtered"),
)


class DownloadHooks:
    def __init__(self, crawler: Crawler, config: Config, trees: Trees, reporter: Reporter) -> None:
        self._crawler = crawler
        self._in_order = config.in_order
        """Whether it is for `after` to keep a response until the page before it is through."""
        self._trees, self._budget = trees, trees.budget
        self._reporter = reporter
        self._sees_compressed = _setup.sees_compressed(crawler.settings, reporter)
        is_limited = crawler.settings.getint("CONCURRENT_REQUESTS")
        self._hosts = None if is_limited else HostQueues(crawler)
        self.is_likely_to_leave: Callable[[Callback, int], bool] = lambda callback, size: False

    def open(self) -> None:
        if self._in_order:
            wait = partial(self._budget.idle, self._outputs_handled)
            hook = partial(engine.wait_after_downloads, self._crawler, wait)
            self._in_order = not parts.passes("Keeping the order of retries", hook)

    async def before(self, request: Request) -> None:
        if self._hosts:
            await self._hosts.hold_request(request, self._budget)
        else:
            await self._budget.hold_request()

    async def after(self, request: Request, response: Response) -> None:
        self._trees.load.note_page()
        if self._in_order:
            await self._budget.idle(self._outputs_handled)
        if reason := self._reason_to_skip(request, response):
            return self._reporter.count(f"trees/skipped/{reason}")
        assert self._crawler.spider
        callback, size = find(self._crawler.spider, request), len(response.body)
        succeeded = 200 <= response.status < 300
        is_handed_over = succeeded or request.errback is None
        if is_handed_over and self.is_likely_to_leave(callback, size):
            self._trees.put_off.add(response)  # the tree is built where the callback runs
            return self._budget.expect(size)
        # Whether an error page's tree gets used says nothing about the others.
        key = callback.key if succeeded else (callback.key, "error")
        await self._trees.build(key, request, response)

    def _outputs_handled(self) -> list[object]:
        return list(map(self._crawler.stats.get_value, _COUNTS_OF_OUTPUT))

    def _reason_to_skip(self, request: Request, response: Response) -> str | None:
        if opted_out(request):
            return "opted_out"
        if request.callback is NO_CALLBACK:  # robots.txt, or a media pipeline's download
            return "no_callback"
        if not hasattr(response, "body"):  # it has gone to a file
            return "not_markup"
        if self._sees_compressed and b"Content-Encoding" in response.headers:
            return "compressed"
        return None
