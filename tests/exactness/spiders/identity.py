"""Callbacks that depend on two names being for one object."""

import itertools
from collections import OrderedDict, defaultdict, deque

import scrapy
from scrapy import signals

from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import here, number


class Attributes(dict):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.__dict__ = self


class OrderedAttributes(OrderedDict):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.__dict__ = self


class Cursor:
    page = 0


class Aliases(Laps):
    laps = 2
    custom_settings = {"WITNESS_REQUESTS": False}

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.cursor, self.index, self.made = Cursor(), {}, []
        self.fields, self.known = vars(self.cursor), self.index.keys()
        self.sessions, self.groups = {"shop": {"token": 1}}, defaultdict(list)

    def extras(self, case):
        carried = {
            "own_dict": Attributes(sku=1),
            "own_ordered_dict": OrderedAttributes(sku=1),
            "same_entry": self.sessions["shop"],
        }
        return {"meta": {"carried": carried.get(case)}}

    def final(self):
        for made in self.made:
            made.late = True
        return {"made": self.made, "groups": sorted(self.groups.values())}

    def case_own_dict(self, response):
        response.meta["carried"].price = 5
        yield told(response, dict(response.meta["carried"]))

    case_own_ordered_dict = case_own_dict

    def case_own_dict_made_there(self, response):
        self.made.append(Attributes(sku=1))
        yield told(response)

    def case_vars(self, response):
        self.cursor.page = response.url
        yield told(response, self.fields.get("page") == response.url)

    def case_view(self, response):
        index = self.index
        index[response.url] = 1
        yield told(response, response.url in self.known)

    def case_same_entry(self, response):
        if response.status == 401:
            self.sessions["shop"] = {"token": 2}
        yield told(response, response.meta["carried"] is self.sessions["shop"])

    def case_groups(self, response):
        self.groups[response.url].append(number(response))
        yield told(response)


class Reusing(Laps):
    """Changes objects between its yields. With Twisted's own reactor, Scrapy sees each state."""

    custom_settings = {"ITEM_PIPELINES": {f"{__name__}.Freeze": 1}, "WITNESS_REQUESTS": False}

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.count = 0

    def extras(self, case):
        return {"meta": {"path": ["home"]}}

    def case_changed_back(self, response):
        path = response.meta["path"]
        for step in range(3):
            path.append(step)
            yield told(response, path)
            path.pop()

    def case_object(self, response):
        cursor = Cursor()
        for cursor.page in range(3):
            yield told(response, cursor)

    def case_deque(self, response):
        recent = deque()
        for step in range(3):
            recent.append(step)
            yield told(response, recent)

    def case_unchanged(self, response):
        for value in (response.meta["path"], Cursor(), deque([1])):
            yield told(response, value)

    def case_named_like_a_method(self, response):
        self.count += 1
        yield told(response, [])


class Freeze:
    def process_item(self, item):
        value = [item["value"].page] if type(item["value"]) is Cursor else [*item["value"]]
        return {**item, "value": value, "zeros": value.count(0)}


class Enough(scrapy.Spider):
    """Yields until its own items have set a flag."""

    name = "enough"
    most = None
    is_done = False

    async def start(self):
        self.crawler.signals.connect(self.scraped, signals.item_scraped)
        yield scrapy.Request(self.start_urls[0])

    def scraped(self):
        self.is_done = True

    def parse(self, response):
        for row in itertools.islice(itertools.count(), self.most):
            if self.has_enough():
                return
            yield {"row": row, "at": here()}

    def has_enough(self):
        return self.is_done


class EnoughOnlyHere(scrapy.Spider):
    """No guard sees why it goes on for ever in a worker."""

    name = "enough-here"

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.pid = here()[0]

    def parse(self, response):
        for row in itertools.count():
            if row == 50 and here()[0] == self.pid:
                return
            yield {"row": row, "at": here()}
