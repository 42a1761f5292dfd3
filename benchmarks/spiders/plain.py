"""The spiders as written for stock Scrapy. All get their `start_urls` as an argument."""

import time
from collections import Counter
from difflib import SequenceMatcher
from importlib import import_module
from urllib.parse import urldefrag

from itemloaders.processors import Join, MapCompose, TakeFirst
from scrapy import Request, Spider, signals
from scrapy.linkextractors import LinkExtractor
from scrapy.loader import ItemLoader
from scrapy.spiders import CrawlSpider, CSVFeedSpider, Rule, SitemapSpider

from benchmarks.project.items import OfferLoader


class Title(Spider):
    name = "title"

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}


class News(Spider):
    name = "news"
    link_extractor = LinkExtractor()

    def parse(self, response):
        yield self.story(response)

    def story(self, response):
        return {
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


class Pinned(News):
    def parse(self, response):
        if not self.crawler.engine.paused:
            yield self.story(response)


class Stateful(News):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.count = 0
        self.repeats = 0
        self.seen = set()

    async def start(self):
        for url in self.start_urls:
            yield Request(url, dont_filter=True, meta={"item": {"url": url}})

    def parse(self, response):
        self.count += 1
        item = response.meta["item"]
        item.update(self.story(response))
        # Repeats are counted and not skipped: which copy comes first depends on the order.
        if item["title"] in self.seen:
            self.repeats += 1
        else:
            self.seen.add(item["title"])
        yield item

    def closed(self, reason):
        self.crawler.stats.set_value("state/count", self.count)
        self.crawler.stats.set_value("state/repeats", self.repeats)
        self.crawler.stats.set_value("state/seen", len(self.seen))


class Lookup(Spider):
    name = "lookup"
    size = 1_000_000

    @classmethod
    def load_tables(cls):
        return {"desks": {str(number): f"desk-{number}" for number in range(cls.size)}}

    def parse(self, response):
        # Within the small variant's table too, so that both give the same items.
        number = int(response.url.rpartition("?")[2]) % 2000
        yield {
            "url": response.url,
            "desk": self.desks[str(number)],
            "title": response.css("title::text").get(),
            "text": " ".join(response.css("p::text").getall()),
        }


class Seen(Spider):
    name = "seen"
    size = 100_000

    @classmethod
    def load_tables(cls):
        return {"seen": {f"https://paper.example/story-{number}" for number in range(cls.size)}}

    def parse(self, response):
        if response.url in self.seen:
            return
        self.seen.add(response.url)
        yield {
            "url": response.url,
            "title": response.css("title::text").get(),
            "text": " ".join(response.css("p::text").getall()),
        }

    def closed(self, reason):
        self.crawler.stats.set_value("state/seen", len(self.seen))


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


class Manual(Docs):
    name = "manual"

    def parse(self, response):
        text = response.xpath("//body//text()[not(parent::script or parent::style)]").getall()
        yield {
            "url": urldefrag(response.url).url,
            "title": response.css("title::text").get(),
            "text": " ".join(" ".join(text).split()),
        }


class Texts(Spider):
    name = "texts"
    parse = Manual.parse


class Extracting(Spider):
    """Imports its library off the clock, and only for its own workload."""

    @classmethod
    def load_tables(cls):
        import_module(cls.name)
        return {}


class Trafilatura(Extracting):
    name = "trafilatura"

    def parse(self, response):
        import trafilatura

        yield {"url": response.url, "text": trafilatura.extract(response.text)}


class Soup(Extracting):
    name = "bs4"

    def parse(self, response):
        from bs4 import BeautifulSoup

        soup = BeautifulSoup(response.text, "lxml")
        yield {
            "url": response.url,
            "title": soup.title and soup.title.get_text(),
            "text": [each.get_text(" ", strip=True) for each in soup.select("h1, h2, p")],
        }


class Readability(Extracting):
    name = "readability"

    def parse(self, response):
        from readability import Document

        document = Document(response.text)
        yield {"url": response.url, "title": document.short_title(), "html": document.summary()}


class Articles(Spider):
    name = "articles"

    def parse(self, response):
        yield {"url": response.url, "html": response.text}


class Listings(Spider):
    name = "listings"

    def parse(self, response):
        for card in response.css(".product"):
            loader = OfferLoader(selector=card)
            loader.add_xpath("sku", "@data-sku")
            loader.add_css("name", "h3 a::text")
            loader.add_css("brand", ".brand::text")
            loader.add_css("price", ".price::text")
            loader.add_css("in_stock", ".stock::text")
            loader.add_css("tags", ".tags li::text")
            loader.add_css("url", "h3 a::attr(href)", MapCompose(response.urljoin))
            yield loader.load_item()


class Follow(Spider):
    name = "follow"
    allowed_domains = ["127.0.0.1"]

    def parse(self, response):
        yield {
            "url": urldefrag(response.url).url,
            "title": response.css("title::text").get(),
            "headings": response.css("h2::text").getall(),
        }
        for href in response.css("a::attr(href)").getall():
            if not href.startswith(("mailto:", "javascript:", "news:")):
                yield response.follow(href)


class Product(Spider):
    name = "product"

    def parse(self, response):
        yield {
            "url": response.url,
            "name": response.css("h1::text").get(),
            "price": response.css(".price::text").get(),
        }


class Busy(Spider):
    """Compares two texts in pure Python: about 50 ms on a 2.6 GHz Xeon with Python 3.11."""

    name = "busy"

    def parse(self, response):
        text = response.css(".description::text").get()
        matcher = SequenceMatcher(None, text[:1620], text[-1620:][::-1], autojunk=False)
        yield {"url": response.url, "similarity": matcher.ratio()}


class Sleeping(Spider):
    """Takes a worker's time and no core. Each page leads to a next one, without end."""

    name = "sleeping"

    def __init__(self, **arguments):
        """A job that sleeps would stay on the reactor, so this crawl's workers let that pass."""
        super().__init__(**arguments)
        effects = import_module("scrapy_offparse._workers.inside.outside")
        effects._COMPUTING += ("time.sleep",)
        seal = import_module("scrapy_offparse._compat.seal")
        seal._HARMLESS.update(clock_nanosleep=(230, 115), pselect6=(270, 72))

    def parse(self, response):
        time.sleep(self.sleep)
        yield {"url": response.url, "name": response.css("h1::text").get()}
        chain, _, page = response.url.rpartition("-")
        yield Request(f"{chain}-{int(page) + 1}")


class Feed(CSVFeedSpider):
    name = "feed"

    def parse_row(self, response, row):
        yield {
            "sku": row["sku"],
            "name": row["name"].strip().title(),
            "price": float(row["price"]),
            "in_stock": int(row["stock"]) > 0,
            "tags": row["tags"].split("|"),
            "description": row["description"],
        }


class Sitemap(SitemapSpider):
    name = "sitemap"
    sitemap_rules = [("/product/", "parse")]

    def __init__(self, start_urls):
        super().__init__(sitemap_urls=start_urls)

    def parse(self, response):
        yield {"url": response.url}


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

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.count = 0
        self.endings = Counter()

    async def start(self):
        # Queueing every request at once would free memory as the crawl goes, and hide a leak.
        async for request in super().start():
            if self.crawler.engine.needs_backout():
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            yield request

    def parse(self, response):
        self.count += 1
        self.endings[response.url[-1]] += 1
        yield {"url": response.url, "tag": response.xpath("name(//main/*)").get()}

    def closed(self, reason):
        self.crawler.stats.set_value("state/count", self.count)
        for ending, count in self.endings.items():
            self.crawler.stats.set_value(f"state/endings/{ending}", count)
