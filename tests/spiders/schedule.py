"""Seeded pages, one at a time, that note the order of every step between a yield and a signal."""

import asyncio
import contextvars
import random

import scrapy
from scrapy.exceptions import DontCloseSpider, DropItem
from twisted.internet.defer import Deferred, succeed

from scrapy_offparse import on_reactor
from tests.exactness.spiders import base

CURRENT = contextvars.ContextVar("current", default=None)


class Component(base.Component):
    def note(self, *words):
        self.crawler.spider.note(*words)


class Sorts(Component):
    def process_item(self, item):
        self.note("sorts", item["n"], "after", CURRENT.get())
        CURRENT.set(item["n"])
        if item["fate"] == "dropped":
            raise DropItem("unwanted")
        if item["fate"] == "failed":
            raise ValueError(item["n"])
        return succeed(item) if item["fate"] == "deferred" else item


class Stores(Component):
    async def process_item(self, item):
        self.note("stores", item["n"], CURRENT.get())
        return item


class Sleeps(Component):
    async def process_item(self, item):
        for _ in range(item["n"] % 3):
            await asyncio.sleep(0)
        self.note("woke", item["n"])
        return item


class Abort(BaseException):
    pass


class Aborts(Component):
    def process_item(self, item):
        if item["n"] in (2, 13):
            raise asyncio.CancelledError if item["n"] == 2 else Abort
        return item


class CancelsItsTask(Component):
    def process_item(self, item):
        if item["n"] == 2:
            asyncio.current_task().cancel()
        return item


class Exits(Component):
    def process_item(self, item):
        print(item["n"])
        if item["n"] == 2:
            raise SystemExit(3)
        return item


class WaitsForThree(Component):
    """Its code doesn't show that it waits, and it uses the task that it starts in."""

    def __init__(self, crawler):
        super().__init__(crawler)
        self.waiting = []

    def process_item(self, item):
        return self.batch(item)

    async def batch(self, item):
        task, full = asyncio.current_task(), Deferred()
        self.waiting.append(full)
        for each in [self.waiting.pop() for _ in range(3)] if len(self.waiting) == 3 else ():
            each.callback(None)
        await full.asFuture(asyncio.get_running_loop())
        return {**item, "same task": task is asyncio.current_task(), "context": CURRENT.get()}


class Scheduled(scrapy.Spider):
    name = "scheduled"
    pages = 40

    async def start(self):
        self.steps, self.seeds, self.most_tasks = [], list(range(self.pages)), 0
        for name in ("item_scraped", "item_dropped", "item_error"):
            self.crawler.signals.connect(self.heard, getattr(scrapy.signals, name))
        self.crawler.signals.connect(self.heard_too, scrapy.signals.item_scraped)
        self.crawler.signals.connect(self.scheduled, scrapy.signals.request_scheduled)
        self.crawler.signals.connect(self.next_page, scrapy.signals.spider_idle)
        return
        yield

    def next_page(self):
        if self.seeds:
            seed = self.seeds.pop()
            callback = [self.listed, self.yielded, self.slowly][seed % 3]
            request = scrapy.Request("data:,", callback, dont_filter=True, cb_kwargs={"seed": seed})
            self.crawler.engine.crawl(request)
            raise DontCloseSpider

    def note(self, *words):
        self.steps.append(" ".join(map(str, words)))
        self.most_tasks = max(self.most_tasks, len(asyncio.all_tasks()))

    def heard(self, item):
        self.note("heard", item["n"], CURRENT.get())
        CURRENT.set("heard")
        if item["n"] % 5 == 0:
            asyncio.get_running_loop().call_soon(self.note, "soon after", item["n"])
        if item["n"] % 7 == 0:
            raise KeyError(item["n"])
        if item["n"] in (3, 8):
            raise asyncio.CancelledError if item["n"] == 3 else Abort

    async def heard_too(self, item):
        self.note("heard too", item["n"], CURRENT.get())

    def scheduled(self, request):
        if "n" in request.meta:
            self.note("scheduled", request.meta["n"], CURRENT.get())
            raise scrapy.exceptions.IgnoreRequest

    def outputs(self, seed):
        draw = random.Random(seed)
        for n in range(draw.choice([0, 1, 4, 9, 30])):
            self.note("yields", n)
            fate = draw.choice(["kept", "kept", "dropped", "failed", "deferred", "request"])
            yield (
                scrapy.Request("data:,", meta={"n": n})
                if fate == "request"
                else {"n": n, "fate": fate}
            )
        if seed % 4 == 1:
            raise IndexError(seed)

    @on_reactor
    def listed(self, response, seed):
        return list(self.outputs(seed))

    @on_reactor
    def yielded(self, response, seed):
        yield from self.outputs(seed)

    @on_reactor
    async def slowly(self, response, seed):
        draw = random.Random(seed)
        for output in self.outputs(seed):
            yield output
            for _ in range(draw.choice([0, 0, 1, 2, 5])):
                await asyncio.sleep(0)

    def closed(self, reason):
        self.crawler.stats.set_value("user/steps", self.steps)
        self.crawler.stats.set_value("most_tasks", self.most_tasks)


class Batched(scrapy.Spider):
    name = "batched"

    def note(self, *words):
        pass

    def parse(self, response):
        for n in range(6):
            yield {"n": n, "fate": "kept"}


class ResetsLater(Batched):
    """A token is good only in the context that gave it."""

    async def start(self):
        self.crawler.signals.connect(self.heard, scrapy.signals.item_scraped)
        yield scrapy.Request("data:,")

    def heard(self):
        return self.reset(CURRENT.set("heard"))

    async def reset(self, token):
        await asyncio.sleep(0)
        CURRENT.reset(token)
        self.crawler.stats.inc_value("user/reset")
