import scrapy
from scrapy import signals
from scrapy.exceptions import DontCloseSpider

from tests.spiders.common import here


def told(response, value=None, **fields):
    *_, lap, case = response.url.split("&")
    return {"case": case, "lap": int(lap[-1]), "value": value, **fields, "at": here()}


def case_of(response):
    return response.url.rpartition("&case_")[2]


class Component:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)


class Laps(scrapy.Spider):
    """Sends each start URL to every ``case_`` method, once in each lap.

    ``change()`` runs between two laps, when the workers already hold the earlier state.
    """

    name = "laps"
    laps = 1
    apart = ()
    """Cases that would conflict with the others, and so have a last lap to themselves."""

    @classmethod
    def cases(cls):
        return [name.removeprefix("case_") for name in dir(cls) if name.startswith("case_")]

    def extras(self, case):
        return {}

    def change(self):
        pass

    def final(self):
        return {}

    def requests(self):
        together = [case for case in self.cases() if case not in self.apart]
        for url in self.start_urls:
            for case in self.apart if self.lap > self.laps else together:
                callback = getattr(self, f"case_{case}")
                address = f"{url}&lap={self.lap}&case_{case}"
                yield scrapy.Request(address, callback, **self.extras(case))

    async def start(self):
        self.lap = 1
        self.crawler.signals.connect(self.next_lap, signals.spider_idle)
        for request in self.requests():
            yield request

    def next_lap(self):
        if self.lap < self.laps + bool(self.apart):
            self.lap += 1
            if self.lap <= self.laps:
                self.change()
            for request in self.requests():
                self.crawler.engine.crawl(request)
            raise DontCloseSpider

    def closed(self, reason):
        self.crawler.stats.set_value("final", self.final())
