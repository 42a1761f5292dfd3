"""The spider mixin."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from scrapy_offparse._config import Config, is_enabled
from scrapy_offparse._dispatch import handoff as _handoff
from scrapy_offparse._dispatch.callbacks import is_async
from scrapy_offparse._dispatch.offloader import Offloader, call_whole
from scrapy_offparse.middleware import HANDOFF, OffloadMiddleware

if TYPE_CHECKING:
    from typing_extensions import Self

_SCRAPER_LIMIT = "SCRAPER_SLOT_MAX_ACTIVE_SIZE"


class OffloadSpider(Spider):
    """A spider whose callbacks can run in the pool. It mixes: ``(OffloadSpider, CrawlSpider)``."""

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = super().from_crawler(crawler, *args, **kwargs)
        # Not in update_settings(), where a subclass's custom_settings would replace the entry.
        # Only "scrapy shell" has frozen the settings by now, and it calls no callback.
        if not crawler.settings.frozen and is_enabled(crawler.settings):
            _enable_handoff(crawler.settings)
        return spider

    async def offload(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Return ``function(response, *args, **kwargs)``, computed in the pool.

        A generator's results come back as a list. Outside a crawl this is a plain call.
        """
        if is_async(function):
            raise TypeError(f"offload() can't move {function!r}: an async def needs the reactor.")
        offloader = _offloader_of(self)
        if offloader is None:
            return call_whole(function, args, kwargs)
        return await offloader.call(self, function, args, kwargs)


def _enable_handoff(settings: BaseSettings) -> None:
    name = "SPIDER_MIDDLEWARES"
    if isinstance(settings[name], BaseSettings):
        settings[name].set(HANDOFF, _handoff.PRIORITY, "cmdline")
    else:
        entries = {**settings.getdict(name), HANDOFF: _handoff.PRIORITY}
        settings.set(name, entries, settings.getpriority(name) or 0)
    if settings.getpriority(_SCRAPER_LIMIT) == 0:
        # Responses in the pool count against this limit, and one large page would idle the rest.
        budget = Config.from_settings(settings).max_pending_bytes
        settings.set(_SCRAPER_LIMIT, max(budget, settings.getint(_SCRAPER_LIMIT)), "default")


def _offloader_of(spider: Spider) -> Offloader | None:
    crawler = getattr(spider, "crawler", None)
    if not isinstance(crawler, Crawler):
        return None
    try:
        middleware = crawler.get_downloader_middleware(OffloadMiddleware)
    except RuntimeError:  # no engine yet
        return None
    return middleware._offloader if middleware else None
