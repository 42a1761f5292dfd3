import json
import sqlite3

from itemadapter import ItemAdapter
from scrapy.exceptions import DropItem


def key_of(adapter):
    return adapter.get("sku") or adapter["url"]


class CleanPipeline:
    """Takes the page's line breaks and indentation out of each text field."""

    def process_item(self, item):
        adapter = ItemAdapter(item)
        for field, value in adapter.items():
            if isinstance(value, str):
                adapter[field] = " ".join(value.split())
        return item


class DuplicatesPipeline:
    def __init__(self):
        self.seen = set()

    def process_item(self, item):
        key = key_of(ItemAdapter(item))
        if key in self.seen:
            raise DropItem(f"{key} is a duplicate", log_level="INFO")
        self.seen.add(key)
        return item


class SQLitePipeline:
    """Keeps the latest copy of each item in the file that SQLITE_DATABASE names."""

    def __init__(self, path):
        self.path = path

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings["SQLITE_DATABASE"])

    def open_spider(self):
        # No transaction stays open, so that several crawlers can share the file.
        self.connection = sqlite3.connect(self.path, isolation_level=None)
        self.connection.execute("PRAGMA synchronous = OFF")
        self.connection.execute(
            "CREATE TABLE IF NOT EXISTS items (key TEXT PRIMARY KEY, data TEXT)"
        )

    def process_item(self, item):
        adapter = ItemAdapter(item)
        row = key_of(adapter), json.dumps(adapter.asdict())
        self.connection.execute("INSERT OR REPLACE INTO items VALUES (?, ?)", row)
        return item

    def close_spider(self):
        self.connection.close()
