"""The mixin with each of Scrapy's spider classes, and the ways to steer it."""

import socket
import sqlite3

import scrapy
from scrapy.http.request import NO_CALLBACK
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, CSVFeedSpider, Rule, SitemapSpider, XMLFeedSpider
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_offparse import FastLinkExtractor, OffloadSpider, in_worker, on_reactor
from tests.spiders.common import Cases, case_item, here, is_prebuilt, item, number, title


class Rules(OffloadSpider, CrawlSpider):
    name = "rules"
    rules = (
        Rule(
            LinkExtractor(allow=r"[02468]\?"),
            "even",
            cb_kwargs={"kind": "even"},
            follow=True,
            process_links=lambda links: [link for link in links if link.text != "To 14"],
            process_request="tag",
        ),
        Rule(FastLinkExtractor(deny=r"/13\?")),
    )

    def parse_start_url(self, response):
        return [item(response, kind="start")]

    def even(self, response, kind):
        yield item(response, kind=kind, text=response.meta["link_text"], by=response.meta["by"])

    def tag(self, request, response):
        request.meta["by"] = title(response)
        return request


class MarkedRules(Rules):
    @in_worker
    def even(self, response, kind):
        yield from super().even(response, kind)


class EngineRules(Rules):
    """Its callback runs on the reactor, and on one page removes the links before they are read."""

    def even(self, response, kind):
        assert self.crawler.engine
        if number(response) == 4:
            response.css("nav").drop()
        yield item(response)


class HooklessRules(EngineRules):
    rules = (
        Rule(LinkExtractor(allow=r"[02468]\?"), "even", cb_kwargs={"kind": "even"}, follow=True),
        Rules.rules[1],
    )


class MarkedHooklessRules(HooklessRules):
    @in_worker
    def even(self, response, kind):
        yield item(response, kind=kind)


class OwnFollowing(EngineRules):
    def _requests_to_follow(self, response):
        return list(super()._requests_to_follow(response))[:1]


class Sitemap(OffloadSpider, SitemapSpider):
    name = "sitemap"

    def __init__(self, start_urls):
        super().__init__(sitemap_urls=start_urls)

    @in_worker
    def parse(self, response):
        yield item(response)


class Feed(OffloadSpider, XMLFeedSpider):
    name, itertag = "feed", "entry"

    @in_worker
    def parse_node(self, response, node):
        return {"text": node.xpath("text()").get(), "at": here()}


class Table(OffloadSpider, CSVFeedSpider):
    name = "table"

    @in_worker
    def parse_row(self, response, row):
        return {**row, "at": here()}


def extract(response, prefix, *, suffix):
    return case_item(response, text=prefix + title(response) + suffix)


def explode(response):
    raise KeyError(title(response))


class Steering(Cases):
    suffix = "!"

    def extras(self, case):
        return {"meta": {"offparse": False}} if case == "case_opted_out" else {}

    async def closed(self, reason):
        self.crawler.stats.set_value("closed_at", await self.offload(here))

    def case_plain(self, response):
        yield case_item(response)

    @in_worker
    def case_in_worker(self, response):
        for _ in range(300):
            self.crawler.stats.inc_value("user/calls")
        yield case_item(response, suffix=self.suffix)

    @on_reactor
    def case_on_reactor(self, response):
        yield {**case_item(response), "at": [*here()[:2], is_prebuilt(response)]}

    async def case_async(self, response):
        turn = Deferred()
        call_later(0, turn.callback, None)
        await maybe_deferred_to_future(turn)
        yield {**case_item(response), "at": [*here()[:2], is_prebuilt(response)]}

    def case_errback(self, response):
        yield response.follow("/page/7?status=404&" + response.url, errback=self.failed)

    def failed(self, failure):
        response = failure.value.response
        yield {
            "case": "case_errback",
            "at": [*here()[:2], is_prebuilt(response)],
            "n": number(response),
        }

    @in_worker
    def case_opted_out(self, response):
        yield {**case_item(response), "at": [*here()[:2], is_prebuilt(response)]}

    async def case_offload(self, response):
        yield await self.offload(extract, response, "<", suffix=">")

    async def case_offload_method(self, response):
        for result in await self.offload(self.rows, response):
            yield result

    def rows(self, response):
        yield case_item(response, suffix=self.suffix)

    async def case_offload_lambda(self, response):
        mark = "?"
        return await self.offload(lambda page: case_item(page, mark=mark), response)

    async def case_offload_error(self, response):
        try:
            await self.offload(explode, response)
        except KeyError as error:
            yield case_item(response, error=str(error))

    async def case_offload_edited_tree(self, response):
        response.css("aside").drop()
        yield await self.offload(lambda page: case_item(page, ad=page.css("aside").get()), response)


class Overreaching(Cases):
    """Marked for the pool, but in need of the reactor."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.seen, self.db = [], sqlite3.connect(":memory:")

    @in_worker
    def case_write(self, response):
        socket.getaddrinfo("127.0.0.1", 0)  # so that it can't be run again
        self.seen.append(1)

    @in_worker
    def case_database(self, response):
        self.db.execute("select 1")

    @in_worker
    def case_engine(self, response):
        self.crawler.engine.pause()

    @in_worker
    def case_selector(self, response):
        yield {"h1": response.css("h1")}

    async def case_offload(self, response):
        await self.offload(lambda page, seen: seen.append(1), response, [])


class Skips(scrapy.Spider):
    name = "skips"

    async def start(self):
        for url in self.start_urls:
            yield scrapy.Request(url)
        request = scrapy.Request(self.start_urls[0], NO_CALLBACK)
        await self.crawler.engine.download_async(request)

    def parse(self, response):
        is_html = isinstance(response, scrapy.http.HtmlResponse)
        yield {"url": response.url, "at": is_html and is_prebuilt(response)}


class Censor:
    """A downloader middleware that reads every tree, and edits the odd pages'."""

    def process_response(self, request, response):
        if number(response) % 2:
            response.css("aside").drop()
        return response


class Ads(OffloadSpider):
    name = "ads"

    def parse(self, response):
        yield item(response, ad=response.css("aside::text").get())


class Certificates(Cases):
    def case_ignores(self, response):
        yield case_item(response.replace(status=201))

    def case_reads(self, response):
        reply = response
        yield case_item(response, issuer=str(reply.certificate.getIssuer().commonName))


class Downloads(OffloadSpider):
    name = "downloads"

    async def start(self):
        for url in self.start_urls:
            yield scrapy.Request(url)

    @in_worker
    def parse(self, response):
        yield item(response, file_urls=[f"{response.url}&file"])
        yield from response.follow_all(css="nav a")
