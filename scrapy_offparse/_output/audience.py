"""Who, apart from Scrapy's own components, sees a callback's output on its way."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import cache, partial
from types import FunctionType
from typing import Any

from scrapy import signals
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.request import RequestFingerprinter

from scrapy_offparse._compat import engine, scheduling
from scrapy_offparse._state.mentions import assigned, mentioned

_REQUEST_SIGNALS = ("request_scheduled", "request_dropped")
_ITEM_SIGNALS = ("item_scraped", "item_dropped", "item_error")
_OUTPUT_HOOKS = ("process_spider_output", "process_spider_output_async")
# What these do to a request is known. One that a later Scrapy adds counts as anybody's.
_KNOWN_MIDDLEWARES = {
    f"scrapy.spidermiddlewares.{name}"
    for name in ("depth", "httperror", "metacopy", "referer", "start", "urllength")
}


class Audience:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self.hooks = [
            middleware
            for middleware in engine.spider_middlewares(crawler)
            if type(middleware).__module__ not in _KNOWN_MIDDLEWARES
            and any(hasattr(middleware, hook) for hook in _OUTPUT_HOOKS)
        ]
        """The spider middlewares that run between one yield and the next."""

    def of_requests(self) -> str | None:
        """Something that could see or change a request before the duplicate filter drops it."""
        crawler = self._crawler
        if self.hooks:
            return f"the spider middleware {type(self.hooks[0]).__name__}"
        if not _is_stock(scheduling.scheduler(crawler), Scheduler):
            return f"the scheduler {_name(scheduling.scheduler(crawler))}"
        dupefilter = scheduling.duplicate_filter(crawler)
        if not _is_stock(dupefilter, RFPDupeFilter):
            return f"the duplicate filter {_name(dupefilter)}"
        for fingerprinter in (crawler.request_fingerprinter, dupefilter.fingerprinter):
            if not _is_stock(fingerprinter, RequestFingerprinter):
                return f"the fingerprinter {_name(fingerprinter)}"
        for name in _REQUEST_SIGNALS:
            for receiver in scheduling.receivers(crawler, getattr(signals, name)):
                if _name(getattr(receiver, "__self__", None)) != _OFFSITE:
                    return f"{getattr(receiver, '__qualname__', receiver)}, a receiver of {name}"
        return None

    def may_read(self, names: set[str], *, in_step: bool) -> str | None:
        """A component whose code mentions one of the names, and that runs before the callback ends.

        Only spider middlewares do, unless Scrapy handles the output ``in_step`` with the callback.
        """
        for name, code in self._components(in_step) if names else ():
            if not names.isdisjoint(mentioned(*code)):
                return name
        return None

    def writers(self, *, in_step: bool) -> Iterator[tuple[str, frozenset[str]]]:
        """The same components, each with the names that its code writes to."""
        return ((name, assigned(*code)) for name, code in self._components(in_step))

    def _components(self, in_step: bool) -> Iterator[tuple[str, tuple[Any, Any, Any]]]:
        components = list(self.hooks)
        spider: Any = type(self._crawler.spider)
        if in_step:
            components += engine.pipelines(self._crawler)
            for name in (*_REQUEST_SIGNALS, *_ITEM_SIGNALS):
                components += scheduling.receivers(self._crawler, getattr(signals, name))
        for component in components:
            while isinstance(component, partial):
                component = component.func
            code = getattr(component, "__func__", component)
            owner = getattr(component, "__self__", component)
            cls: Any = None if isinstance(owner, FunctionType) else type(owner)
            start: Any = code if inspect.isfunction(code) else cls
            yield getattr(component, "__qualname__", type(component).__name__), (start, cls, spider)


_OFFSITE = "scrapy.downloadermiddlewares.offsite.OffsiteMiddleware"


def _name(component: object) -> str:
    return f"{type(component).__module__}.{type(component).__qualname__}"


def _is_stock(component: object, cls: Any) -> bool:
    return _methods(cls).isdisjoint(getattr(component, "__dict__", ())) and type(component) is cls


@cache
def _methods(cls: type) -> frozenset[str]:
    return frozenset(name for name, member in vars(cls).items() if inspect.isfunction(member))
