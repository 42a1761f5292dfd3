"""Who, apart from Scrapy's own components, sees a callback's output on its way."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse
from typing import Any, NamedTuple

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object

from scrapy_offparse._compat import engine, scheduling, scraper
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.sites import Use
from scrapy_offparse._guards.code.usage import Touches, touches_of
from scrapy_offparse._guards.output import log_readers

_REQUEST_SIGNALS = ("request_scheduled", "request_dropped")
_OF_CLASSES = ("LOG_FORMATTER", "SCHEDULER", "DUPEFILTER_CLASS", "REQUEST_FINGERPRINTER_CLASS")
_ITEM_SIGNALS = ("item_scraped", "item_dropped", "item_error")


class Observer(NamedTuple):
    name: str
    owner: object
    touches: Touches
    entry: object


_DOMAINS = "allowed_domains"
_HOSTS = (_DOMAINS, "host_regex")
# From Scrapy 2.20 on, it reads the spider's list again for each request.
_OFFSITE = Observer("the offsite middleware", None, Touches(others={_DOMAINS: Use.LOOK}), None)


class Observers:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._hooks = scraper.users_hooks(crawler)
        self.has_hooks = bool(self._hooks)
        """Whether a spider middleware of the user's runs between one yield and the next."""
        processor = engine.pipelines(crawler)[0]
        self._pipelines = scraper.item_hooks(crawler) or [getattr(processor, "process_item", None)]
        self._has_feeds = bool(crawler.settings.getdict("FEEDS"))
        self._methods = list(_called_for_outputs(crawler))
        # Scrapy's own spider middleware calls these between two yields.
        policies = crawler.settings.getdict("REFERRER_POLICIES").values()
        self._policies = list(_methods_of([crawler.settings["REFERRER_POLICY"], *policies]))
        self._known: dict[tuple[int, int], Observer] = {}

    def on_reactor(self, *, hooks: bool, pipelines_from: int | None) -> list[Observer]:
        """The user's code that gets a job's output on the reactor.

        With ``pipelines_from``, that includes the pipelines from that one on, and the receivers.
        """
        crawler = self._crawler
        entries = [*self._policies, *(self._hooks if hooks else ())]
        if pipelines_from is None:
            return list(map(self._observer, entries))
        entries += [*self._pipelines[pipelines_from:], *self._methods]
        for name in (*_REQUEST_SIGNALS, *_ITEM_SIGNALS):
            entries += scheduling.receivers(crawler, getattr(signals, name))
        return [*map(self._observer, entries), _OFFSITE]

    def of_fields(self, serializers: Iterable[Any]) -> list[Observer]:
        """Those that the feeds call as an item is exported."""
        return list(map(self._observer, serializers)) if self._has_feeds else []

    def editor_of_domains(self) -> Observer | None:
        """A pipeline or receiver that may change which of a page's later requests are offsite."""
        domains = id(getattr(self._crawler.spider, _DOMAINS, self))
        for each in self.on_reactor(hooks=False, pipelines_from=0):
            named = (each.touches.may_write(n, is_its_own=False, is_mutable=True) for n in _HOSTS)
            if domains in each.touches.objects or any(named):
                return each
        return None

    def of_log(self, loggers: Iterable[str]) -> list[Observer]:
        """The user's code that finishes the lines of those loggers."""
        parts = [part for name in loggers for part in log_readers.parts_for(name)]
        spider = self._crawler.spider
        texts = [getattr(spider, name) for name in ("__str__", "__repr__")]
        entries = [function for part in parts for function in log_readers.functions_of(part)]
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


def _called_for_outputs(crawler: Crawler) -> Iterator[Any]:
    """The project's methods with which Scrapy logs and exports an item, or schedules a request."""
    settings, feeds = crawler.settings, crawler.settings.getdict("FEEDS").values()
    yield from _methods_of(settings[name] for name in _OF_CLASSES)
    yield from _methods_of(feed.get("item_filter") for feed in feeds)
    yield from _methods_of(settings.getdict("FEED_EXPORTERS").values() if feeds else ())


def _methods_of(paths: Iterable[Any]) -> Iterator[Any]:
    for path in paths:
        with suppress(Exception):  # it names no class, or one that Scrapy can't use either
            for cls in filterfalse(origins.is_library_code, load_object(path).__mro__):
                yield from filter(inspect.isfunction, vars(cls).values())


OF_EVERY_SPIDER = ("crawler", "settings", "logger")
