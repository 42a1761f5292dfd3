import json
import sqlite3
from decimal import Decimal

from itemadapter import ItemAdapter
from parsel import Selector
from scrapy.exceptions import DropItem


class ExtractTextPipeline:
    """Replaces an article's HTML with its title and the paragraphs that read like prose."""

    def process_item(self, item):
        adapter = ItemAdapter(item)
        page = Selector(text=adapter.pop("html"))
        paragraphs = page.xpath("//p[not(ancestor::nav or ancestor::aside or ancestor::footer)]")
        texts = (paragraph.xpath("normalize-space()").get() for paragraph in paragraphs)
        adapter["title"] = page.xpath("normalize-space(//title)").get()
        adapter["text"] = "\n".join(text for text in texts if len(text.split()) >= 8)
        adapter["words"] = len(adapter["text"].split())
        return item


class CleanPipeline:
    def process_item(self, item):
        adapter = ItemAdapter(item)
        if not adapter.get("price"):
            raise DropItem(f"{adapter['sku']} has no price")
        adapter["name"] = " ".join(adapter["name"].split()).title()
        adapter["price"] = float(Decimal(adapter["price"].lstrip("$").replace(",", "")))
        adapter["in_stock"] = adapter["in_stock"] == "In stock"
        adapter["tags"] = sorted({tag.lower() for tag in adapter["tags"]})
        return item


class CountPipeline:
    def __init__(self, stats):
        self.stats = stats

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.stats)

    def process_item(self, item):
        adapter = ItemAdapter(item)
        self.stats.inc_value(f"project/brand/{adapter['brand']}")
        if not adapter["in_stock"]:
            self.stats.inc_value("project/sold_out")
        return item


class DuplicatesPipeline:
    def __init__(self):
        self.seen = set()

    def process_item(self, item):
        sku = ItemAdapter(item)["sku"]
        if sku in self.seen:
            raise DropItem(f"{sku} is a duplicate")
        self.seen.add(sku)
        return item


class SQLitePipeline:
    def __init__(self, path):
        self.path = path

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings["SQLITE_DATABASE"])

    def open_spider(self):
        self.connection = sqlite3.connect(self.path)
        self.connection.execute("CREATE TABLE items (url TEXT, data TEXT)")

    def process_item(self, item):
        row = item["url"], json.dumps(dict(item))
        self.connection.execute("INSERT INTO items VALUES (?, ?)", row)
        return item

    def close_spider(self):
        self.connection.commit()
        self.connection.close()
