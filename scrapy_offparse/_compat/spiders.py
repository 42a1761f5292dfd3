"""The private steps between a response and its callback, in Scrapy's spider classes."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response
from scrapy.link import Link
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

_CRAWL_STEPS = ("_parse", "_callback", "parse_with_rules", "_requests_to_follow")
FOLLOW_STEP = "_requests_to_follow"
Extract = Callable[[Any, Any], list[Link]]
"""Takes a rule's link extractor and a response."""


def default_callback(spider: Spider) -> Callable[..., Any]:
    return spider._parse


def owner_of_default_callback(spider: Spider) -> type:
    return next(cls for cls in type(spider).__mro__ if "_parse" in vars(cls))


def rule_callback(spider: CrawlSpider) -> Callable[..., Any]:
    """The callback of every request that a rule makes."""
    return spider._callback


def is_sitemap_callback(callback: object) -> bool:
    return getattr(callback, "__func__", None) is SitemapSpider._parse_sitemap


def rules(spider: CrawlSpider) -> Sequence[Rule]:
    return spider._rules


def follows_links(spider: CrawlSpider) -> bool:
    return getattr(spider, "_follow_links", False)


def crawls_as_stock(spider: CrawlSpider) -> bool:
    """Whether the way from a response to its links is still CrawlSpider's own."""
    return all(
        getattr(getattr(spider, step), "__func__", None) is getattr(CrawlSpider, step)
        for step in _CRAWL_STEPS
    )


@cache
def follows_after_an_error() -> bool:
    """Whether a page's links are followed even if its callback has raised."""

    def fail(response: Response) -> None:
        raise LookupError

    view: Any = SimpleNamespace(_follow_links=True, _requests_to_follow=lambda _: [None])
    outputs: Any = CrawlSpider.parse_with_rules(view, Response("data:,"), fail, {})
    yielded = 0
    while True:
        try:
            next(outputs.__anext__().__await__())
        except StopIteration:
            yielded += 1
        except LookupError:
            return bool(yielded)


def lists_as_stock(spider: SitemapSpider) -> bool:
    """Whether no code of the user's runs between a sitemap's requests."""
    hooks = (name for name in ("sitemap_filter", "sitemap_request") if hasattr(SitemapSpider, name))
    return all(
        getattr(getattr(spider, name), "__func__", None) is getattr(SitemapSpider, name)
        for name in hooks
    )


def builds_as_stock(spider: CrawlSpider) -> bool:
    return getattr(spider._build_request, "__func__", None) is CrawlSpider._build_request


def build_request(spider: CrawlSpider, rule_index: int, link: Link) -> Request:
    return CrawlSpider._build_request(spider, rule_index, link)


def processes_requests(spider: CrawlSpider) -> bool:
    """Whether a rule has a ``process_request``."""
    none = Rule().process_request
    return any(rule.process_request is not none for rule in spider._rules)


def follows_without_hooks(spider: CrawlSpider) -> bool:
    """Whether no code of the user's runs between a page's links and their requests."""
    none = Rule().process_links
    processes_links = any(rule.process_links is not none for rule in spider._rules)
    return builds_as_stock(spider) and not processes_links and not processes_requests(spider)


def requests_to_follow(
    spider: CrawlSpider,
    response: Response,
    extract: Extract | None = None,
    build: Callable[[int, Link], Any] | None = None,
) -> Iterable[Any]:
    """CrawlSpider's requests for a page. Each rule is read at the moment when Scrapy would."""

    def quick(rule: Any) -> Any:
        assert extract
        twin = copy.copy(rule)
        twin.link_extractor = SimpleNamespace(extract_links=partial(extract, rule.link_extractor))
        return twin

    ready = map(quick, spider._rules) if extract else spider._rules
    view: Any = SimpleNamespace(_rules=ready, _build_request=build or spider._build_request)
    return CrawlSpider._requests_to_follow(view, response)


def self_test() -> bool:
    plain: Any = Spider("plain", parse=lambda response: response)
    ruled = CrawlSpider("ruled", rules=[Rule()])
    page = HtmlResponse("http://a.test/", body=b"<a href=a>A</a>", encoding="utf-8")
    (own,) = requests_to_follow(ruled, page)
    (given,) = requests_to_follow(ruled, page, lambda *_: [Link("http://a.test/given", "A")])
    return bool(
        own
        and given
        and default_callback(plain)(page) is page
        and owner_of_default_callback(ruled) is CrawlSpider
        and crawls_as_stock(ruled)
        and follows_without_hooks(ruled)
        and len(rules(ruled)) == 1
        and given.url.endswith("/given")
        and "_follow_links" in inspect.unwrap(CrawlSpider.from_crawler).__code__.co_names
        and own.callback == given.callback == rule_callback(ruled)
        and own.meta == given.meta
        and own.meta.items() >= {"rule": 0, "link_text": "A"}.items()
        and not is_sitemap_callback(own.callback)
    )
