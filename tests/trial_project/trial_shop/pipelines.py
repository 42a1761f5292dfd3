import gc
import importlib
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

import scrapy
from scrapy.exceptions import DropItem
from scrapy.exporters import JsonLinesItemExporter

from scrapy_offparse import on_reactor


def work():
    """Enough to show in the report."""
    return sum(number * number for number in range(400_000))


class Stamp:
    async def process_spider_output(self, response, result):
        work()
        async for output in result:
            yield {**output, "url": response.url} if isinstance(output, dict) else output


class Clean:
    def process_item(self, item):
        work()
        # As libraries read their word lists.
        version = Path(scrapy.__file__).with_name("VERSION").read_text()
        return {**item, "title": item["title"].upper(), "version": version}


class Collects:
    """A full collection, as any allocation may set off, runs the package's collector."""

    def close_spider(self):
        gc.collect()
        gc.get_objects()


class ByName:
    def __init__(self):
        self.store = importlib.import_module("trial_shop.by_name").Store()


class Unique:
    def __init__(self):
        self.titles = set()

    def process_item(self, item):
        if item["title"] in self.titles:
            raise DropItem("seen before")
        self.titles.add(item["title"])
        return item


class Database:
    def open_spider(self):
        self.connection = sqlite3.connect("items.sqlite")
        self.connection.executescript("DROP TABLE IF EXISTS items; CREATE TABLE items (title)")

    def process_item(self, item):
        with self.connection:
            self.connection.execute("INSERT INTO items VALUES (?)", [item["title"]])
        return item

    def close_spider(self):
        self.connection.close()


class Last:
    def process_item(self, item):
        work()
        return item


class Rare:
    """Gets to its write only on the last page."""

    count = 0

    def process_item(self, item):
        self.count += 1
        if self.count == 6:
            with suppress(BaseException):
                Path("kept.txt").write_text("")
        return item


class AtClose:
    def close_spider(self):
        Path("kept.txt").unlink()


class ThroughTheSpider:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.crawler = crawler
        return pipeline

    def process_item(self, item):
        self.crawler.spider.journal.writelines([b"item"])
        return item


class Slow:
    @on_reactor
    def process_item(self, item):
        for _ in range(5):
            work()
        return item


class CopyingExporter(JsonLinesItemExporter):
    def finish_exporting(self):
        Path("copy.own").write_text(str(time.time()))
