"""A CrawlSpider's link extraction, for pages whose callback didn't take it along to a worker."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.http import HtmlResponse, Response
from scrapy.utils.asyncgen import as_async_generator

from scrapy_offparse._compat import requests, spiders
from scrapy_offparse._config import Config
from scrapy_offparse._links import following
from scrapy_offparse._links.delivery import Delivery
from scrapy_offparse._links.extraction import extract_all, is_known
from scrapy_offparse._stages import Callback
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.prebuilding import STALLING_SIZE, Trees

Follow = Callable[[Callable[[], Any]], Any]


class Rules:
    def __init__(self, spider: Any, config: Config, trees: Trees, reporter: Reporter) -> None:
        self._spider = spider
        self._config = config
        self._trees = trees
        self._reporter = reporter
        self.delivery = Delivery(spider.crawler, reporter)

    def are_ours(self, callback: Callback, response: Response) -> bool:
        """Whether we extract this page's links in CrawlSpider's stead."""
        if not callback.crawls:
            return False
        if not isinstance(response, HtmlResponse) or not spiders.follows_links(self._spider):
            return False
        if not spiders.crawls_as_stock(self._spider) or not requests.FOLLOWING_IN_SHORT.is_stock():
            self._explain("overrides how CrawlSpider follows links")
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
        errors = []
        try:
            async for result in as_async_generator(output):
                yield result
        except Exception as error:
            if not spiders.follows_after_an_error():
                raise
            errors.append(error)
        async for request in as_async_generator(await self._requests(response, follow)):
            yield request
        if errors:
            raise errors.pop()

    async def _requests(
        self, response: Any, follow: Follow
    ) -> Iterable[Request | None] | AsyncIterator[Request]:
        """``process_links`` and ``process_request`` run on the reactor, as these are read."""
        spider = self._spider
        extractors = [rule.link_extractor for rule in spiders.rules(spider)]
        links = await self._extract(response, extractors)
        if [id(rule.link_extractor) for rule in spiders.rules(spider)] != [*map(id, extractors)]:
            links = None  # the rules changed meanwhile
        # Sifting reads ahead, so a hook would run before the earlier requests are scheduled.
        if not spiders.follows_without_hooks(spider) or not self.delivery.can_sift():
            return follow(partial(spiders.requests_to_follow, spider, response, links))  # type: ignore[no-any-return]
        drafts = follow(partial(following.requests_to_follow, spider, response, links, drafts=True))
        return self.delivery.sifted(drafts, response)

    async def _extract(self, response: Any, extractors: list[Any]) -> Any:
        """Each rule's links, or None to leave them to Scrapy."""
        config, size = self._config, len(response.body)
        if spiders.has_rules_for_some_pages(self._spider):
            return None
        if not all(map(is_known, extractors)):
            return self._explain("has a link extractor that runs code of its own")
        # While a pool extracts them, other pages' callbacks run. No hook of this page may notice.
        if not spiders.follows_without_hooks(self._spider) or self.delivery.has_hooks:
            return extract_all(response, extractors)
        # Moving fast extraction costs a busy reactor as much as doing it.
        moves = config.offload_all or size >= STALLING_SIZE or not self._trees.load.is_busy
        if moves and size >= config.min_tree_size and self._trees.threads.work:
            self._reporter.count("links/thread")
            return await self._trees.in_thread(size, extract_all, response, extractors)
        return extract_all(response, extractors)

    def _explain(self, reason: str) -> None:
        message = "%s %s, so links are extracted on the reactor when the callback runs there."
        name = type(self._spider).__name__
        self._reporter.say_once("links", logging.INFO, message, name, reason)
