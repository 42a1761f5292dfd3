"""A CrawlSpider's requests for a page, made by copying the first, or not made at all."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.link import Link
from scrapy.spiders import CrawlSpider

from scrapy_offparse._compat import requests, spiders
from scrapy_offparse._links.urls import is_plain

_is_plain = lru_cache(maxsize=1 << 15)(is_plain)
_LONGEST_KEPT = 300
_TEXTS = (str, requests.LINK_TEXT)


class Draft:
    """Stands for a request that differs from ``model`` in its URL and meta alone."""

    __slots__ = ("meta", "model", "url")

    def __init__(self, model: Request, url: str, meta: dict[str, Any]) -> None:
        self.model, self.url, self.meta = model, url, meta

    def request(self) -> Request:
        return requests.maker(self.model)(self.url, self.meta)


def requests_to_follow(
    spider: CrawlSpider,
    response: Response,
    extract: spiders.Extract | None = None,
    *,
    drafts: bool,
) -> Iterable[Any]:
    """For a spider that builds requests as stock. With ``drafts``, some may be a `Draft`."""
    if not (requests.FOLLOWING_IN_SHORT.is_stock() and requests.FOLLOWING.is_stock()):
        if extract is None:
            return getattr(CrawlSpider, spiders.FOLLOW_STEP)(spider, response)  # type: ignore[no-any-return]
        return spiders.requests_to_follow(spider, response, extract)
    drafts = drafts and not spiders.processes_requests(spider)
    models: dict[int, tuple[Request, requests.Maker]] = {}

    def build(rule_index: int, link: Link) -> Any:
        url, text = link.url, link.text
        is_simple = type(url) is str and len(url) <= _LONGEST_KEPT and type(text) in _TEXTS
        if not is_simple or not _is_plain(url, "utf-8"):
            return spiders.build_request(spider, rule_index, link)
        if rule_index not in models:
            first = spiders.build_request(spider, rule_index, link)
            models[rule_index] = first, requests.maker(first)
        model, make = models[rule_index]
        meta = {**model.meta, "link_text": text}
        return Draft(model, url, meta) if drafts else make(url, meta)

    return spiders.requests_to_follow(spider, response, extract, build)
