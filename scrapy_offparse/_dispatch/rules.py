"""A CrawlSpider's link extraction, for pages whose callback didn't take it along to a worker."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Iterable
from typing import Any

from scrapy import Request
from scrapy.http import HtmlResponse, Response

from scrapy_offparse._compat import spiders
from scrapy_offparse._config import AUTO
from scrapy_offparse._dispatch.delivery import Delivery
from scrapy_offparse._dispatch.offloader import Offloader
from scrapy_offparse._dispatch.prebuilding import STALLING_SIZE
from scrapy_offparse._dispatch.trips import call_in_process
from scrapy_offparse._links import following
from scrapy_offparse._links.extraction import extract_all, is_known
from scrapy_offparse._process.wire.messages import Refused


class Rules:
    def __init__(self, offloader: Offloader, spider: Any, delivery: Delivery) -> None:
        self._delivery = delivery
        self._offloader = offloader
        self._spider = spider
        self._can_travel = True

    def are_ours(self, response: Response) -> bool:
        """Whether we extract this page's links in CrawlSpider's stead."""
        if not isinstance(response, HtmlResponse) or not spiders.follows_links(self._spider):
            return False
        if not spiders.crawls_as_stock(self._spider):
            self._explain("overrides how CrawlSpider follows links")
            return False
        return len(response.body) >= self._offloader.config.min_tree_size

    async def follow(self, response: Any) -> Iterable[Request | None] | AsyncIterator[Request]:
        """``process_links`` and ``process_request`` run on the reactor, as these are read."""
        offloader, size = self._offloader, len(response.body)
        extractors = [rule.link_extractor for rule in spiders.rules(self._spider)]
        are_known, links = all(map(is_known, extractors)), None
        # Moving fast extraction costs a busy reactor as much as doing it.
        moves = offloader.config.offload_all or size >= STALLING_SIZE or not offloader.load.is_busy
        has_workers = offloader.workers.are_ready or offloader.config.pool != AUTO
        if (
            (moves or not are_known)
            and self._can_travel
            and (has_workers or offloader.config.offload_all)
        ):
            links = await self._in_process(response, extractors)
        if links is None and not are_known:
            self._explain("has a link extractor that runs code of its own")
        elif links is None and moves and offloader.threads.work:
            offloader.ledger.count("links/thread")
            links = await offloader.in_thread(size, extract_all, response, extractors)
        elif links is None:
            links = extract_all(response, extractors)
        spider = self._spider
        if [id(rule.link_extractor) for rule in spiders.rules(spider)] != [*map(id, extractors)]:
            return spiders.requests_to_follow(spider, response)  # the rules changed meanwhile
        # Thinning reads ahead, so a hook would run before the earlier requests are scheduled.
        if not spiders.follows_without_hooks(spider) or not self._delivery.can_thin():
            return spiders.requests_to_follow(spider, response, links)
        requests = following.requests_to_follow(spider, response, links, drafts=True)
        return self._delivery.thinned(requests, response)

    async def _in_process(self, response: Response, extractors: list[Any]) -> Any:
        name = f"{type(self._spider).__name__}.rules"
        outcome = await call_in_process(
            self._offloader, "links", name, extract_all, response, (extractors,), {}, vouched=False
        )
        if isinstance(outcome, list):
            self._offloader.ledger.count("links/process")
            return outcome[0]
        self._can_travel &= not isinstance(outcome, Refused) or outcome.excusable
        return None

    def _explain(self, reason: str) -> None:
        message = "%s %s, so links are extracted on the reactor when the callback runs there."
        name = type(self._spider).__name__
        self._offloader.ledger.say_once("links", logging.INFO, message, name, reason)
