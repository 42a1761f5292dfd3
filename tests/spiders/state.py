"""One callback for each way to use shared state. ``closed()`` logs what became of it."""

import collections
import dataclasses
import decimal
import functools
import heapq
import itertools
import json
import logging
import os
import random
import re
import sqlite3
import threading
import typing
from pathlib import Path

import pydantic
import scrapy
from lxml import etree
from scrapy.linkextractors import LinkExtractor

from scrapy_offparse import FastLinkExtractor, on_reactor
from tests.spiders import shelf
from tests.spiders.common import Cases, case_item, number

RARE_PAGE = 9
RESULTS, HEAP, RARE, LOCK = [], [], [], threading.Lock()
SERIALS = itertools.count()
total = 0
random.seed(1)

TABLE = {n: f"row {n}" for n in range(20_000)}
NESTED = {"units": {"kg": [1000, "g"]}}
DIGITS = re.compile(r"\d+")
HEADING = etree.XPath("string(//h1)")
MISSING = object()
mode = "as imported"


def put(container, value):
    container.append(value)


def fallback(value=MISSING):
    return "missing" if value is MISSING else value


def remember(value, memory=[]):  # noqa: B006
    memory.append(value)
    return len(memory)


@functools.cache
def shared_list():
    return []


@functools.lru_cache
def double(value):
    return 2 * value


@functools.cache
def loaded_table():
    return {"batch": [os.getpid()]}


@functools.cache
def warn_once(text):
    logging.getLogger("shop").warning(text)


class Singleton(type):
    instances = {}

    def __call__(cls):
        return cls.instances.setdefault(cls, super().__call__())


class Store(metaclass=Singleton):
    def __init__(self):
        self.rows = []


class Stamped(pydantic.BaseModel):
    process: int = os.getpid()


class Serial(pydantic.BaseModel):
    serial: int = pydantic.Field(default_factory=itertools.count().__next__)


class Row(typing.NamedTuple):
    process: int = os.getpid()


def counted(method):
    calls = 0

    @functools.wraps(method)
    def wrapper(self, response):
        nonlocal calls
        calls += 1
        return method(self, response)

    wrapper.calls = lambda: calls
    return wrapper


def make_closure():
    found = []

    def callback(self, response):
        found.append(number(response))
        yield self.done(response)

    callback.found = lambda: sorted(found)
    return callback


@dataclasses.dataclass
class Numbered:
    serial: int = dataclasses.field(default_factory=lambda: next(SERIALS))


