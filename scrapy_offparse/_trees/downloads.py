"""What the downloader middleware does with each request and response."""

from __future__ import annotations

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from scrapy_offparse import _setup
from scrapy_offparse._callbacks.in_thread import InThread
from scrapy_offparse._callbacks.stages import find
from scrapy_offparse._config import Config
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.budget import Budget
from scrapy_offparse._trees.hosts import HostQueues
from scrapy_offparse._workers.costs import Load
from scrapy_offparse._workers.policy import Placement, opted_out

_COUNTS_OF_OUTPUT = (
    *("item_scraped_count", "item_dropped_count", "scheduler/enqueued", "dupefilter/filtered"),
)


class DownloadHooks:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        placement: Placement,
        load: Load,
        budget: Budget,
        threads: InThread,
        reporter: Reporter,
    ) -> None:
        self._crawler = crawler
        self._in_order = config.in_order
        self._placement = placement
        self._load = load
        self._budget = budget
        self._threads = threads
        self._reporter = reporter
        self._sees_compressed = _setup.sees_compressed(crawler.settings, reporter)
        is_limited = crawler.settings.getint("CONCURRENT_REQUESTS")
        self._hosts = None if is_limited else HostQueues(crawler)
        self.is_handing_over = False

    async def before(self, request: Request) -> None:
        if self._hosts:
            await self._hosts.hold_request(request, self._budget)
        else:
            await self._budget.hold_request()

    async def after(self, request: Request, response: Response) -> None:
        self._load.note_page()
        if self._in_order:
            await self._budget.idle(self._outputs_handled)
        if reason := self._reason_to_skip(request, response):
            return self._reporter.count(f"trees/skipped/{reason}")
        assert self._crawler.spider
        callback, size = find(self._crawler.spider, request), len(response.body)
        succeeded = 200 <= response.status < 300
        is_handed_over = self.is_handing_over and (succeeded or request.errback is None)
        if is_handed_over and self._placement.is_likely_to_leave(callback, size):
            self._threads.put_off.add(response)  # the tree is built where the callback runs
            return self._budget.expect(size)
        # Whether an error page's tree gets used says nothing about the others.
        key = callback.key if succeeded else (callback.key, "error")
        await self._threads.build_tree(key, request, response)

    def _outputs_handled(self) -> list[object]:
        return list(map(self._crawler.stats.get_value, _COUNTS_OF_OUTPUT))

    def _reason_to_skip(self, request: Request, response: Response) -> str | None:
        if opted_out(request):
            return "opted_out"
        if request.callback is NO_CALLBACK:  # robots.txt, or a media pipeline's download
            return "no_callback"
        if self._sees_compressed and b"Content-Encoding" in response.headers:
            return "compressed"
        return None
