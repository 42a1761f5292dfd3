"""The insides of Scrapy's feed exporters, of its items, and of its log line for an item."""

from __future__ import annotations

import copy
from collections.abc import KeysView
from io import BytesIO
from typing import Any

from scrapy import Item
from scrapy.crawler import Crawler
from scrapy.exporters import CsvItemExporter, JsonItemExporter, JsonLinesItemExporter
from scrapy.extensions.feedexport import FeedExporter
from scrapy.logformatter import LogFormatter

from scrapy_offparse._compat.patches import Route

KNOWN = (JsonLinesItemExporter, JsonItemExporter, CsvItemExporter)
ROUTE = Route(
    *(f"scrapy.exporters:{cls.__name__} export_item" for cls in KNOWN),
    "scrapy.utils.serialize:ScrapyJSONEncoder encode iterencode",
    "scrapy:Item __repr__ __getitem__ __iter__ keys",
    "itemadapter:ItemAdapter __init__ __getitem__ field_names get_field_meta",
    "pprint:PrettyPrinter pformat _format",
    through=("scrapy",),
)
_OUTLETS = ("file", "stream", "csv_writer", "export_item")
_SETTINGS = (str, int, bool, type(None))

SetUp = tuple[type, dict[str, Any], dict[str, Any] | None]
"""An exporter's class, its attributes, and those of its JSON encoder."""


def exporters(crawler: Crawler) -> list[Any]:
    """Those of the open feeds that are of a known class."""
    feeds = (each for each in crawler.extensions.middlewares if isinstance(each, FeedExporter))
    return [s.exporter for each in feeds for s in each.slots if type(s.exporter) in KNOWN]


def set_up_of(exporter: Any) -> SetUp:
    """Equal for as long as the exporter would write the same."""
    attributes = vars(exporter).copy()
    for name in _OUTLETS:
        attributes.pop(name, None)
    encoder, names = attributes.pop("encoder", None), attributes.pop("fields_to_export")
    attributes.pop("_kwargs")
    attributes["fields_to_export"] = (
        list(names) if isinstance(names, KeysView) else copy.copy(names)
    )
    return type(exporter), attributes, encoder and {**vars(encoder), "__class__": type(encoder)}


def is_plain(set_up: SetUp) -> bool:
    """Whether it holds nothing of the user's."""
    _, attributes, encoder = set_up
    rest = {**attributes, **(encoder or {})}
    names, cls = rest.pop("fields_to_export") or (), rest.pop("__class__", Item)
    values = [*rest.values(), *names, *(names.values() if type(names) is dict else ())]
    is_known = type(names) in (list, tuple, dict) and cls.__module__.startswith("scrapy.")
    return is_known and all(type(value) in _SETTINGS for value in values)


class Rehearsal:
    """An exporter that only notes what it would write."""

    def __init__(self, set_up: SetUp) -> None:
        cls, attributes, encoder = set_up
        self._exporter: Any = object.__new__(cls)
        self._written: list[Any] = []
        self.write = self.writerow = self._written.append
        self._attributes = {**attributes, "file": self, "csv_writer": self}
        if encoder:
            fields = dict(encoder)
            self._attributes["encoder"] = object.__new__(fields.pop("__class__"))
            vars(self._attributes["encoder"]).update(fields)

    def written(self, item: Any) -> list[Any] | None:
        """None if the item would change the exporter, as the first one does."""
        self._exporter.__dict__ = self._attributes.copy()
        self._written.clear()
        self._exporter.export_item(item)
        return self._written.copy() if vars(self._exporter) == self._attributes else None


def write(exporter: Any, written: list[Any]) -> None:
    outlet = (
        exporter.csv_writer.writerow if type(exporter) is CsvItemExporter else exporter.file.write
    )
    for part in written:
        outlet(part)


def values_of(item: Any) -> dict[str, Any]:
    values: dict[str, Any] = item._values
    return values


def has_stock_formatter(crawler: Crawler) -> bool:
    return type(crawler.engine.scraper.logformatter) is LogFormatter


def replace_formatter(crawler: Crawler, formatter: Any) -> None:
    crawler.engine.scraper.logformatter = formatter


def self_test(crawler: Crawler) -> bool:
    if not ROUTE.is_stock():  # nothing is made ahead then
        return True
    item = {"a": ["b", "c"]}
    for cls in KNOWN:
        files = BytesIO(), BytesIO()
        direct, ahead = map(cls, files)
        for exporter in (direct, direct, ahead):
            exporter.export_item(item)
        write(ahead, Rehearsal(set_up_of(ahead)).written(item) or [])
        if files[0].getvalue() != files[1].getvalue():
            return False
    feeds = all(hasattr(each, "fields_to_export") for each in exporters(crawler))
    return feeds and values_of(Item()) == {} and hasattr(crawler.engine.scraper, "logformatter")
