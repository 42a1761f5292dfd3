"""Callbacks that have to stay on the reactor, before pipelines that needn't."""

import asyncio

import scrapy
from scrapy.exceptions import DropItem

from scrapy_offparse import on_reactor
from tests.exactness.spiders.base import Component
from tests.spiders.common import here, number


class Clean(Component):
    def open_spider(self):
        self.seen = set()

    def process_item(self, item):
        if item["sku"] in self.seen:
            raise DropItem(f"Seen {item['sku']}")
        self.seen.add(item["sku"])
        self.crawler.stats.inc_value("user/cleaned")
        self.crawler.spider.logger.info("Cleaned %s", item["sku"])
        item["tags"].sort()
        item.update(name=item["name"].strip(), at=here())
        return item


class Writer(Component):
    """Notes whether the items come in the order in which the callbacks made them."""

    def open_spider(self):
        self.ranks = []

    @on_reactor
    def process_item(self, item):
        self.ranks.append(item.pop("rank"))
        return item

    def close_spider(self):
        self.crawler.stats.set_value("user/in_order", self.ranks == sorted(self.ranks))


class Pinned(scrapy.Spider):
    name = "pinned"
    custom_settings = {"ITEM_PIPELINES": {Clean: 1, Writer: 2}}
    made = 0

    def product(self, sku):
        self.made += 1
        return {"sku": sku, "name": " Hose ", "tags": ["b", "a"], "rank": self.made}

    def parse(self, response):
        assert self.crawler.engine
        yield self.product(number(response))
        yield scrapy.Request(f"{response.url}&detail", self.detail)
        yield self.product(number(response))

    @on_reactor
    def detail(self, response):
        for n in range(3):
            yield self.product(f"{number(response)}/{n}")


class Mixed(Pinned):
    def detail(self, response):
        yield self.product(f"{number(response)}/light")


class Raises(Pinned):
    @on_reactor
    def parse(self, response):
        yield self.product(number(response))
        raise ValueError("after an item")


class Long(Pinned):
    @on_reactor
    def parse(self, response):
        for n in range(250):
            yield self.product(f"{number(response)}/{n}")


class KeepsItsItem(Pinned):
    @on_reactor
    def parse(self, response):
        first = self.product(number(response))
        yield first
        yield {**self.product(f"{number(response)}/twin"), "tags": first["tags"]}


class WaitsFirst(Pinned):
    async def parse(self, response):
        await asyncio.sleep(0.01)
        yield self.product(number(response))


class WaitsForAll(Pinned):
    arrived = 0

    @on_reactor
    async def parse(self, response):
        self.arrived += 1
        while self.arrived < len(self.start_urls):
            await asyncio.sleep(0.01)
        yield self.product(number(response))


class WaitsForItsItem(Pinned):
    def product(self, sku):
        """Stock Scrapy may take one page's first item before another's later one."""
        return {**super().product(sku), "rank": 0}

    async def parse(self, response):
        before = self.crawler.stats.get_value("item_scraped_count")
        yield self.product(number(response))
        while self.crawler.stats.get_value("item_scraped_count") == before:
            await asyncio.sleep(0.01)
        yield self.product(f"{number(response)}/later")


class Remembers(Component):
    """Keeps a part of each item, which the writer then changes."""

    def open_spider(self):
        self.tags = []

    def process_item(self, item):
        self.tags.append(item["tags"])
        return {**item, "at": here()}


class Remembered(Pinned):
    custom_settings = {"ITEM_PIPELINES": {Remembers: 1, Writer: 2}}


class ReadsSection(Component):
    def process_item(self, item):
        return {**item, "section": self.crawler.spider.section, "at": here()}


class SetsSection(scrapy.Spider):
    name = "sections"
    custom_settings = {"ITEM_PIPELINES": {ReadsSection: 1}, "DOWNLOAD_DELAY": 0.1}

    @on_reactor
    def parse(self, response):
        self.section = number(response)
        yield {"page": number(response)}


class Copies(Component):
    def process_item(self, item):
        self.crawler.stats.inc_value("user/kept")
        return {**item, "at": here()}


class Variants(scrapy.Spider):
    """One item, which several pages change and yield."""

    name = "variants"
    custom_settings = {"ITEM_PIPELINES": {Copies: 1}}

    @on_reactor
    def parse(self, response):
        yield {"listing": number(response)}
        item = {"sku": number(response)}
        for colour in "abc":
            extras = {"item": item, "colour": colour}
            yield scrapy.Request(f"{response.url}&c={colour}", self.variant, cb_kwargs=extras)

    @on_reactor
    def variant(self, response, item, colour):
        item["colour"] = colour
        yield item


class CountsWhatWasKept(scrapy.Spider):
    name = "kept"
    custom_settings = {"ITEM_PIPELINES": {Copies: 1}}

    @on_reactor
    def parse(self, response):
        if (kept := self.crawler.stats.get_value("user/kept", 0)) < 5:
            yield {"kept": kept}


class HoldsState(Component):
    def open_spider(self):
        self.shared = self.crawler.spider.progress

    def process_item(self, item):
        return {**item, "section": self.shared["section"], "at": here()}


class SharesADict(scrapy.Spider):
    name = "shares"
    custom_settings = {"ITEM_PIPELINES": {HoldsState: 1}}

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.progress = {}

    @on_reactor
    def parse(self, response):
        self.progress["section"] = number(response)
        yield {"page": number(response)}


class Ranks(Component):
    def open_spider(self):
        self.last = 0

    def process_item(self, item):
        self.last += 1
        return {**item, "rank": self.last, "at": here()}


class ReturnsLists(scrapy.Spider):
    name = "lists"
    custom_settings = {"ITEM_PIPELINES": {Ranks: 1, Writer: 2}}

    @on_reactor
    def parse(self, response):
        yield {"listing": number(response)}
        yield scrapy.Request(f"{response.url}&detail", self.detail)

    def detail(self, response):
        return [{"detail": number(response)}]
