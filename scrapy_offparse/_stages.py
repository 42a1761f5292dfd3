"""A stage is a callback, an output hook or a pipeline. Finds those of a request and a crawl."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.spiders import CrawlSpider, CSVFeedSpider, Rule, XMLFeedSpider

from scrapy_offparse._compat import scraper, spiders
from scrapy_offparse._machine import Recent
from scrapy_offparse._marks import IN_WORKER, bare, mark_of
from scrapy_offparse._reasons import Reason

_ITEMS_REMEMBERED = 128
_TARGETS = {CrawlSpider: "parse_start_url", XMLFeedSpider: "parse_node", CSVFeedSpider: "parse_row"}


@dataclass(slots=True)
class Stage:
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
    crawls: bool = False
    """Whether a CrawlSpider's rules go on to extract links from the page."""

    @property
    def lists_sitemap(self) -> bool:
        return spiders.is_sitemap_callback(self.entry)


class Role(enum.Enum):
    SCRAPYS_HOOK = enum.auto()
    HOOK = enum.auto()
    PIPELINE = enum.auto()


class Step(NamedTuple):
    """A stage after the callback, as a worker gets it."""

    role: Role
    functions: tuple[Any, ...]
    """One; or a hook's two, for plain and for async input."""
    takes_spider: bool


@dataclass(slots=True)
class LaterStage(Stage):
    step: Step
    owner: str = ""
    """The name under which its component's attributes are sent, if it may go to a worker."""
    obstacle: Reason | None = None
    """What keeps it on the reactor for good."""
    timings: Recent = field(default_factory=lambda: Recent(_ITEMS_REMEMBERED))
    """For an item on the reactor."""


def hooks_of(crawler: Crawler) -> tuple[LaterStage, ...]:
    def step(pair: tuple[Any, ...]) -> Step:
        role = Role.SCRAPYS_HOOK if all(map(scraper.is_scrapys_hook, pair)) else Role.HOOK
        return Step(role, pair, scraper.hook_takes_spider(crawler, pair[-1]))

    return tuple(_later(step(pair)) for pair in scraper.output_hooks(crawler))


def pipelines_of(crawler: Crawler) -> tuple[LaterStage, ...]:
    return tuple(
        _later(Step(Role.PIPELINE, (entry,), scraper.pipeline_takes_spider(crawler, entry)))
        for entry in scraper.item_hooks(crawler)
    )


def _later(step: Step) -> LaterStage:
    entry = step.functions[-1]
    owner = type(getattr(entry, "__self__", None)).__name__
    name = f"{owner}.{getattr(entry, '__name__', 'process_item')}"
    return LaterStage(entry, entry, name, name, step)


def opted_out(request: Request | None) -> bool:
    return request is not None and not request.meta.get("offparse", True)


def describe(spider: Spider, function: Callable[..., Any]) -> Callback:
    written = bare(function)
    name = getattr(written, "__name__", type(written).__name__)
    key: Any = (name, getattr(written, "__code__", type(written)))
    method = function.func if isinstance(function, partial) else function
    if isinstance(method, MethodType) and method.__self__ is spider:
        key = method.__func__  # methods under one decorator may share a name and code
    return Callback(function, function, f"{type(spider).__name__}.{name}", key)


def find(spider: Spider, request: Request) -> Callback:
    entry = request.callback
    if entry is None:
        owner = spiders.owner_of_default_callback(spider)
        target = getattr(spider, _TARGETS.get(owner, "parse"), None)
        callback = describe(spider, target or spiders.default_callback(spider))
        callback.entry = spiders.default_callback(spider)
        if owner is not Spider:
            callback.key = (owner, callback.key)
            callback.crawls = owner is CrawlSpider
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
                entry, target, name, (index, name, rule.follow), rule, crawls=rule.follow
            )
    return describe(spider, entry)
