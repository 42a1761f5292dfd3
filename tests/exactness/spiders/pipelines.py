"""Pipelines: the leading ones that go with the callback, and the writer that stays."""

import asyncio
import logging
import os
import sqlite3
import sys

import scrapy
from scrapy import signals
from scrapy.exceptions import DropItem

from scrapy_offparse import in_worker, on_reactor
from tests.exactness.spiders.base import Component, Laps, told
from tests.spiders.common import compute, here, number

MANY = 250
"""More items than Scrapy reads ahead."""


class Unpriced(DropItem):
    def __init__(self, field):
        super().__init__(f"No {field}", log_level="INFO")
        self.field = field


class ByCase(Component):
    """Each case has the method of its name, if there is one."""

    def open_spider(self):
        self.total, self.seen, self.pids = 0, set(), [os.getpid()]
        self.previous = {}

    def close_spider(self):
        is_real = self.pids == [os.getpid()]
        self.crawler.stats.set_value("user/closed", [self.total, sorted(self.seen), is_real])

    def process_item(self, item):
        item["at"] = here()
        return getattr(self, item["case"].removeprefix("case_"), lambda item: item)(item)

    def cleaned(self, item):
        return {**item, "value": item["value"].strip()}

    def counted(self, item):
        self.total += 1
        self.crawler.stats.inc_value("user/counted")
        self.crawler.spider.logger.info("Counted %s", item["value"])
        return item

    def unique(self, item):
        if item["value"] in self.seen:
            del item["at"]
            raise DropItem(f"Seen {item['value']}")
        self.seen.add(item["value"])
        return item

    def dropped(self, item):
        if item["value"]:
            return item
        del item["at"]
        item["edited"] = True
        raise Unpriced("price")

    def fails(self, item):
        if item["value"] == 1:
            del item["at"]
            raise ValueError("in the pipeline")
        return item

    def exits(self, item):
        try:
            sys.exit(3) if item["at"][0] != self.pids[0] else None
        finally:
            item["value"] = "finished"
        return item

    def section(self, item):
        return {**item, "value": self.crawler.spider.section}

    def stat(self, item):
        return {**item, "value": self.crawler.stats.get_value(f"user/step/{item['page']}")}

    def twice(self, item):
        item["value"] += 1
        return {**item}

    def held(self, item):
        item["stamp"] = "stamped"
        return item

    held_long = held

    def long(self, item):
        self.crawler.spider.logger.info("Long %s: processed %s", item["page"], item["value"])
        return item

    def carried(self, item):
        response = item.pop("response")
        return {**item, "value": [len(response.body), response.css("h1::text").get()]}

    def kept(self, item):
        item["value"] = self.previous.get(item["page"], {}).get("row")
        self.previous[item["page"]] = item
        return item

    def shared(self, item):
        return {**item, "value": len(item["rows"])}


class Async:
    async def process_item(self, item):
        return await self.stamp(item)

    async def stamp(self, item):
        item["stamped"] = True
        return item


class Writer(Component):
    def open_spider(self):
        self.database = sqlite3.connect(":memory:")
        self.database.execute("create table items (name)")

    def process_item(self, item):
        self.database.execute("insert into items values (?)", [item["case"]])
        if item["case"] == "case_kept":
            item["row"] = "written"
        elif item["case"] == "case_shared":
            item.pop("rows").append("written")
        return item

    def close_spider(self):
        rows = self.database.execute("select name, count(*) from items group by name")
        self.crawler.stats.set_value("user/rows", dict(rows))
        self.database.close()


class Last(Component):
    def open_spider(self):
        self.pids = set()

    def process_item(self, item):
        self.pids.add(os.getpid())
        return item

    def close_spider(self):
        self.crawler.stats.set_value("user/last_stayed", self.pids == {os.getpid()})


class Piped(Laps):
    custom_settings = {"ITEM_PIPELINES": {ByCase: 1, Async: 2, Writer: 3, Last: 4}}
    section = None

    async def start(self):
        self.crawler.signals.connect(self.dropped, signals.item_dropped)
        self.crawler.signals.connect(self.failed, signals.item_error)
        async for request in super().start():
            yield request

    def dropped(self, item, response, exception):
        page = item["case"] == "case_unique" or response.url
        field = getattr(exception, "field", None)
        self.logger.info("item_dropped %s %s %r %s", page, item, exception, field)

    def failed(self, item, response, failure):
        self.logger.info("item_error %s %s %r", response.url, item, failure.value)

    def case_cleaned(self, response):
        return [told(response, f" {number(response)} "), None]

    def case_counted(self, response):
        yield from (told(response, step) for step in range(3))

    def case_unique(self, response):
        yield from (told(response, number(response) + step) for step in range(2))

    def case_dropped(self, response):
        yield from (told(response, price) for price in (0, 5))

    def case_fails(self, response):
        yield from (told(response, step) for step in range(3))

    def case_exits(self, response):
        yield told(response)

    def case_section(self, response):
        for self.section in ("new", "used"):
            yield told(response)

    def case_stat(self, response):
        for step in range(3):
            self.crawler.stats.set_value(f"user/step/{number(response)}", step)
            yield told(response, page=number(response))

    def case_twice(self, response):
        item = told(response, 0)
        yield item
        yield item

    def case_held(self, response):
        first = told(response)
        yield first
        yield told(response, first.get("stamp"))

    def case_held_long(self, response):
        first = told(response)
        yield first
        for _ in range(MANY):
            yield told(response, first.get("stamp"))

    def case_long(self, response):
        for step in range(MANY):
            self.logger.info("Long %s: made %s", number(response), step)
            yield told(response, step, page=number(response))

    def case_carried(self, response):
        yield {**told(response), "response": response}

    def case_kept(self, response):
        yield from (told(response, page=number(response)) for _ in range(2))

    def case_shared(self, response):
        rows = []
        yield from (told(response, rows=rows) for _ in range(2))

    def case_hash(self, response):
        yield told(response, len({hash(word) for word in ("a", "b", "a")}))

    def case_id(self, response):
        yield told(response, len({id(node) for node in [*response.css("h1, aside")] * 2}))

    def case_eval(self, response):
        yield told(response, eval("[1, n]", {"n": number(response)}))

    def case_eval_of_a_global(self, response):
        yield told(response, eval("MANY"))

    def case_id_of_the_spider(self, response):
        yield told(response, id(self) == self.address)

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.address = id(self)


