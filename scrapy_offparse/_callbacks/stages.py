"""A stage is the user's code with an owner. Finds the one behind a request."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any

from scrapy import Request, Spider
from scrapy.spiders import CrawlSpider, CSVFeedSpider, Rule, XMLFeedSpider

from scrapy_offparse._compat import spiders
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._marks import IN_WORKER, bare, mark_of

_TARGETS = {CrawlSpider: "parse_start_url", XMLFeedSpider: "parse_node", CSVFeedSpider: "parse_row"}


@dataclass(slots=True)
class Stage:
    owner: str
    """The name under which the object that it belongs to has its places."""
    entry: Callable[..., Any]
    """What Scrapy calls."""
    target: Callable[..., Any] | None
    """The user's function that the entry leads to. A rule may have none."""
    name: str
    key: Hashable
    """The same for all requests that run the same code, though each may have its own lambda."""

    @property
    def is_marked(self) -> bool:
        return mark_of(self.target) == IN_WORKER


@dataclass(slots=True)
class Callback(Stage):
    rule: Rule | None = None
    is_direct: bool = True
    """False if the entry does work of its own first, as a feed spider's does."""
    crawls: bool = False
    """Whether a CrawlSpider's rules go on to extract links from the page."""

    @property
    def lists_sitemap(self) -> bool:
        return spiders.is_sitemap_callback(self.entry)


def describe(spider: Spider, function: Callable[..., Any]) -> Callback:
    written = bare(function)
    name = getattr(written, "__name__", type(written).__name__)
    key: Any = (name, getattr(written, "__code__", type(written)))
    method = function.func if isinstance(function, partial) else function
    if isinstance(method, MethodType) and method.__self__ is spider:
        key = method.__func__  # methods under one decorator may share a name and code
    return Callback(SPIDER, function, function, f"{type(spider).__name__}.{name}", key)


def find(spider: Spider, request: Request) -> Callback:
    entry = request.callback
    if entry is None:
        owner = spiders.owner_of_default_callback(spider)
        target = getattr(spider, _TARGETS.get(owner, "parse"), None)
        callback = describe(spider, target or spiders.default_callback(spider))
        callback.entry = spiders.default_callback(spider)
        if owner is not Spider:
            callback.key = (owner, callback.key)
            callback.crawls, callback.is_direct = owner is CrawlSpider, False
        return callback
    if isinstance(spider, CrawlSpider) and entry == spiders.rule_callback(spider):
        index, rules = request.meta.get("rule"), spiders.rules(spider)
        if isinstance(index, int) and 0 <= index < len(rules):
            rule = rules[index]
            target = rule.callback if callable(rule.callback) else None
            name = f"{type(spider).__name__}.rules[{index}]"
            if target:
                name = describe(spider, target).name
            return Callback(
                SPIDER, entry, target, name, (index, name, rule.follow), rule, crawls=rule.follow
            )
    return describe(spider, entry)
