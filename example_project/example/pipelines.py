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

    batch_size = 100

    def __init__(self, path):
        self.path = path
        self.rows = []

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings["SQLITE_DATABASE"])

    def open_spider(self):
        self.connection = sqlite3.connect(self.path)
        self.connection.execute(
            "CREATE TABLE IF NOT EXISTS items (key TEXT PRIMARY KEY, data TEXT)"
        )

    def process_item(self, item):
        adapter = ItemAdapter(item)
        self.rows.append((key_of(adapter), json.dumps(adapter.asdict())))
        if len(self.rows) >= self.batch_size:
            self.write()
        return item

    def close_spider(self):
        self.write()
        self.connection.close()

    def write(self):
        # A short transaction, so that several crawlers can share the file.
        with self.connection:
            self.connection.executemany("INSERT OR REPLACE INTO items VALUES (?, ?)", self.rows)
        self.rows.clear()
