"""A set has stock's order, however a job has changed it."""

import pytest
import scrapy

from scrapy_offparse import on_reactor
from tests.crawling import like_stock
from tests.spiders.common import item, number

IDS = [n * 8 for n in range(17, 0, -1)]


class Updates(scrapy.Spider):
    name = "updates"
    custom_settings = {"CONCURRENT_REQUESTS": 1}

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.by_set, self.by_dict, self.by_list = set(), set(), set()

    def parse(self, response):
        if (page := number(response)) == 1:
            self.by_set.update(set(IDS))
        elif page == 2:
            self.by_dict.update(dict.fromkeys(IDS))
        elif page == 3:
            self.by_list.update(IDS)
        yield item(response)

    def closed(self, reason):
        orders = list(map(list, (self.by_set, self.by_dict, self.by_list)))
        self.crawler.stats.set_value("user/orders", orders)


def test_after_an_update(site):
    ours = like_stock(Updates, "auto", start_urls=site.pages(6))
    assert ours.stats["user/orders"][1] != ours.stats["user/orders"][2]
    assert ours.places(each for each in ours.items if each["page"] == 3) == {"process"}


class Bag(set):
    pass


class PassesOn(scrapy.Spider):
    name, size, removed, is_subclass = "passes_on", 0, 0, False

    def parse(self, response):
        ids = (Bag if self.is_subclass else set)(range(1, self.size + 1))
        ids.difference_update(range(1, self.removed + 1))
        yield item(response)
        yield response.follow("/page/9", self.grow, cb_kwargs={"ids": ids})

    @on_reactor
    def grow(self, response, ids):
        ids.update([8, 16])
        yield {"order": list(ids)}


@pytest.mark.parametrize(
    ("size", "removed", "is_subclass"), [(3, 0, False), (4, 1, False), (6, 3, False), (6, 3, True)]
)
def test_a_set_that_a_job_has_made_grows_as_it_would_have(site, size, removed, is_subclass):
    options = {"size": size, "removed": removed, "is_subclass": is_subclass}
    ours = like_stock(PassesOn, "auto", start_urls=site.pages(1), **options)
    assert ours.places(ours.items[:1]) == {"reactor" if removed else "process"}
