from types import SimpleNamespace

import pytest
from scrapy import Spider
from scrapy.settings import Settings

from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._workers.sending.crawl_end import CrawlEnd


class Shop(Spider):
    name = "shop"

    def parse(self, response):
        pass

    renamed = lambda self, response: None  # noqa: E731


def new_side():
    spider = Shop()
    spider.crawler = SimpleNamespace(settings=Settings(), stats=SimpleNamespace())
    return CrawlEnd(spider.crawler, {SPIDER: spider}, None)


@pytest.fixture
def here():
    return new_side()


@pytest.fixture
def there():
    return new_side()
