"""The spiders as written for stock Scrapy. All get their `start_urls` as an argument."""

from urllib.parse import urldefrag

from itemloaders.processors import Join, MapCompose, TakeFirst
from scrapy import Spider, signals
from scrapy.linkextractors import LinkExtractor
from scrapy.loader import ItemLoader
from scrapy.spiders import CrawlSpider, Rule


class Title(Spider):
    name = "title"

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}


class News(Spider):
    name = "news"
    link_extractor = LinkExtractor()

    def parse(self, response):
        yield {
            "url": response.url,
            "title": response.css("title::text").get(),
            "headline": response.css("h1::text").get(),
            "description": response.css('meta[name="description"]::attr(content)').get(),
            "author": response.xpath('//meta[@name="author"]/@content').get(),
            "picture": response.xpath('//meta[@property="og:image"]/@content').get(),
            "canonical": response.css('link[rel="canonical"]::attr(href)').get(),
            "published": response.css("time::attr(datetime)").get(),
            "subheadings": response.css("h2::text").getall(),
            "text": " ".join(response.css("p::text").getall()),
            "images": response.css("img::attr(src)").getall(),
            "links": [link.url for link in self.link_extractor.extract_links(response)],
        }


class Docs(CrawlSpider):
    name = "docs"
    allowed_domains = ["127.0.0.1"]
    rules = [Rule(LinkExtractor(), callback="parse", follow=True)]

    def parse(self, response):
        yield {
            # The fragment is that of whichever link reached the page first.
            "url": urldefrag(response.url).url,
            "title": response.css("title::text").get(),
            "headings": response.css("h2::text").getall(),
        }


class Product(Spider):
    name = "product"

    def parse(self, response):
        yield {
            "url": response.url,
            "name": response.css("h1::text").get(),
            "price": response.css(".price::text").get(),
        }


class Api(Spider):
    name = "api"

    def parse(self, response):
        results = response.json()["results"]
        yield {"url": response.url, "ids": [result["id"] for result in results]}


class Loader(Spider):
    name = "loader"

    def parse(self, response):
        loader = ItemLoader(item={}, response=response)
        loader.add_value("url", response.url)
        loader.add_css("title", "title::text", TakeFirst())
        loader.add_css("headline", "h1::text", MapCompose(str.strip))
        loader.add_xpath("text", "//p/text()", Join())
        yield loader.load_item()


class Nothing(Spider):
    name = "nothing"

    def parse(self, response):
        yield {"url": response.url}


class Names(Spider):
    name = "names"

    async def start(self):
        # Queueing every request at once would free memory as the crawl goes, and hide a leak.
        async for request in super().start():
            if self.crawler.engine.needs_backout():
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            yield request

    def parse(self, response):
        yield {"url": response.url, "tag": response.xpath("name(//main/*)").get()}
