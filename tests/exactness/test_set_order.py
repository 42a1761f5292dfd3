"""A set has stock's order, however a job has changed it."""

import scrapy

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
