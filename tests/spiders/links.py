"""Spiders whose pages are full of links that Scrapy will drop."""

import re

import scrapy
from scrapy.core.scheduler import Scheduler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.linkextractors import LinkExtractor
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider
from scrapy.utils.asyncio import call_later
from scrapy.utils.request import RequestFingerprinter

from scrapy_offparse import on_reactor
from tests.exactness.spiders.base import Component
from tests.spiders.common import compute, here, number


def page(response, **fields):
    return {"page": number(response), **fields, "at": here()}


class Ruled(CrawlSpider):
    name = "ruled"
    allowed_domains = ["127.0.0.1"]
    rules = [Rule(LinkExtractor(), "parse_page", follow=True)]

    def parse_page(self, response):
        yield page(response)


class Costly(Ruled):
    def parse_page(self, response):
        compute(0.15)
        yield page(response)

    parse_start_url = parse_page


class RuledAtHome(Ruled):
    @on_reactor
    def parse_start_url(self, response):
        return ()

    @on_reactor
    def parse_page(self, response):
        yield page(response)


class Hooked(RuledAtHome):
    rules = [Rule(LinkExtractor(), "parse_page", follow=True, process_request="count")]

    def count(self, request, response):
        self.crawler.stats.inc_value(f"user/{type(request).__name__}")
        return request


class Rationed(RuledAtHome):
    rules = [
        Rule(LinkExtractor(allow="#a"), "parse_page", follow=True),
        Rule(LinkExtractor(), "parse_page", follow=True, process_links="ration"),
    ]

    def ration(self, links):
        # Only the first page's count is free of timing: itself, and its two links to "#a".
        stats = self.crawler.stats
        stats.min_value("user/fewest", min(stats.get_value("scheduler/enqueued"), 3))
        return links


class Reruled(RuledAtHome):
    """Gains a rule just after its first page."""

    @on_reactor
    def parse_start_url(self, response):
        call_later(0, self.add_rule)
        return ()

    def add_rule(self):
        self.rules = [Rule(LinkExtractor(allow="nothing")), *self.rules]
        self._compile_rules()


class RulesForEachSite(Ruled):
    def parse_start_url(self, response):
        self.rules = [Rule(LinkExtractor(allow=f"site={number(response)}"), "parse_page")]
        self._compile_rules()


class EditsItsExtractor(Ruled):
    rules = [Rule(LinkExtractor(), "parse_page")]

    def parse_start_url(self, response):
        self.rules[0].link_extractor.allow_res = [re.compile(f"site={number(response)}")]


class StopsFollowing(Ruled):
    def parse_start_url(self, response):
        self._follow_links = False
        yield page(response)


class RaisesTwice(Ruled):
    rules = [Rule(process_links="fail")]

    def parse_start_url(self, response):
        raise ValueError("in the callback")

    def fail(self, links):
        raise KeyError("in the hook")


class AllowsPartners(Component):
    def process_item(self, item):
        self.allow(item["partner"])
        return item

    def allow(self, host):
        self.crawler.spider.allowed_domains.append(host)


class Partnered(CrawlSpider):
    """A pipeline allows the host that the page's links lead to."""

    name = "partnered"
    rules = [Rule(callback="parse_page")]
    custom_settings = {"ITEM_PIPELINES": {AllowsPartners: 100}}

    def __init__(self, **arguments):
        super().__init__(allowed_domains=["127.0.0.1"], **arguments)

    def parse_start_url(self, response):
        yield {"partner": "localhost", "at": here()}

    def parse_page(self, response):
        self.crawler.stats.inc_value("user/partner_pages")


class PartneredLate(Partnered):
    """Its first request comes before the item, and so is offsite."""

    def parse_start_url(self, response):
        yield response.follow(response.css("a")[0].attrib["href"] + "?early", self.parse_page)
        yield from super().parse_start_url(response)


class Lazy:
    """As Django's lazy objects are."""

    @property
    def __class__(self):
        raise LookupError("it is not set up")


class HoldsAProxy(Ruled):
    custom_settings = {"ITEM_PIPELINES": {"tests.spiders.links.PassesItems": 100}}

    async def start(self):
        self.database = Lazy()
        async for request in super().start():
            yield request


class PassesItems:
    def process_item(self, item):
        return item


class Wrapping(Ruled):
    """Reads what CrawlSpider's own loop yields."""

    async def parse_with_rules(self, *args, **kwargs):
        async for output in super().parse_with_rules(*args, **kwargs):
            self.crawler.stats.inc_value(f"user/{type(output).__name__}")
            yield output


class Mapped(SitemapSpider):
    name = "mapped"
    allowed_domains = ["127.0.0.1"]

    def __init__(self, start_urls):
        super().__init__(sitemap_urls=start_urls)

    def parse(self, response):
        yield page(response)


class Following(scrapy.Spider):
    name = "following"
    allowed_domains = ["127.0.0.1"]

    def parse(self, response):
        yield page(response)
        yield from response.follow_all(css="a")
        for link in LinkExtractor(allow="raw").extract_links(response):
            yield response.follow(link, self.parse, meta={"by": "extractor"}, priority=1)


class Unfiltered(Following):
    def parse(self, response):
        yield from super().parse(response)
        for _ in range(3):
            yield response.follow(response.url, self.again, dont_filter=True)
            yield response.follow(response.url, meta={"depth_reset": True})

    def again(self, response):
        yield page(response, again=True)


class Listening(Following):
    """Starts to count dropped requests once it has seen five pages."""

    pages = 0

    async def start(self):
        self.crawler.signals.connect(self.received, scrapy.signals.response_received)
        async for request in super().start():
            yield request

    def received(self):
        self.pages += 1
        if self.pages == 6:
            self.crawler.signals.connect(self.dropped, scrapy.signals.request_dropped)

    def dropped(self):
        self.crawler.stats.inc_value("user/dropped")


class Counting(BaseSpiderMiddleware):
    def get_processed_request(self, request, response):
        self.crawler.stats.inc_value("user/requests")
        return request


class CountingOnReactor(Counting):
    @on_reactor
    def get_processed_request(self, request, response):
        return super().get_processed_request(request, response)


class OwnFilter(RFPDupeFilter):
    pass


class OwnScheduler(Scheduler):
    pass


class OwnFingerprinter(RequestFingerprinter):
    pass


class Steering(Following):
    """Repeats a request with a key in meta that a later Scrapy might act on."""

    def parse(self, response):
        yield from super().parse(response)
        for n in range(3):
            yield response.follow(self.start_urls[0], self.again, meta={"fifth_key": n + 1})

    def again(self, response):
        yield page(response, again=True)


class Patching(Following):
    """Has Scrapy's own filter count what it sees."""

    async def start(self):
        seen = RFPDupeFilter.request_seen

        def request_seen(dupefilter, request):
            self.crawler.stats.inc_value("user/seen")
            return seen(dupefilter, request)

        RFPDupeFilter.request_seen = request_seen
        async for request in super().start():
            yield request
