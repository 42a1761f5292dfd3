"""A CrawlSpider's link extraction, for pages whose callback didn't take it along to a worker."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from scrapy.http import HtmlResponse, Response
from scrapy.utils.asyncgen import as_async_generator

from scrapy_offparse._compat import requests, spiders
from scrapy_offparse._links import following
from scrapy_offparse._links.delivery import Delivery
from scrapy_offparse._links.extraction import links_of
from scrapy_offparse._stages import Callback
from scrapy_offparse._stats import Reporter

Follow = Callable[[Callable[[], Any]], Any]


class Rules:
    def __init__(self, spider: Any, reporter: Reporter) -> None:
        self._spider = spider
        self._reporter = reporter
        self.delivery = Delivery(spider.crawler, reporter)

    def are_ours(self, callback: Callback, response: Response) -> bool:
        """Whether we extract this page's links in CrawlSpider's stead."""
        if not callback.crawls:
            return False
        if not isinstance(response, HtmlResponse) or not spiders.follows_links(self._spider):
            return False
        if not spiders.crawls_as_stock(self._spider) or not requests.FOLLOWING_IN_SHORT.is_stock():
            message = "%s overrides how CrawlSpider follows links, so on the reactor that is slow."
            self._reporter.say_once("links", logging.INFO, message, type(self._spider).__name__)
            return False
        return True

    def sifts_sitemap(self, callback: Callback) -> bool:
        # Sifting reads ahead, so a hook would run before the earlier requests are scheduled.
        is_plain = callback.lists_sitemap and spiders.lists_as_stock(self._spider)
        return is_plain and self.delivery.can_sift()

    def call_without_links(self, callback: Callback, response: Response) -> Any:
        kwargs = {**(callback.rule.cb_kwargs if callback.rule else {}), **response.cb_kwargs}
        return self._spider.parse_with_rules(response, callback.target, kwargs, follow=False)

    async def then_links(
        self, output: Any, response: Response, follow: Follow
    ) -> AsyncIterator[Any]:
        """``follow`` makes the call that gives the requests, and may look at them."""
        try:
            async for result in as_async_generator(output):
                yield result
        except Exception:
            if spiders.follows_after_an_error():
                async for request in self._requests(response, follow):
                    yield request
            raise
        async for request in self._requests(response, follow):
            yield request

    def _requests(self, response: Response, follow: Follow) -> AsyncIterator[Any]:
        """Not in a thread, since the next page's callback may change the rules."""
        spider = self._spider
        if not spiders.follows_links(spider):  # the callback may have ended that
            return as_async_generator(())
        # Sifting reads ahead, so a hook would run before the earlier requests are scheduled.
        if not spiders.follows_without_hooks(spider) or not self.delivery.can_sift():
            made = follow(partial(spiders.requests_to_follow, spider, response, links_of))
            return as_async_generator(made)
        make = partial(following.requests_to_follow, spider, response, links_of, drafts=True)
        return self.delivery.sifted(follow(make), response)
