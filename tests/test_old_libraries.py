"""CI also runs these with the oldest w3lib, parsel and itemadapter that Scrapy allows."""

import attrs
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_offparse._links import extraction
from tests.crawling import like_stock
from tests.spiders.common import item


@attrs.define
class Page:
    page: int
    at: list


class Follows(CrawlSpider):
    name = "follows"
    rules = [Rule(LinkExtractor(), callback="parse_page", follow=True)]

    def parse_page(self, response):
        yield Page(**item(response))
        yield from (response.follow("/page/0") for _ in range(3))


def test_links_are_fast():
    assert extraction.scrapy_is_known()


def test_callbacks_move_and_requests_are_sifted(site):
    ours = like_stock(Follows, "auto", start_urls=site.pages(1, of=8), WITNESS_REQUESTS=False)
    assert ours.places() == {"process"}
    assert ours.stats["offparse/requests/sifted"]
    assert not ours.said(level="WARNING")
