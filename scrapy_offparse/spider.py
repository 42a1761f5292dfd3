"""The spider mixin."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from scrapy_offparse import _setup
from scrapy_offparse._callbacks.functions import Functions, call_whole
from scrapy_offparse._marks import is_async
from scrapy_offparse._stats import logger
from scrapy_offparse.middleware import OffloadMiddleware

if TYPE_CHECKING:
    from typing_extensions import Self

_CHECK = "scrapy_offparse._setup.MiddlewareCheck"


class OffloadSpider(Spider):
    """A spider whose callbacks can run in the pool. It mixes: ``(OffloadSpider, CrawlSpider)``."""

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = super().from_crawler(crawler, *args, **kwargs)
        # Not in update_settings(), where a subclass's custom_settings would replace the entry.
        if not crawler.settings.frozen:
            _enable_check(crawler.settings)
        elif problem := _setup.missing_middleware(crawler):  # as in "scrapy shell"
            logger.warning(problem)
        return spider

    async def offload(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Return ``function(response, *args, **kwargs)``, computed in the pool.

        A generator's results come back as a list. Outside a crawl this is a plain call.
        """
        if is_async(function):
            raise TypeError(f"offload() can't move {function!r}: an async def needs the reactor.")
        functions = _functions_of(self)
        if functions is None:
            return call_whole(function, args, kwargs)
        return await functions.offload(self, function, args, kwargs)


def _enable_check(settings: BaseSettings) -> None:
    name = "EXTENSIONS"
    if isinstance(settings[name], BaseSettings):
        settings[name].set(_CHECK, 0, "cmdline")
    else:
        settings.set(name, {**settings.getdict(name), _CHECK: 0}, settings.getpriority(name) or 0)


def _functions_of(spider: Spider) -> Functions | None:
    crawler = getattr(spider, "crawler", None)
    if not isinstance(crawler, Crawler):
        return None
    try:
        middleware = crawler.get_downloader_middleware(OffloadMiddleware)
    except RuntimeError:  # no engine yet
        return None
    return middleware._assembly.functions if middleware else None
