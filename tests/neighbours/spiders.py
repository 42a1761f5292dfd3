"""Spiders that use the tools which Scrapy users already run."""

import copy

import extruct
import redis
import scrapy
import trafilatura
from web_poet import WebPage

from scrapy_offparse import OffloadSpider, in_worker
from tests.spiders.common import here, is_prebuilt, item


class Articles(OffloadSpider):
    name = "articles"

    def parse(self, response):
        data = extruct.extract(response.text, response.url, syntaxes=["json-ld", "opengraph"])
        yield item(response, data=data, text=trafilatura.extract(response.text))


class MarkedArticles(Articles):
    @in_worker
    def parse(self, response):
        yield from super().parse(response)


class Heading(WebPage):
    def to_item(self):
        return {"heading": self.css("h1::text").get(), "url": str(self.url), "at": here()}


class Poet(OffloadSpider):
    name = "poet"

    async def start(self):
        for url in self.start_urls:
            yield scrapy.Request(url, self.heading)

    def heading(self, response, page: Heading):
        yield page.to_item()


class MarkedPoet(Poet):
    @in_worker
    def heading(self, response, page: Heading):
        yield page.to_item()


class OffloadedPoet(Poet):
    async def heading(self, response, page: Heading):
        yield await self.offload(lambda _, page: copy.deepcopy(page).to_item(), response, page)


class Browser(OffloadSpider):
    name = "browser"

    async def start(self):
        for url in self.start_urls:
            yield scrapy.Request(url, self.rendered, meta={"playwright": True}, dont_filter=True)
            meta = {"playwright": True, "playwright_include_page": True}
            yield scrapy.Request(url, self.awaits_page, meta=meta, dont_filter=True)
            yield scrapy.Request(url, self.holds_page, meta=meta, dont_filter=True)

    @in_worker
    def rendered(self, response):
        yield item(response, case="rendered", text=response.css("p::text").get())

    def holds_page(self, response):
        closed = response.meta["playwright_page"].is_closed()
        yield {**item(response, case="holds", closed=closed), "at": self.where(response)}

    async def awaits_page(self, response):
        page = response.meta["playwright_page"]
        yield {**item(response, case="awaits", live=await page.title()), "at": self.where(response)}
        await page.close()

    def where(self, response):
        return [*here()[:2], is_prebuilt(response)]


class Queued:
    """Has a transaction open on its connection for the whole crawl."""

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings.getint("REDIS_PORT"))

    def __init__(self, port):
        self.client = redis.Redis("127.0.0.1", port, single_connection_client=True)
        self.client.execute_command("MULTI")

    def process_item(self, item):
        self.client.rpush("pages", item["page"])
        return item

    def close_spider(self):
        self.client.execute_command("EXEC")
