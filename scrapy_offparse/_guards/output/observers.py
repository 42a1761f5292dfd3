"""Who, apart from Scrapy's own components, sees a callback's output on its way."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from scrapy import signals
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.request import RequestFingerprinter

from scrapy_offparse._compat import engine, scheduling, scraper
from scrapy_offparse._guards.code.sites import Use
from scrapy_offparse._guards.code.usage import Touches, touches_of
from scrapy_offparse._guards.output import log_readers

_REQUEST_SIGNALS = ("request_scheduled", "request_dropped")
_ITEM_SIGNALS = ("item_scraped", "item_dropped", "item_error")
# What these do to a request is known. One that a later Scrapy adds counts as anybody's.
_KNOWN_MIDDLEWARES = {
    f"scrapy.spidermiddlewares.{name}"
    for name in ("depth", "httperror", "metacopy", "referer", "start", "urllength")
}


class Observer(NamedTuple):
    name: str
    owner: object
    touches: Touches
    entry: object


def is_scrapys_hook(hook: Any) -> bool:
    owner, function = (
        getattr(hook, "__self__", None),
        inspect.unwrap(getattr(hook, "__func__", hook)),
    )
    if type(owner).__module__ not in _KNOWN_MIDDLEWARES:
        return False
    home = getattr(function, "__globals__", {}).get("__name__", "")
    return bool(home.startswith("scrapy.spidermiddlewares."))


class Observers:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._hooks = [p for p in scraper.output_hooks(crawler) if not all(map(is_scrapys_hook, p))]
        self.has_hooks = bool(self._hooks)
        """Whether a spider middleware of the user's runs between one yield and the next."""
        processor = engine.pipelines(crawler)[0]
        self._pipelines = scraper.item_hooks(crawler) or [getattr(processor, "process_item", None)]
        self._known: dict[tuple[int, int], Observer] = {}

    def of_requests(self, *, past_hooks: bool = False) -> str | None:
        """Something that could see or change a request before the duplicate filter drops it."""
        crawler = self._crawler
        if self._hooks and not past_hooks:
            owner = getattr(self._hooks[0][0], "__self__", None)
            return f"the spider middleware {type(owner).__name__}"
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

    def on_reactor(self, *, hooks: bool, pipelines_from: int | None) -> list[Observer]:
        """The user's code that gets a job's output on the reactor.

        With ``pipelines_from``, that includes the pipelines from that one on, and the receivers.
        """
        crawler = self._crawler
        entries = [each for pair in self._hooks for each in pair] if hooks else []
        if pipelines_from is not None:
            entries += self._pipelines[pipelines_from:]
            for name in (*_REQUEST_SIGNALS, *_ITEM_SIGNALS):
                entries += scheduling.receivers(crawler, getattr(signals, name))
        return list(map(self._observer, entries))

    def of_log(self, loggers: Iterable[str]) -> list[Observer]:
        """The user's code that finishes the lines of those loggers."""
        parts = [part for name in loggers for part in log_readers.parts_for(name)]
        spider = self._crawler.spider
        texts = [getattr(spider, name) for name in ("__str__", "__repr__")]
        entries = [
            f for p in (*parts, logging.getLogRecordFactory()) for f in log_readers.functions_of(p)
        ]
        entries += [
            each for each in texts if inspect.ismethod(each) and not log_readers.is_stock(each)
        ]
        names = {name: Use.OTHER for p in parts for name in log_readers.attributes_in_format(p)}
        in_format = Observer("the log's format", None, Touches(others=names), None)
        return [*map(self._observer, entries), in_format]

    def editor_of_items(self, pipelines_from: int) -> Observer | None:
        """One that may change an item in place, from that pipeline on."""
        entries = self._pipelines[pipelines_from:]
        for name in _ITEM_SIGNALS:
            entries += scheduling.receivers(self._crawler, getattr(signals, name))
        return next((each for each in map(self._observer, entries) if each.touches.edits), None)

    def _observer(self, entry: Any) -> Observer:
        owner = getattr(entry, "__self__", None)
        key = id(getattr(entry, "__func__", entry)), id(owner)
        if key not in self._known:
            crawler = self._crawler
            skipped = set(map(id, (crawler, crawler.stats, crawler.settings)))
            name = getattr(entry, "__qualname__", type(entry).__name__)
            self._known[key] = Observer(
                name, owner, touches_of(entry, crawler.spider, skipped), entry
            )
        return self._known[key]


OF_EVERY_SPIDER = ("crawler", "settings", "logger")
_OFFSITE = "scrapy.downloadermiddlewares.offsite.OffsiteMiddleware"


def _name(component: object) -> str:
    return f"{type(component).__module__}.{type(component).__qualname__}"


def _is_stock(component: object, cls: Any) -> bool:
    return _methods(cls).isdisjoint(getattr(component, "__dict__", ())) and type(component) is cls


@cache
def _methods(cls: type) -> frozenset[str]:
    return frozenset(name for name, member in vars(cls).items() if inspect.isfunction(member))
