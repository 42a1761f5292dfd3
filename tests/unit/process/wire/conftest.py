from types import SimpleNamespace

import pytest
from scrapy import Spider
from scrapy.settings import Settings

from scrapy_offparse._process.parent.side import ParentSide
from scrapy_offparse._state.places import SPIDER


class Shop(Spider):
    name = "shop"

    def parse(self, response):
        pass

    renamed = lambda self, response: None  # noqa: E731


def new_side():
    spider = Shop()
    spider.crawler = SimpleNamespace(settings=Settings(), stats=SimpleNamespace())
    return ParentSide(spider.crawler, {SPIDER: spider}, [])


@pytest.fixture
def here():
    return new_side()


@pytest.fixture
def there():
    return new_side()
