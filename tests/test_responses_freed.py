"""From 2.20 on, Scrapy stops downloading while the responses that are alive add up to 5 MB."""

import gc
import weakref

import pytest
import scrapy
from scrapy.spiders import CrawlSpider, Rule

from scrapy_offparse import OffloadSpider, in_worker
from tests.crawling import IS_NEWER, SHIPPED, beside_stock, crawl
from tests.spiders.common import compute, number

pytestmark = pytest.mark.skipif(not IS_NEWER, reason="its own responses wait for the collector")


class Passes:
    async def process_spider_output(self, response, result):
        async for output in result:
            yield output


class Stamps:
    def process_item(self, item):
        return {**item, "stamped": True}


class Counted(OffloadSpider):
    """Counts the responses that only the collector, or nothing, would free."""

    name = "counted"
    custom_settings = {"SPIDER_MIDDLEWARES": {Passes: 543}, "ITEM_PIPELINES": {Stamps: 100}}

    async def start(self):
        gc.disable()
        self.responses = weakref.WeakSet()
        self.crawler.signals.connect(self.received, scrapy.signals.response_received)
        async for request in super().start():
            yield request

    def received(self, response):
        self.responses.add(response)

    def closed(self, reason):
        self.crawler.stats.set_value("alive", len(self.responses))
        gc.collect()
        self.crawler.stats.set_value("leaked", len(self.responses))

    def item(self, response):
        compute(0.02)
        return {"page": number(response)}


class Yields(Counted):
    def parse(self, response):
        yield self.item(response)


class Returns(Counted):
    def parse(self, response):
        return self.item(response)


class Marked(Counted):
    @in_worker
    def parse(self, response):
        yield self.item(response)


class Conflicts(Counted):
    latest = ()

    def parse(self, response):
        self.latest = (*self.latest[-1:], response.url)
        yield self.item(response)


class Stays(Counted):
    def parse(self, response):
        yield self.item(response)
        assert number(response) % 3 or self.crawler.engine


class Follows(Counted, CrawlSpider):
    rules = [Rule(callback="parse_start_url")]

    def parse_start_url(self, response):
        yield self.item(response)


class Raises(Counted):
    def parse(self, response):
        return {**self.item(response), "share": 1 / (number(response) % 2)}


class RaisesInACoroutine(Raises):
    async def parse(self, response):
        return super().parse(response)


def counts(site, spider, pool, **options):
    stock, ours = beside_stock(spider, pool, start_urls=site.pages(24, kb=20), **options)
    assert ours.output() == stock.output() and ours.items
    return stock.stats, ours.stats


@pytest.mark.parametrize("spider", [Yields, Returns, Marked, Conflicts, Stays, Follows])
def test_a_response_that_has_been_to_a_worker_needs_no_collection(site, spider):
    stock, ours = counts(site, spider, "auto", CHECKS=True, WITNESS_REQUESTS=False)
    assert ours["offparse/checks/made"] or ours["offparse/callbacks/process"]
    assert ours["alive"] == stock["alive"] == 0


@pytest.mark.parametrize("spider", [Yields, Marked, Follows])
def test_nor_does_one_that_has_been_to_a_thread(site, spider):
    stock, ours = counts(site, spider, "thread", WITNESS_REQUESTS=False)
    assert ours["offparse/trees/built"]
    assert ours["alive"] == stock["alive"] == 0


@pytest.mark.parametrize("spider", [Raises, RaisesInACoroutine])
def test_a_callback_that_raises_while_it_is_timed_leaks_no_response(site, spider):
    stock, ours = counts(site, spider, "auto", **SHIPPED)
    assert ours["offparse/callbacks/reactor/first_run"]
    assert ours["leaked"] == stock["leaked"] == 0


class EndsInACycle(Counted):
    """With the collector off, as it nearly is for a response that has grown old in a pool."""

    custom_settings = {"RESPONSE_MAX_ACTIVE_SIZE": 500_000, "CLOSESPIDER_TIMEOUT": 30}

    def parse(self, response):
        cycle = [response]
        cycle.append(cycle)
        yield {"page": number(response)}


def test_dead_responses_do_not_halt_a_crawl_until_scrapy_gives_up_waiting(site):
    ours = crawl(EndsInACycle, "thread", start_urls=site.pages(40, kb=200), **SHIPPED)
    assert len(ours.items) == 40 and ours.stats["finish_reason"] == "finished"
    assert ours.stats["request_backout_seconds/response_max_active_size"] > 0
