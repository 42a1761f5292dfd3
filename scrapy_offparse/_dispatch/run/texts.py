"""Has workers make the items' log lines and feed records, and uses those that are still right."""

from __future__ import annotations

import logging
import time
from collections import OrderedDict, defaultdict, deque
from functools import cached_property, partial
from operator import is_
from statistics import median
from typing import Any

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler

from scrapy_offparse import _tuning
from scrapy_offparse._compat import exporting, parts
from scrapy_offparse._dispatch.policy.costs import price_of
from scrapy_offparse._output import texts
from scrapy_offparse._output.processed import Processed
from scrapy_offparse._output.texts import Texts, Wanted
from scrapy_offparse._stats import Reporter

_MOST_KEPT, _TIMED = 4000, 32


class ReadyTexts:
    def __init__(self, crawler: Crawler, reporter: Reporter, *, weighs_cost: bool) -> None:
        self._crawler = crawler
        self._reporter = reporter
        self._ready: OrderedDict[int, tuple[list[Any], Wanted, tuple[Any, ...]]] = OrderedDict()
        """By an item's id. It isn't kept alive, and another with the same contents would do."""
        self._formatter = crawler.logformatter
        self._is_in_place = False
        self._price = _tuning.scaled(price_of(*_tuning.READY_RECORD)) * weighs_cost
        self._seconds: defaultdict[type, deque[float]] = defaultdict(partial(deque, maxlen=_TIMED))
        """What the latest records of each class of exporter took on the reactor."""

    @cached_property
    def _works(self) -> bool:
        return parts.passes("Serialising in workers", partial(exporting.self_test, self._crawler))

    def wanted(self) -> Wanted | None:
        if not self._works:
            return None
        formats = self._is_in_place or exporting.has_stock_formatter(self._crawler)
        for_log = formats and any(h.level <= logging.DEBUG for h in _writing_handlers())
        set_ups = []
        for exporter in exporting.exporters(self._crawler):
            if exporting.is_plain(set_up := exporting.set_up_of(exporter)):
                set_ups += [set_up] * self._pays(type(exporter))
                vars(exporter).setdefault("export_item", partial(self._export, exporter))
        if for_log and not self._is_in_place:
            self._is_in_place = True
            exporting.replace_formatter(self._crawler, self)
        return Wanted(for_log, tuple(set_ups)) if for_log or set_ups else None

    def _pays(self, cls: type) -> bool:
        return median(self._seconds[cls] or [0.0]) >= self._price

    def keep(self, outputs: list[Any], made: Texts, wanted: Wanted) -> None:
        adapters = {each.__module__ for each in ItemAdapter.ADAPTER_CLASSES}
        if adapters != {ItemAdapter.__module__} or not exporting.ROUTE.was_always_stock():
            return
        for index, each in made.items():
            item = outputs[index].result if type(outputs[index]) is Processed else outputs[index]
            if contents := texts.contents(item):
                self._ready[id(item)] = contents, wanted, each
        while len(self._ready) > _MOST_KEPT:
            self._ready.popitem(last=False)
        self._reporter.count("items/serialised", len(made))

    def _of(self, item: Any) -> tuple[Wanted, tuple[Any, ...]] | None:
        if ready := self._ready.get(id(item)):
            then, now = ready[0], texts.contents(item) or ()
            if len(then) == len(now) and all(map(is_, then, now)):
                return ready[1:]
        return None

    def _export(self, exporter: Any, item: Any) -> None:
        if ready := self._of(item):
            set_up = exporting.set_up_of(exporter)
            for wanted, written in zip(ready[0].exporters, ready[1][1:], strict=True):
                if written is not None and wanted == set_up:
                    return exporting.write(exporter, written)
        start = time.perf_counter()
        type(exporter).export_item(exporter, item)
        self._seconds[type(exporter)].append(time.perf_counter() - start)

    # It stands for the log formatter, in the scraper.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._formatter, name)

    def scraped(self, item: Any, response: Any, spider: Any) -> Any:
        line: Any = self._formatter.scraped(item, response, spider)
        if id(item) in self._ready and line and type(line["msg"]) is str:
            line["msg"] = template = _Template(line["msg"])
            template.find_texts = self._of
        return line


class _Template(str):
    """Leaves a record's arguments as they are, for filters and handlers to see."""

    find_texts: Any

    def __str__(self) -> str:
        return self

    def __reduce__(self) -> Any:
        return str, (self[:],)

    def __mod__(self, args: Any) -> str:
        ready = type(args) is dict and "%(item)s" in self and self.find_texts(args.get("item"))
        shown = ready and ready[1][0]
        return str.__mod__(self, {**args, "item": shown} if shown else args)


def _writing_handlers() -> list[logging.Handler]:
    return [each for each in logging.root.handlers if isinstance(each, logging.StreamHandler)]
