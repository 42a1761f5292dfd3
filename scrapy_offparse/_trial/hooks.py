"""The Scrapy components through which a recorder or a replayer steers a crawl.

engine - OuterDownloader - the project's middlewares - InnerDownloader - network
engine - OuterSpider     - the project's middlewares - InnerSpider     - callback
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import Settings

from scrapy_offparse._trial.model import Stage
from scrapy_offparse._trial.recording import INLINE, NUMBER, START, UNKNOWN

# Beyond any project's middlewares. The hand-off still comes after InnerSpider.
_FAR = 900_000
_drivers: WeakKeyDictionary[Crawler, Driver] = WeakKeyDictionary()


class Driver(ABC):
    """The recorder or the replayer of one crawl."""

    def __init__(self, crawler: Crawler, stage: Stage) -> None:
        self.crawler = crawler
        self.stage = stage
        _drivers[crawler] = self

    @staticmethod
    def of(crawler: Crawler) -> Any:
        return _drivers[crawler]

    def tick(self) -> None:
        with self.stage.progress.open("ab") as progress:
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

    def watch(self, response: Response, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        return outputs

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
            yield output
            if requests and not self.driver.wants_more_starts(requests):
                return

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        parent = response.meta.get(NUMBER, UNKNOWN)
        async for output in result:
            if isinstance(output, Request):
                output.meta[NUMBER] = self.driver.number(output, parent)
            yield output


class InnerSpider(_Hook):
    def process_spider_input(self, response: Response) -> None:
        self.driver.tick()
        self.driver.calling(response)

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        async for output in self.driver.watch(response, result):
            yield output

    def process_spider_exception(
        self, response: Response, exception: Exception
    ) -> Iterable[Any] | None:
        return self.driver.failed(response, exception)


def path_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_robots_check(request: Request) -> bool:
    first_url = request.meta.get("redirect_urls", [request.url])[0]
    return bool(request.meta.get("dont_obey_robotstxt") and first_url.endswith("/robots.txt"))
