"""Answers from a worker that are wrong, or only look so, and that no guard stops."""

import asyncio
import os
import time
import uuid
from collections import deque
from datetime import datetime, timezone
from importlib import import_module
from urllib.parse import urlsplit

import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_offparse import OffloadSpider
from tests.exactness.spiders.base import Component, Laps, told
from tests.spiders.common import compute, here, number


class Tidy:
    def process_item(self, item):
        return {**item, "tidy": True}


class Signs(Component):
    def process_item(self, item):
        if item["case"] == "case_pipeline":
            return {**item, "signature": self.crawler.spider.secret()}
        return item


class Counts(Component):
    """It stays, and adds to a stat that a callback adds to as well."""

    def open_spider(self):
        self.file = open(os.devnull, "w")  # noqa: SIM115

    def process_item(self, item):
        self.file.write(item["case"])
        self.crawler.stats.inc_value("user/both")
        return item

    def close_spider(self):
        self.file.close()


class Secretive:
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.home = os.getpid()

    def secret(self):
        return "secret at home" if os.getpid() == self.home else "secret away"


class Differs(Secretive, Laps):
    laps = 3

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.notes = {}

    def final(self):
        return {"notes": self.notes}

    def case_same(self, response):
        yield told(response, number(response))

    def case_varying(self, response):
        moment = [time.time(), datetime.now(timezone.utc), uuid.uuid4()]
        item = told(response)
        item["at"] += moment
        yield item

    def case_item(self, response):
        yield told(response, {"first": 1, "second": self.secret(), "third": self.secret()})

    def case_request(self, response):
        yield told(response)
        yield scrapy.Request(f"data:,{response.url}", self.ignore, meta={"note": self.secret()})

    def case_log(self, response):
        self.logger.info("%s has a %s", response.url, self.secret())
        yield told(response)

    def case_stat(self, response):
        self.crawler.stats.inc_value("user/letters", len(self.secret()))
        yield told(response)

    def case_write(self, response):
        self.notes[response.url] = self.secret()
        yield told(response)

    def case_raises_away(self, response):
        yield told(response, {"secret at home": "found"}[self.secret()])

    def case_stats_call_fails(self, response):
        try:
            self.crawler.stats.inc_value("start_time")
        except TypeError:
            yield told(response, "failed")

    def ignore(self, response):
        return None


class PipelineDiffers(Secretive, Laps):
    laps = 3
    custom_settings = {"ITEM_PIPELINES": {Tidy: 1, Signs: 2, Counts: 3}}

    def case_pipeline(self, response):
        yield told(response)

    def case_shared_stat(self, response):
        for _ in range(2):
            self.crawler.stats.inc_value("user/both")
            yield told(response)


class SignsOutput(Component):
    async def process_spider_output(self, response, result):
        async for item in result:
            yield {**item, "signature": self.crawler.spider.secret()}


class HookDiffers(Secretive, Laps):
    laps = 2
    custom_settings = {"SPIDER_MIDDLEWARES": {SignsOutput: 543}}

    def case_hook(self, response):
        yield told(response)


class DiffersLater(Secretive, scrapy.Spider):
    name = "later"
    custom_settings = {"CONCURRENT_REQUESTS": 2}

    def parse(self, response):
        page = int(response.url.partition("?")[0].rpartition("/")[2])
        yield {"page": page, "late": page > 20 and self.secret(), "at": here()}


class RaisesOften(scrapy.Spider):
    name = "raises"
    custom_settings = {"CONCURRENT_REQUESTS": 2}

    def parse(self, response):
        yield {"page": number(response)}
        raise ValueError("by design")


class SlowAway(Secretive, OffloadSpider):
    name = "slow"
    custom_settings = {"CONCURRENT_REQUESTS": 1}

    def parse(self, response):
        compute(0.01 if os.getpid() == self.home else 1)
        yield {"page": number(response)}


class RuleSeesItsPage(OffloadSpider, CrawlSpider):
    name = "rule"
    rules = (Rule(LinkExtractor(), "page", process_links="note", follow=True),)
    current = None

    def parse_start_url(self, response):
        return self.page(response)

    def page(self, response):
        self.current = number(response)
        yield {"page": self.current, "running": self.crawler.engine.running}

    def note(self, links):
        self.logger.info("%s links to %s", self.current, [link.text for link in links])
        return links


LIBRARIES = {
    "tickets": "import itertools\nnumbers = itertools.cycle(range(10**6))",
    "stubs": "def count():\n    yield from range(10**6)\nnumbers = count()",
    "rolls": "numbers = map(abs, range(10**6))",
}


class Numbered(Laps):
    """Each case gives values that differ between two runs, and are no times or random numbers."""

    laps = 3

    async def start(self):
        self.modules = {name: import_module(name) for name in LIBRARIES}
        async for request in super().start():
            yield request

    def case_cycle(self, response):
        yield {"case": "cycle", "value": next(self.modules["tickets"].numbers)}

    def case_generator(self, response):
        yield {"case": "generator", "value": next(self.modules["stubs"].numbers)}

    def case_map(self, response):
        yield {"case": "map", "value": next(self.modules["rolls"].numbers)}

    def case_uuid1(self, response):
        yield {"case": "uuid1", "value": uuid.uuid1().version}


class Tallied(scrapy.Spider):
    """Counts in a library's own cache, which no guard watches."""

    name = "tallied"

    def parse(self, response):
        urlsplit(response.url)
        yield {"hits": urlsplit.cache_info().hits}


class Crowded(scrapy.Spider):
    """In each turn of the loop, other code writes what its callback does, as other pages would."""

    name = "crowded"
    custom_settings = {"ITEM_PIPELINES": {Tidy: 100}}

    async def start(self):
        self.total, self.last, self.rows = 0, None, []
        self.crowd = asyncio.create_task(self.write())
        async for request in super().start():
            yield request

    async def write(self):
        while True:
            self.total += 1
            self.last = None
            if self.rows:
                self.rows = deque() if type(self.rows) is list else []
            await asyncio.sleep(0)

    def parse(self, response):
        self.last = number(response)
        yield {"page": number(response)}

    def closed(self, reason):
        self.crowd.cancel()


class CrowdedCounter(Crowded):
    def parse(self, response):
        self.total += 1
        yield {"page": number(response)}


class CrowdedTable(Crowded):
    """Its list has become something else by the time of the first pipeline."""

    def parse(self, response):
        self.rows.append(number(response))
        yield {"page": number(response)}


class Skips(Component):
    async def process_spider_output(self, response, result):
        if self.crawler.engine.running and number(response) >= 44:
            async for output in result:
                yield output


class Unread(scrapy.Spider):
    name = "unread"
    custom_settings = {"SPIDER_MIDDLEWARES": {Skips: 500}, "CONCURRENT_REQUESTS": 1}

    def parse(self, response):
        yield {"page": number(response)}
