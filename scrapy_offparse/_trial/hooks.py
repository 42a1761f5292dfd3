"""The Scrapy components through which a recorder or a replayer steers a crawl.

engine - OuterDownloader - the project's middlewares - InnerDownloader - network
engine - OuterSpider     - the project's middlewares - InnerSpider     - callback

None has an output hook, listens for requests or replaces the scheduler of a replay: each of those
would keep work on the reactor that a real crawl moves.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.utils.asyncgen import as_async_generator

from scrapy_offparse._compat import parts, scraper
from scrapy_offparse._trial.model import CrawlSpec, TrialError
from scrapy_offparse._trial.recording import INLINE, NUMBER, START

# Beyond any project's middlewares. The hand-off still comes after InnerSpider.
_FAR = 900_000
_drivers: WeakKeyDictionary[Crawler, Driver] = WeakKeyDictionary()


class Driver(ABC):
    """The recorder or the replayer of one crawl."""

    def __init__(self, crawler: Crawler, spec: CrawlSpec) -> None:
        self.crawler = crawler
        self.spec = spec
        _drivers[crawler] = self
        self._sees_output = True
        # By then a pool has taken its own place there, so this comes to stand outside it.
        crawler.signals.connect(self._stand_after_middlewares, signals.engine_started)

    def _stand_after_middlewares(self) -> None:
        def around(chain: scraper.Chain) -> scraper.Chain:
            async def watched(response: Response, result: Any) -> AsyncIterator[Any]:
                outputs = await chain(response, result)
                is_async = isinstance(outputs, AsyncIterator)
                return self.watch(response, outputs if is_async else as_async_generator(outputs))

            return watched

        self._sees_output = parts.passes("A trial", partial(scraper.chain_self_test, self.crawler))
        if self._sees_output:
            stock = scraper.replace_chain(self.crawler, lambda *args: around(stock)(*args))

    def check(self) -> None:
        if not self._sees_output:
            raise TrialError("A trial can't see the spider's output in this version of Scrapy.")

    def fingerprint(self, request: Request) -> bytes:
        assert self.crawler.request_fingerprinter
        return self.crawler.request_fingerprinter.fingerprint(request)

    @staticmethod
    def of(crawler: Crawler) -> Any:
        return _drivers[crawler]

    def tick(self) -> None:
        with self.spec.progress.open("ab") as progress:
            progress.write(b".")

    def label(self, request: Request, parent: int) -> None:
        """Number a request that didn't come out of a callback, unless it is a further hop."""
        if NUMBER not in request.meta:
            request.meta[NUMBER] = self.number(request, parent)

    @abstractmethod
    def configure(self, settings: Settings) -> None:
        """Have the last word on the settings, after the spider and every other add-on."""

    @abstractmethod
    def number(self, request: Request, parent: int) -> int: ...

    @abstractmethod
    def wants_more_starts(self, so_far: int) -> bool: ...

    @abstractmethod
    async def download(self, request: Request, *, innermost: bool) -> Response | None: ...

    @abstractmethod
    def downloaded(self, request: Request, outcome: Response | Exception) -> None: ...

    @abstractmethod
    def calling(self, response: Response) -> None: ...

    @abstractmethod
    def result(self) -> object: ...

    @abstractmethod
    def watch(self, response: Response, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Number the requests among what the spider middlewares give."""

    def before_item(self) -> None:
        return None

    def failed(self, response: Response, error: Exception) -> Iterable[Any] | None:
        return None


class _Hook:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> _Hook:
        return cls(Driver.of(crawler))


class LastAddon(_Hook):
    ORDER = _FAR

    def update_settings(self, settings: Settings) -> None:
        self.driver.configure(settings)
        for name, hook, order in (
            ("DOWNLOADER_MIDDLEWARES", OuterDownloader, -_FAR),
            ("DOWNLOADER_MIDDLEWARES", InnerDownloader, _FAR),
            ("SPIDER_MIDDLEWARES", OuterSpider, -_FAR),
            ("SPIDER_MIDDLEWARES", InnerSpider, _FAR),
        ):
            settings[name][path_of(hook)] = order


class OuterDownloader(_Hook):
    async def process_request(self, request: Request) -> Response | None:
        if not _is_robots_check(request):
            self.driver.label(request, INLINE)
        return await self.driver.download(request, innermost=False)


class InnerDownloader(_Hook):
    async def process_request(self, request: Request) -> Response | None:
        return await self.driver.download(request, innermost=True)

    def process_response(self, request: Request, response: Response) -> Response:
        self.driver.downloaded(request, response)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        self.driver.downloaded(request, exception)


class OuterSpider(_Hook):
    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        requests = 0
        async for output in start:
            if isinstance(output, Request):
                output.meta[NUMBER] = self.driver.number(output, START)
                requests += 1
            else:
                self.driver.before_item()
            yield output
            if requests and not self.driver.wants_more_starts(requests):
                return


class InnerSpider(_Hook):
    def process_spider_input(self, response: Response) -> None:
        self.driver.tick()
        self.driver.calling(response)

    def process_spider_exception(
        self, response: Response, exception: Exception
    ) -> Iterable[Any] | None:
        return self.driver.failed(response, exception)


def path_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_robots_check(request: Request) -> bool:
    first_url = request.meta.get("redirect_urls", [request.url])[0]
    return bool(request.meta.get("dont_obey_robotstxt") and first_url.endswith("/robots.txt"))