class Numbers(Component):
    """Every page reads what every other writes."""

    def open_spider(self):
        self.last = 0

    def process_item(self, item):
        self.last += 1
        self.crawler.stats.inc_value("user/numbered")
        logging.getLogger("numbers").info("Gave out %d", self.last)
        return {"number": self.last, "at": here()}


class SpinsUntilKilled(Component):
    def open_spider(self):
        self.pid, self.first_worker = os.getpid(), None

    def process_item(self, item):
        self.first_worker = self.first_worker or os.getpid()
        is_due = item["number"] == 8 and os.getpid() == self.first_worker != self.pid
        while is_due:
            sum(range(1000))
        return item


class Threes(scrapy.Spider):
    name = "threes"
    custom_settings = {"ITEM_PIPELINES": {Numbers: 1}}

    def parse(self, response):
        yield from ({"page": number(response)} for _ in range(3))


class Killed(Threes):
    custom_settings = {"ITEM_PIPELINES": {Numbers: 1, SpinsUntilKilled: 2}}


class NumbersTheOthers:
    """It only adds to its count for a job's item, so jobs have no conflicts."""

    def open_spider(self):
        self.count = 0

    def process_item(self, item):
        self.count += 1
        if item["is_other"]:
            item["line"] = self.count
        return item


class AmongOthers(scrapy.Spider):
    """Items are made on the reactor in every way, while jobs are committed."""

    name = "among_others"
    custom_settings = {"ITEM_PIPELINES": {NumbersTheOthers: 1}}
    per_page = per_failure = 1

    async def start(self):
        others = [self.yields, self.returns, self.waits]
        for index, url in enumerate(self.start_urls):
            yield scrapy.Request(url, getattr(self, self.moved))
            if index % 5 < 3:
                yield scrapy.Request(f"{url}&other", others[index % 5])
            else:
                address = f"{url}&status=404" if index % 5 == 3 else f"unknown://127.0.0.1/{index}"
                yield scrapy.Request(address, errback=self.fails)
            for _ in range(2):
                await asyncio.sleep(0.001)
                yield {"is_other": True, "at": here()}

    def generator(self, response):
        for _ in range(self.per_page):
            yield {"is_other": False, "at": here()}

    def plain(self, response):
        return {"is_other": False, "at": here()}

    @on_reactor
    def yields(self, response):
        yield {"is_other": True, "at": here()}

    @on_reactor
    def returns(self, response):
        return [{"is_other": True, "at": here()}]

    @on_reactor
    async def waits(self, response):
        await asyncio.sleep(0.002)
        return [{"is_other": True, "at": here()}]

    def fails(self, failure):
        return [{"is_other": True, "at": here()} for _ in range(self.per_failure)]


class Cleans:
    def process_item(self, item):
        return {**item, "at": here()}


class NumbersInItsClass:
    given = 0

    def process_item(self, item):
        NumbersInItsClass.given = self.given + 1
        return {**item, "page": None, "number": self.given}


class Passes:
    def process_item(self, item):
        return item


class Blamed(Threes):
    custom_settings = {"ITEM_PIPELINES": {Cleans: 1, Passes: 2, NumbersInItsClass: 3}}


class Heavy:
    def process_item(self, item):
        compute(0.05)
        return {**item, "page": item["url"].rpartition("/")[2], "at": here()}


class Light(scrapy.Spider):
    name = "light"
    custom_settings = {"ITEM_PIPELINES": {Heavy: 1}, "CONCURRENT_REQUESTS": 2}

    def parse(self, response):
        yield {"url": response.url}


class Goes:
    def process_item(self, item, spider):
        return {**item, "by": spider.name, "at": [here()]}


class MarkedToStay:
    @on_reactor
    def process_item(self, item):
        return {**item, "at": [*item["at"], here()]}


class MarkedToGo:
    @in_worker
    def process_item(self, item):
        if item["page"] == 0:
            raise DropItem("The first page")
        return {**item, "at": [*item["at"], here()]}


class Waits:
    async def process_item(self, item):
        await asyncio.sleep(0.001)
        return {**item, "at": [*item["at"], here()]}


class Marked(Threes):
    custom_settings = {"ITEM_PIPELINES": {Goes: 1, MarkedToStay: 2, MarkedToGo: 3}}


class Waiting(Threes):
    custom_settings = {"ITEM_PIPELINES": {Goes: 1, Waits: 2}}
