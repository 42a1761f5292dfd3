"""The two markers, and finding the user's function behind a request."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any, TypeVar

from scrapy import Request, Spider
from scrapy.spiders import CrawlSpider, CSVFeedSpider, Rule, XMLFeedSpider

from scrapy_offparse._compat import http as _scrapy

_F = TypeVar("_F", bound=Callable[..., Any])

_MARK = "_offparse_runs"
IN_WORKER, ON_REACTOR = "in_worker", "on_reactor"
_TARGETS = {CrawlSpider: "parse_start_url", XMLFeedSpider: "parse_node", CSVFeedSpider: "parse_row"}


def in_worker(callback: _F) -> _F:
    """Always run this callback in the pool.

    In the thread pool it runs on the real spider, and you vouch that it is thread-safe. In the
    process pool, needing the reactor raises `TransferError`. Calling it yourself is a plain call.
    """
    if is_async(callback):
        raise TypeError(
            f"@in_worker can't move {callback.__qualname__}: an async def needs the reactor. "
            "Use `await self.offload(function, response)` inside it."
        )
    return _mark(callback, IN_WORKER)


def on_reactor(callback: _F) -> _F:
    """Never run this callback in the pool. Its tree is still built in a thread."""
    return _mark(callback, ON_REACTOR)


def _mark(callback: _F, mark: str) -> _F:
    if mark_of(callback) not in (None, mark):
        raise TypeError(f"{callback.__qualname__} is marked both @in_worker and @on_reactor.")
    setattr(getattr(callback, "__func__", callback), _MARK, mark)
    return callback


def mark_of(function: object) -> str | None:
    mark = getattr(function, _MARK, None) or getattr(_bare(function), _MARK, None)
    return mark if isinstance(mark, str) else None


def is_async(function: object) -> bool:
    return any(
        inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f)
        for f in (function, _bare(function))
    )


def _bare(function: Any) -> Any:
    """The function as it was written, under any partial, binding and decorators."""
    while isinstance(function, partial):
        function = function.func
    function = getattr(function, "__func__", function)
    return inspect.unwrap(function) if hasattr(function, "__wrapped__") else function


@dataclass(slots=True)
class Callback:
    entry: Callable[..., Any]
    """What Scrapy calls."""
    target: Callable[..., Any] | None
    """The user's function that the entry leads to. A rule may have none."""
    name: str
    key: Hashable
    """The same for all requests that run the same code, though each may have its own lambda."""
    rule: Rule | None = None
    crawls: bool = False
    """Whether a CrawlSpider's rules go on to extract links from the page."""

    @property
    def is_generator(self) -> bool:
        """Whether the work starts only once Scrapy iterates over the result."""
        return self.crawls or bool(self.rule) or inspect.isgeneratorfunction(_bare(self.target))


def describe(spider: Spider, function: Callable[..., Any]) -> Callback:
    bare = _bare(function)
    name = getattr(bare, "__name__", type(bare).__name__)
    key: Any = (name, getattr(bare, "__code__", type(bare)))
    method = function.func if isinstance(function, partial) else function
    if isinstance(method, MethodType) and method.__self__ is spider:
        key = method.__func__  # methods under one decorator may share a name and code
    return Callback(function, function, f"{type(spider).__name__}.{name}", key)


def find(spider: Spider, request: Request) -> Callback:
    entry = request.callback
    if entry is None:
        owner = _scrapy.owner_of_default_callback(spider)
        callback = describe(spider, getattr(spider, _TARGETS.get(owner, "parse")))
        callback.entry = _scrapy.default_callback(spider)
        if owner is not Spider:
            callback.key = (owner, callback.key)
            callback.crawls = owner is CrawlSpider
        return callback
    if isinstance(spider, CrawlSpider) and entry == _scrapy.rule_callback(spider):
        index, rules = request.meta.get("rule"), _scrapy.rules(spider)
        if isinstance(index, int) and 0 <= index < len(rules):
            rule = rules[index]
            target = rule.callback if callable(rule.callback) else None
            name = f"{type(spider).__name__}.rules[{index}]"
            if target:
                name = describe(spider, target).name
            return Callback(entry, target, name, (index, name, rule.follow), rule, rule.follow)
    return describe(spider, entry)
