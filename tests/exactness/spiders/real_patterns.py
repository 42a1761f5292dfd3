"""Habits of large public projects."""

import ast
import dataclasses
from importlib.util import find_spec
from typing import ClassVar

import scrapy

from scrapy_offparse import OffloadSpider, on_reactor
from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import here, number

if find_spec("natives"):
    from exports import Exporter

if find_spec("dialling"):
    import dialling


def key_for(value):
    try:
        return hash(value)
    except TypeError:
        return id(value)


def exported(is_needed):
    return Exporter().export("a") if is_needed else "as it is"


def is_exporter(value):
    return value is Exporter


class Helpers(Laps):
    laps = 3
    spellings: ClassVar = {}

    def case_hash_or_id(self, response):
        values = ["a", {}, "a", {}, ("b", [])]
        yield told(response, len({key_for(value) for value in values}))

    def case_compiled_code_in_a_rare_branch(self, response):
        yield told(response, exported(False))

    def case_compiled_code_used(self, response):
        yield told(response, exported(True))

    def case_compiled_code_compared(self, response):
        yield told(response, is_exporter(None))

    def case_memo_of_sets(self, response):
        if "name" not in self.spellings:
            self.spellings["name"] = {1, 2, 3}
        yield told(response, [each for each in self.spellings["name"]])  # noqa: C416


class Index:
    def __init__(self, size=30_000):
        self.entries = [{"code": n, "tags": [n]} for n in range(size)]

    def find(self, code):
        return self.entries[code]["tags"]


class LooksUpOnce:
    index = None

    def open_spider(self):
        LooksUpOnce.index = Index(150_000)  # too large on any machine
        self.memo = {7: self.index.find(7)}

    def process_item(self, item):
        if 7 not in self.memo:
            self.memo[7] = self.index.find(7)
        return {**item, "value": list(self.memo[7]), "at": here()}


class LooksUpAlways(LooksUpOnce):
    def process_item(self, item):
        return {**item, "value": list(self.index.find(7)), "at": here()}


class Indexed(Laps):
    laps = 3

    def case_item(self, response):
        yield told(response, None)


class Stamps:
    def process_item(self, item):
        return {**item, "at": here()}


class OwnIndex(Laps):
    laps = 4

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.index = Index()

    def case_item(self, response):
        yield told(response, list(self.index.find(7)))


class Counts:
    def __init__(self):
        self.seen = set()

    def process_item(self, item):
        self.seen.add(item["lap"])
        return {**item, "at": here()}


class StaysWithATable:
    def open_spider(self):
        self.table = [[{"tags": [n]} for n in range(150)] for _ in range(150)]

    @on_reactor
    def process_item(self, item):
        return {**item, "value": self.table[1][7]["tags"]}


class Dials(Laps):
    laps = 2

    def case_item(self, response):
        yield told(response, dialling.prefix())


class ParsesText:
    @on_reactor
    def process_item(self, item):
        return {**item, "value": [item["value"], len(ast.parse("a = 1").body)]}


class EditsItsTree(Laps):
    laps = 2

    def parse(self, response):
        return response.css("title::text").get()

    def case_item(self, response):
        response.css("title").drop()
        yield told(response, self.parse(response))


class MixedIndexed(OffloadSpider, Indexed):
    pass


@dataclasses.dataclass
class Typed:
    page: int
    kind: str
    at: list
    data_type: str = ""


class SetsDataType:
    @on_reactor
    async def process_spider_output(self, response, result):
        async for item in result:
            item.data_type = "record"
            yield item


class SetsSpidersDataType:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    @on_reactor
    async def process_spider_output(self, response, result):
        async for item in result:
            yield item
            item = self.crawler.spider
            item.data_type = "changed"


class HasDataType(scrapy.Spider):
    name = "typed"

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.data_type = "release"

    def parse(self, response):
        for _ in range(2):
            yield Typed(number(response), self.data_type, here())


class Identifies(scrapy.Spider):
    name = "identifies"

    def parse(self, response):
        found = {"page": number(response), "at": here()}
        assert id(found)
        yield found
