"""With one request at a time, items come in stock Scrapy's order."""

import sys

import pytest
import scrapy

from scrapy_offparse import OffloadSpider, in_worker
from tests.crawling import IS_NEWER, POOLS, SHIPPED, beside_stock, crawl, like_stock
from tests.exactness.spiders.base import Component
from tests.spiders.common import compute, number
from tests.spiders.order import AwaitsLastItem, Follows, MarkedFollows, Sections

PAGES = 11
starts_callbacks_at_once = pytest.mark.skipif(
    not IS_NEWER or sys.platform == "win32",
    reason="this Scrapy waits 0.1 s before a callback, so pages pile up without us too",
)


def pages(result):
    return [item["page"] for item in result.items]


def moved(result, pool):
    return result.stats[f"offparse/callbacks/{'thread' if pool == 'thread' else 'process'}"]


@pytest.fixture(scope="module")
def linked(site):
    # Scrapy may wait 0.1 s before a callback. Quicker pages would race with that.
    return {"start_urls": site.pages(1, of=PAGES, delay=0.15), "CONCURRENT_REQUESTS": 1}


@pytest.fixture(scope="module")
def stocks_order(linked):
    order = pages(crawl(Follows, "stock", **linked))
    assert order != sorted(order) == list(range(PAGES))
    return order


@pytest.mark.parametrize("pool", [*POOLS, "auto"])
def test_links_are_followed_in_stocks_order(linked, stocks_order, pool):
    ours = crawl(MarkedFollows if pool == "thread" else Follows, pool, **linked)
    assert pages(ours) == stocks_order
    assert moved(ours, pool) >= PAGES - 2


@pytest.mark.parametrize("pool", [*POOLS, "auto"])
def test_a_callback_may_wait_for_a_later_pages_item(site, pool):
    ours = crawl(AwaitsLastItem, pool, start_urls=site.pages(7), CONCURRENT_REQUESTS=1)
    # The waiting callback resumes inside the signal, so its item may be seen just before the last.
    assert pages(ours)[:5] == [0, 1, 3, 4, 5]
    assert sorted(pages(ours)[5:]) == [2, 6]
    assert moved(ours, pool) >= 4


def test_a_page_that_is_checked_late_is_through_before_the_next_one_starts(site):
    """The next page arrives while the worker has the first, which then runs on the reactor."""
    options = {"CONCURRENT_REQUESTS": 1, "CONCURRENT_ITEMS": 1, "CHECKS": True}
    ours = crawl(Sections, "auto", start_urls=site.pages(4, delay=0.12), **options)
    assert pages(ours) == sorted(pages(ours))
    assert len(ours.items) == 4 * Sections.count
    assert ours.stats["offparse/checks/made"] > 0


class MeetsTrouble(OffloadSpider):
    """A request is retried while the page before it is still in the pool."""

    name = "meets_trouble"

    def parse(self, response):
        yield from (response.follow(url, self.leaf) for url in self.rest)
        yield response.follow("/page/1?delay=0.2", self.slow)

    @in_worker
    def slow(self, response):
        compute(0.6)
        yield response.follow("/page/2", self.leaf)

    def leaf(self, response):
        yield {"page": number(response)}


@pytest.mark.parametrize("pool", ["thread", "auto"])
def test_a_retry_lets_no_request_pass_the_links_of_the_page_before(site, pool):
    rest = [f"/page/{page}delay=0.15" for page in ("3?", "4?", "9?status=503&")]
    options = {"start_urls": site.pages(1), "rest": rest, "CONCURRENT_REQUESTS": 1}
    stock, ours = beside_stock(MeetsTrouble, pool, **options)
    assert pages(ours) == pages(stock) == [2, 4, 3]
    assert moved(ours, pool)


class CountsResponses(Component):
    def process_item(self, item):
        return {**item, "responses": self.crawler.stats.get_value("response_received_count")}


class Heavy(scrapy.Spider):
    """Its pages are heavy enough to wait for a worker."""

    name = "heavy"
    custom_settings = {"ITEM_PIPELINES": {CountsResponses: 100}}

    def parse(self, response):
        compute(0.2)
        yield {"page": number(response)}


@starts_callbacks_at_once
def test_with_one_request_at_a_time_pages_do_not_pile_up_for_a_worker(site):
    options = {**SHIPPED, "start_urls": site.pages(16), "CONCURRENT_REQUESTS": 1}
    ours = like_stock(Heavy, "auto", **options)
    assert [item["responses"] for item in ours.items] == list(range(1, 17))
    assert not ours.stats["offparse/workers/started"]


class Paginates(scrapy.Spider):
    name = "paginates"

    def parse(self, response):
        compute(0.05)
        yield {"page": number(response)}
        if number(response) < 39:
            yield response.follow(f"/page/{number(response) + 1}")
        for side in range(self.sides):
            yield response.follow(f"{response.url}#{side}", self.side, dont_filter=True)

    def side(self, response):
        pass


@pytest.mark.parametrize("sides", [0, 8])
def test_pagination_starts_no_worker(site, sides):
    ours = like_stock(Paginates, "auto", start_urls=site.pages(1), sides=sides, **SHIPPED)
    assert len(ours.items) == 40 and not ours.stats["offparse/workers/started"]


class Leads(scrapy.Spider):
    """Notes how far the downloads have got ahead of its pages."""

    name = "leads"

    async def start(self):
        self.crawler.signals.connect(self.note, scrapy.signals.response_received)
        for url in self.start_urls:
            yield scrapy.Request(url)

    def note(self):
        stats = self.crawler.stats
        ahead = stats.get_value("downloader/response_count") - stats.get_value("user/parsed", 0)
        stats.max_value("most_ahead", ahead)

    def parse(self, response):
        compute(0.2 if number(response) < 8 else 0)
        self.crawler.stats.inc_value("user/parsed")
        yield {"page": number(response)}


@starts_callbacks_at_once
def test_downloads_do_not_run_ahead_while_pages_wait_for_a_worker(site):
    options = {**SHIPPED, "start_urls": site.pages(60), "CONCURRENT_REQUESTS": 4}
    stock, ours = beside_stock(Leads, "auto", **options)
    assert ours.output() == stock.output()
    assert ours.stats["offparse/workers/started"]
    # Four may be waiting, four on their way to the callback, and four being downloaded.
    assert 0 < stock.stats["most_ahead"] <= 12
    assert 0 < ours.stats["most_ahead"] <= 12
