"""Scrapy's warning about a ``spider`` argument names the caller's line, once."""

import re
import warnings

import pytest
from scrapy.exceptions import ScrapyDeprecationWarning

from scrapy_offparse import OffloadSpider, in_worker, on_reactor
from tests.crawling import beside_stock, like_stock
from tests.spiders.common import item

PLACES = {"thread": "thread", "process": "process", "auto": "process"}


class Passes(OffloadSpider):
    name = "passes"

    def parse(self, response):
        self.crawler.stats.inc_value("user/pages", spider=self)
        self.crawler.stats.max_value("user/most", 3, self)
        yield item(response)

    @on_reactor
    def closed(self, reason):
        self.crawler.stats.get_stats(self)


class Strict(OffloadSpider):
    name = "strict"

    async def start(self):
        warnings.filterwarnings("error", "Passing a 'spider'", ScrapyDeprecationWarning)
        async for request in super().start():
            yield request

    def parse(self, response):
        try:
            self.crawler.stats.inc_value("user/pages", spider=self)
        except ScrapyDeprecationWarning:
            yield item(response)


class MarkedPasses(Passes):
    @in_worker
    def parse(self, response):
        return super().parse(response)


class MarkedStrict(Strict):
    @in_worker
    def parse(self, response):
        return super().parse(response)


def warned(result):
    return sorted(re.findall(r"\S+:\d+: \w+: Passing a 'spider'.*", result.stderr))


@pytest.mark.parametrize("pool", PLACES)
def test_each_line_is_named_once(site, pool):
    spider = MarkedPasses if pool == "thread" else Passes
    stock, ours = beside_stock(spider, pool, start_urls=site.pages(4))
    assert len(warned(stock)) == 3
    assert (warned(ours), ours.output()) == (warned(stock), stock.output())
    assert ours.places() == {PLACES[pool]}


@pytest.mark.parametrize(("pool", "place"), [("thread", "thread"), ("auto", "reactor")])
def test_as_an_error_it_is_raised_in_the_callback(site, pool, place):
    spider = MarkedStrict if pool == "thread" else Strict
    assert like_stock(spider, pool, start_urls=site.pages(2)).places() == {place}