class Writers(Cases):
    """Every case changes state or needs the reactor, on every page."""

    totals = collections.Counter()
    calls = 0

    def __init__(self, journal, **kwargs):
        super().__init__(**kwargs)
        self.journal, self.count, self.state = journal, 0, {}
        self.pid = os.getpid()
        Path(journal + ".json").write_text("[]")
        self.nested, self.aliased, self.helped = {"a": {"b": []}}, set(), []
        self.dynamic, self.grouped = [], collections.defaultdict(list)
        self.ids, self.stock, self.tally = itertools.count(), iter(range(100)), shelf.Tally()
        self.db = sqlite3.connect(":memory:")
        self.db.execute("create table pages (n)")
        self.book, self.basket, self.flag = {"pages": []}, [], True

    def extras(self, case):
        return {
            "case_shared_cb_kwargs": {"cb_kwargs": {"book": self.book}},
            "case_shared_meta": {"meta": {"basket": self.basket}},
            "case_selector_in_meta": {"meta": {"card": scrapy.Selector(text="<b>card</b>")}},
        }.get(case, {})

    def done(self, response, **fields):
        self.crawler.stats.inc_value(f"user/runs/{response.url}")
        return case_item(response, **fields)

    def case_assignment(self, response):
        self.count += 1
        yield self.done(response)

    def case_assignment_of_the_same_value(self, response):
        yield self.done(response)
        self.flag = True

    def case_nested_container(self, response):
        yield self.done(response)
        self.nested["a"]["b"].append(number(response))

    def case_alias(self, response):
        seen = self.aliased
        seen.add(number(response))
        yield self.done(response)

    def case_helper_function(self, response):
        yield self.done(response)
        put(self.helped, number(response))

    def case_helper_object(self, response):
        self.tally.bump()
        return self.done(response)

    def case_library_function(self, response):
        heapq.heappush(HEAP, number(response))
        return [self.done(response)]

    def case_method_found_by_name(self, response):
        yield self.done(response)
        getattr(self, "keep_" + response.url[:4])(response)

    def keep_http(self, response):
        self.dynamic.append(number(response))

    def case_defaultdict_lookup(self, response):
        yield self.done(response, group=self.grouped[number(response)])

    def case_class_container(self, response):
        self.totals["pages"] += 1
        yield self.done(response)

    def case_class_attribute(self, response):
        type(self).calls += 1
        yield self.done(response)

    def case_state(self, response):
        self.state["pages"] = self.state.get("pages", 0) + 1
        yield self.done(response)

    def case_counter(self, response):
        next(self.ids)
        yield self.done(response)

    def case_iterator(self, response):
        yield self.done(response, taken=len(list(itertools.islice(self.stock, 2))))

    def case_global_list(self, response):
        RESULTS.append(number(response))
        yield self.done(response)

    def case_global_number(self, response):
        global total
        total += number(response) + 1
        yield self.done(response)

    def case_other_module(self, response):
        shelf.hit()
        yield self.done(response)

    def case_import_inside(self, response):
        from tests.spiders.shelf import NOTES

        NOTES.append(number(response))
        yield self.done(response)

    def case_other_class(self, response):
        shelf.Registry.note(number(response))
        yield self.done(response)

    def case_default_argument(self, response):
        remember(1)
        yield self.done(response)

    def case_cached_singleton(self, response):
        shared_list().append(1)
        yield self.done(response)

    def case_default_factory(self, response):
        Numbered()
        yield self.done(response)

    def case_metaclass_singleton(self, response):
        Store().rows.append(1)
        yield self.done(response)

    def case_warning_once(self, response):
        warn_once("careful")
        yield self.done(response)

    def case_default_from_import(self, response):
        self.logger.info("%s", Stamped().process == self.pid)
        yield self.done(response)

    def case_factory_of_a_model(self, response):
        Serial()
        yield self.done(response)

    def case_subclasses(self, response):
        yield self.done(response, found=len(Store.__subclasses__()))

    def case_file_read_and_rewritten(self, response):
        path = Path(self.journal + ".json")
        path.write_text(json.dumps([*json.loads(path.read_text()), 1]))
        yield self.done(response)

    case_closure = make_closure()

    @counted
    def case_decorator(self, response):
        yield self.done(response)

    def case_meta(self, response):
        response.meta["audited"] = True
        yield self.done(response)

    def case_shared_meta(self, response):
        put(response.meta["basket"], number(response))
        yield self.done(response)

    def case_shared_cb_kwargs(self, response, book):
        book["pages"].append(number(response))
        yield self.done(response)

    def case_database(self, response):
        self.db.execute("insert into pages values (?)", [number(response)])
        yield self.done(response)

    def case_lock(self, response):
        with LOCK:
            yield self.done(response)

    def case_engine(self, response):
        yield self.done(response, running=self.crawler.engine.running)

    def case_stats_read(self, response):
        self.crawler.stats.set_value("user/n", self.crawler.stats.get_value("user/n", 0) + 1)
        yield self.done(response)

    def case_selector_in_meta(self, response):
        yield self.done(response, card=response.meta["card"].css("b::text").get())

    def case_selector_yielded(self, response):
        yield self.done(response)
        yield response.follow(f"?{response.url}", self.ignore, meta={"h1": response.css("h1")})

    def case_environment(self, response):
        os.environ["OFFPARSE_TEST_PAGE"] = "seen"
        yield self.done(response)

    def case_seeded_random(self, response):
        random.random()
        yield self.done(response)

    def ignore(self, response):
        pass

    def closed(self, reason):
        pages = [n for (n,) in self.db.execute("select n from pages")]
        lists = [self.nested["a"]["b"], self.aliased, self.helped, HEAP, self.dynamic, self.grouped]
        lists += [RESULTS, shelf.NOTES, shelf.Registry.seen, self.basket, self.book["pages"], pages]
        counts = [self.count, self.tally.count, self.totals, type(self).calls, self.state, total]
        counts += [next(self.ids), next(self.stock), shelf.hits, remember(1), len(shared_list())]
        counts += [Numbered().serial, self.case_decorator.calls(), self.case_closure.found()]
        counts += [os.environ.get("OFFPARSE_TEST_PAGE"), random.random()]
        counts += [Serial().serial, len(Store().rows), Path(self.journal + ".json").read_text()]
        self.logger.info("%s %s", [sorted(values) for values in lists], counts)


class RareWriters(Cases):
    """Each case changes state on one page only."""

    shelved = []

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.nested, self.tally, self.basket = {"a": [[]]}, shelf.Tally(), []
        self.stock = iter(range(100))
        self.db = sqlite3.connect(":memory:")

    def extras(self, case):
        return {"cb_kwargs": {"basket": self.basket}} if case == "case_cb_kwargs" else {}

    def report(self, response, change):
        self.crawler.stats.inc_value("user/calls")
        self.logger.info("at %s", response.url)
        print("at", response.url)
        yield case_item(response)
        if number(response) == RARE_PAGE:
            change()

    def case_nested(self, response):
        return self.report(response, lambda: put(self.nested["a"][0], 1))

    def case_setattr(self, response):
        return self.report(response, lambda: setattr(self, "late", 1))

    def case_class(self, response):
        return self.report(response, lambda: put(self.shelved, 1))

    def case_new_class_attribute(self, response):
        return self.report(response, lambda: setattr(type(self), "added", 1))

    def case_object(self, response):
        return self.report(response, self.tally.bump)

    def case_iterator(self, response):
        return self.report(response, lambda: list(self.stock))

    def case_global(self, response):
        return self.report(response, lambda: put(RARE, 1))

    def case_other_class(self, response):
        return self.report(response, lambda: setattr(shelf.Tally, "limit", 7))

    def case_cb_kwargs(self, response, basket):
        return self.report(response, lambda: put(basket, 1))

    def case_database_behind_bare_except(self, response):
        def write():
            try:  # noqa: SIM105
                getattr(self, "d" + "b").execute("create table rare (n)")
            except:  # noqa: E722
                pass

        return self.report(response, write)

    def closed(self, reason):
        tables = self.db.execute("select name from sqlite_master").fetchall()
        found = [self.nested, self.late, self.shelved, self.added, self.tally.count, RARE]
        self.logger.info("%s", [*found, list(self.stock), self.tally.limit, self.basket, tables])


