"""A CrawlSpider's link extraction, for pages whose callback didn't take it along to a worker."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

from scrapy import Request
from scrapy.http import HtmlResponse, Response
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider

from scrapy_offparse._compat import http as _scrapy
from scrapy_offparse._dispatch.offloader import Offloader
from scrapy_offparse._dispatch.placement import PROCESS
from scrapy_offparse._process.parent.client import Work
from scrapy_offparse._process.wire.messages import Done
from scrapy_offparse.linkextractor import FastLinkExtractor


def are_movable(offloader: Offloader, spider: Any, response: Response) -> bool:
    if not isinstance(response, HtmlResponse) or not _scrapy.follows_links(spider):
        return False
    if not _scrapy.crawls_as_stock(spider):
        _explain(offloader, spider, "overrides how CrawlSpider follows links")
        return False
    return len(response.body) >= offloader.config.min_tree_size


async def follow(
    offloader: Offloader, spider: CrawlSpider, response: Response
) -> Iterable[Request | None]:
    """``process_links`` and ``process_request`` run on the reactor, as these are iterated over."""
    extractors = [rule.link_extractor for rule in _scrapy.rules(spider)]
    links = None
    if offloader.pool == PROCESS:
        links = await _in_process(offloader, spider, response, extractors)
    if links is None:
        if all(map(_is_thread_safe, extractors)):
            offloader.ledger.count("links/thread")
            links = await offloader.in_thread(len(response.body), _extract, response, extractors)
        else:
            _explain(offloader, spider, "has a link extractor that runs code of its own")
    return _scrapy.requests_to_follow(spider, response, links)


async def _in_process(
    offloader: Offloader, spider: CrawlSpider, response: Response, extractors: list[Any]
) -> Any:
    assert offloader.client
    loan = offloader.loan("links")
    if not loan.recalled:
        loan.include(offloader.client.lender.code_in(extractors))
    if loan.recalled or loan.reach.doubt:
        return None
    name = f"{type(spider).__name__}.rules"
    outcome, _ = await offloader.in_process(Work(name, loan, _extract, response, (extractors,), {}))
    if isinstance(outcome, Done):
        offloader.ledger.count("links/process")
        (links,) = outcome.recording.play()
        return links
    if outcome and outcome.lasting:
        offloader.client.recall(loan)
    return None


def _extract(response: Any, extractors: list[Any]) -> list[list[Link]] | None:
    try:
        return [extractor.extract_links(response) for extractor in extractors]
    except Exception:  # CrawlSpider meets it again, after yielding the earlier rules' requests
        return None


def _is_thread_safe(extractor: Any) -> bool:
    is_known = type(extractor) in (LinkExtractor, FastLinkExtractor)
    return is_known and _scrapy.process_value(extractor) is None


def _explain(offloader: Offloader, spider: CrawlSpider, reason: str) -> None:
    message = "%s %s, so links are extracted on the reactor when the callback runs there."
    offloader.ledger.say_once("links", logging.INFO, message, type(spider).__name__, reason)
