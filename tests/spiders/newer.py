"""Spiders that use what Scrapy 2.20 has added."""

import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_offparse import OffloadSpider, in_worker
from tests.spiders.common import here, item, number


class Parents(scrapy.Spider):
    """Each leaf says whether it got the ids that its parent saw."""

    name = "parents"

    def parse(self, response):
        yield response.follow(f"{response.url}&followed", self.leaf)
        request = scrapy.Request(f"{response.url}&made", self.leaf)
        request.meta.update(own=str(request.id), parent=str(response.request.id))
        yield request
        yield item(response)

    def leaf(self, response):
        request, meta = response.request, response.meta
        ids = str(request.id), str(request.parent_id)
        yield item(
            response,
            has_parent=request.parent_id is not None,
            as_seen="own" not in meta or ids == (meta["own"], meta["parent"]),
        )


class Children(scrapy.Spider):
    name = "children"

    def parse(self, response):
        yield scrapy.Request(f"{response.url}&made", self.leaf)
        yield item(response)

    def leaf(self, response):
        return scrapy.Request(f"{response.url}&returned", self.last)

    def last(self, response):
        return item(response)


class SeesParents:
    async def process_spider_output(self, response, result):
        async for each in result:
            if isinstance(each, scrapy.Request):
                each.meta["has_parent"] = each.parent_id == response.request.id
            yield each


class Awaits(scrapy.Spider):
    name = "awaits"

    async def parse(self, response):
        yield item(response, other=await self.status_of(response.url))

    async def status_of(self, url):
        try:
            return (await scrapy.Request(f"{url}&other")).status
        except Exception:
            return None


class StatsByKey(OffloadSpider):
    name = "stats"

    def parse(self, response):
        stats, key = self.crawler.stats, f"user/{number(response)}"
        try:
            stats[key], stats["user/gone"] = 1, 1
            del stats["user/gone"]
            yield item(response, has=[key in stats, "none" in stats, stats[key], bool(stats)])
        except Exception:
            yield item(response, has=None)


class MarkedStatsByKey(StatsByKey):
    @in_worker
    def parse(self, response):
        yield from super().parse(response)


class ToAFile(OffloadSpider):
    name = "file"

    async def start(self):
        yield scrapy.Request(self.start_urls[0], meta={"body_file": self.path})

    async def parse(self, response):
        yield {"kind": await self.offload(kind_of, response), "at": here()}


def kind_of(response):
    return type(response).__name__


class Rebased(scrapy.Spider):
    name = "rebased"

    def parse(self, response):
        before = response.urljoin("a")
        response.base_url = "http://127.0.0.1/base/"
        yield item(
            response, urls=[before[-2:], response.urljoin("a")], base=response.selector.root.base
        )


class Decodes:
    def process_response(self, request, response):
        _ = response.text
        return response


class Texts(scrapy.Spider):
    name, reads_text = "texts", False

    def parse(self, response):
        _ = self.reads_text and response.text
        yield {"url": response.url, "html": response.selector.get(), "at": here()}


class NamedRules(CrawlSpider):
    name = "named"

    def __init__(self, **arguments):
        self.rules = [
            Rule(LinkExtractor(allow=r"/page/[12]\?"), "page", follow=True, name="top"),
            Rule(LinkExtractor(schemes="http"), "page", name="below", from_rules="top"),
        ]
        super().__init__(**arguments)

    def page(self, response):
        yield item(response, rule=response.meta["rule_name"])


class FailingRules(CrawlSpider):
    name = "failing"
    rules = [Rule(LinkExtractor(), "parse_start_url", follow=True)]

    def parse_start_url(self, response):
        yield item(response)
        raise ValueError(number(response))