class Readers(Cases):
    """No case changes anything shared, so each belongs in a worker."""

    custom_settings = {"USER_LABELS": {"a": ["b"]}}
    extractors = LinkExtractor(), FastLinkExtractor(deny="x")
    links, pattern, rate = FastLinkExtractor(), re.compile("Page"), 1

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.db = sqlite3.connect(":memory:")  # no case uses it
        self.pid = os.getpid()
        self.prices = {"a": decimal.Decimal(1)}

    async def start(self):
        global mode
        mode, shelf.LIMIT, self.rate, type(self).colour = "changed", 5, 3, "red"
        os.environ["OFFPARSE_TEST_TOKEN"] = "set late"
        decimal.getcontext().prec = 5
        os.chdir(Path(__file__).parent)
        async for request in super().start():
            yield request

    def extras(self, case):
        return {"meta": {"mark": MISSING, "path": ["a"]}} if case == "case_meta" else {}

    @property
    def doubled(self):
        return self.rate * 2

    @classmethod
    def paint(cls):
        return cls.colour

    def case_constants(self, response):
        found = DIGITS.findall(HEADING(response.selector.root)) + self.pattern.findall("Page")
        yield case_item(response, found=found)

    def case_lookup_tables(self, response):
        unit = NESTED["units"]["kg"][1]
        yield case_item(response, row=TABLE[number(response)], unit=unit, price=self.prices["a"])

    def case_link_extractors(self, response):
        links = [e.extract_links(response) for e in (*self.extractors, self.links)]
        yield case_item(response, links=links)

    def case_set_by_start(self, response):
        values = [mode, shelf.LIMIT, self.rate, self.doubled, self.paint(), type(self).colour]
        yield case_item(response, values=values)

    def case_attribute_found_by_name(self, response):
        values = [getattr(self, name, None) for name in ("rate", "colour", "nothing", "argument")]
        yield case_item(response, values=values)

    def case_surroundings(self, response):
        third = decimal.Decimal(1) / 3
        yield case_item(response, token=os.environ["OFFPARSE_TEST_TOKEN"], third=third)

    def case_settings(self, response):
        values = [self.settings["USER_LABELS"], self.crawler.settings.getint("RETRY_TIMES")]
        yield case_item(response, values=[*values, self.settings.get("NOT_SET", "default")])

    def case_meta(self, response):
        yield case_item(response, same=fallback(response.meta["mark"]), path=response.meta["path"])

    @functools.cached_property
    def words(self):
        return {"pattern": re.compile("P")}

    def case_filled_on_first_use(self, response):
        found = [loaded_table()["batch"][0], Row().process]
        yield case_item(response, same=found == [self.pid] * 2, n=len(self.words))

    def case_working_directory(self, response):
        yield case_item(response, folder=Path.cwd().name)

    def case_lambda_for_later(self, response):
        yield case_item(response)
        yield response.follow(f"?later{response.url}", callback=lambda reply: self.stateful(reply))

    def case_pure_cache(self, response):
        yield case_item(response, value=double(number(response) % 2))

    def case_local_containers(self, response):
        rates = dict(self.prices)
        rates["b"] = 2
        seen = []
        seen.append(rates)
        yield case_item(response, seen=seen)

    def case_naming_a_stateful_callback(self, response):
        yield case_item(response, kind=[type(self).__name__, isinstance(self, Readers), self.name])
        yield response.follow(f"?{response.url}", self.stateful, errback=self.stateful)

    def stateful(self, response):
        self.last = response.url


class Relay(Cases):
    """Values change between pages: in another callback, and in place in a middleware."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.token, self.history, self.stamps = 0, {"pages": []}, []
        self.table = TABLE.copy()

    async def start(self):
        yield scrapy.Request(self.start_urls[0], self.change)

    @on_reactor
    def change(self, response):
        self.token += 1
        self.history["pages"].append(number(response))
        self.table[0] = f"rewritten {self.token}"
        yield response.request.replace(callback=self.read, dont_filter=True)

    def read(self, response):
        seen = [self.token, list(self.history["pages"]), self.table[0], len(self.stamps)]
        yield case_item(response, seen=seen)
        for url in self.start_urls[self.token :][:1]:
            yield scrapy.Request(url, self.change)


class Stamper:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def process_spider_input(self, response):
        self.crawler.spider.stamps.append(response.url)


class DefaultFromImport(Writers):
    @classmethod
    def cases(cls):
        return ["case_default_from_import"]
