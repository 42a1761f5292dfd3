"""Spider middlewares' output hooks: those that go with the callback, and those that stay."""

import functools

import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spiders import CrawlSpider, Rule

from scrapy_offparse import in_worker, on_reactor
from tests.exactness.spiders import sections
from tests.exactness.spiders.base import Component, Laps, case_of, told
from tests.spiders.common import here, number


def onward(response, spider, case, **options):
    return scrapy.Request(f"{response.url}&lap=1&case_{case}", spider.arrived, **options)


class Arrivals(Laps):
    def arrived(self, response):
        yield told(response, [response.meta["depth"], response.meta.get("note")])


class ByCase(Component):
    """Each case has the hook of its name, if there is one."""

    def __init__(self, crawler):
        super().__init__(crawler)
        self.total, self.seen, self.notes, self.sizes = 0, set(), {}, {}

    def process_spider_input(self, response):
        if case_of(response) == "input":
            self.sizes[response.url] = len(response.body)
        elif case_of(response) == "by_id_arrived":
            response.meta["note"] = self.notes.pop(id(response.request), "lost")

    async def process_spider_output(self, response, result):
        async for output in getattr(self, case_of(response), self.passes)(response, result):
            if isinstance(output, dict):
                output["at"] = here()
            yield output

    def process_spider_exception(self, response, exception):
        self.crawler.stats.inc_value(f"user/offered/{case_of(response)}")
        if case_of(response) in ("recovered", "caught_or_recovered"):
            return [told(response, f"recovered from {exception!r}")]
        return None

    def passes(self, response, result):
        return result

    async def stamped(self, response, result):
        async for output in result:
            output["stamp"] = response.status
            yield output

    async def section(self, response, result):
        async for output in result:
            yield {**output, "value": self.crawler.spider.section}

    async def left(self, response, result):
        async for output in result:
            yield output
            if output["value"] == 1:
                return

    async def steered(self, response, result):
        async for output in result:
            response.meta["passed"] = response.meta.get("passed", 0) + 1
            yield output

    async def reversed(self, response, result):
        outputs = [output async for output in result]
        yield told(response, [each["value"] for each in outputs[::-1]])

    async def tree(self, response, result):
        async for output in result:
            yield {**output, "value": len(response.css("aside"))}

    async def counted(self, response, result):
        async for output in result:
            self.total += 1
            self.crawler.stats.inc_value("user/counted")
            self.crawler.spider.logger.info("Counted %s of %s", output["value"], response.url)
            yield output

    async def unique(self, response, result):
        async for output in result:
            if output["value"] not in self.seen:
                self.seen.add(output["value"])
                yield output

    async def input(self, response, result):
        async for output in result:
            yield {**output, "value": self.sizes[response.url]}

    async def by_id(self, response, result):
        async for request in result:
            self.notes[id(request)] = "found"
            yield request

    async def caught(self, response, result):
        try:
            async for output in result:
                yield output
        except LookupError as error:
            yield told(response, f"caught {error!r}")

    caught_or_recovered = caught

    async def fails(self, response, result):
        async for output in result:
            yield output
            raise ValueError("in the hook")


class BeforeDepth(BaseSpiderMiddleware):
    def get_processed_request(self, request, response):
        if response:
            request.meta["note"] = request.meta.get("depth", "no depth yet")
        return request


class Hooked(Arrivals):
    custom_settings = {"SPIDER_MIDDLEWARES": {ByCase: 543, BeforeDepth: 950}}
    section = None

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.done = set()

    def final(self):
        total = self.crawler.get_spider_middleware(ByCase).total
        return {"total": total, "done": sorted(self.done)}

    def case_stamped(self, response):
        first = told(response)
        yield first
        yield told(response, first.get("stamp"))

    def case_section(self, response):
        for self.section in ("new", "used"):
            yield told(response)

    def case_left(self, response):
        for step in range(9):
            self.done.add(f"{number(response)}.{step}")
            yield told(response, step)

    async def case_steered(self, response):
        for _ in range(3):
            yield told(response, response.meta.get("passed"))

    def case_reversed(self, response):
        return [told(response, step) for step in range(3)]

    def case_tree(self, response):
        yield told(response)
        response.css("aside").drop()
        yield told(response)

    def case_counted(self, response):
        yield from (told(response, step) for step in range(3))

    def case_unique(self, response):
        yield from (told(response, number(response) + step) for step in range(2))

    def case_input(self, response):
        yield told(response)

    def case_order(self, response):
        yield told(response)
        yield onward(response, self, "order_arrived")

    def case_by_id(self, response):
        yield onward(response, self, "by_id_arrived")

    def case_recovered(self, response):
        yield told(response, "before")
        raise KeyError(number(response))

    def case_caught(self, response):
        yield from self.case_recovered(response)

    def case_caught_or_recovered(self, response):
        yield from self.case_recovered(response)

    def case_fails(self, response):
        yield from (told(response, step) for step in range(3))


class Stays(Component):
    @on_reactor
    async def process_spider_output(self, response, result):
        async for output in result:
            if isinstance(output, dict):
                output["value"] = [output["value"], self.look(response, output)]
            yield output

    def look(self, response, output):
        spider, case = self.crawler.spider, case_of(response)
        if case == "module":
            return sections.of(spider)
        if case == "decorator":
            return self.decorated()
        if case == "closure":
            return from_closure(spider)
        if case == "table":
            return TABLE["table"](spider)
        if case == "stat":
            return self.crawler.stats.get_value(f"user/step/{number(response)}")
        if case == "steered":
            response.meta["passed"] = response.meta.get("passed", 0) + 1
        elif case == "held":
            output["stamp"] = "stamped"
        elif case == "held_inside":
            output["parts"]["tags"].append("tagged")
        return None

    @sections.with_section
    def decorated(self, section):
        return section


def make_reader():
    def read(spider):
        return spider.for_closure

    return functools.partial(lambda spider: read(spider))


from_closure = make_reader()
TABLE = {"table": lambda spider: spider.for_table}


class Unhooked(Laps):
    custom_settings = {"SPIDER_MIDDLEWARES": {Stays: 543}}
    for_module = for_decorator = for_closure = for_table = None

    def case_plain(self, response):
        yield told(response, number(response))
        yield told(response, {"tags": [number(response)]})

    def case_list(self, response):
        first = told(response, number(response))
        return [first, told(response)]

    def case_module(self, response):
        for self.for_module in "ab":
            yield told(response)

    def case_decorator(self, response):
        for self.for_decorator in "ab":
            yield told(response)

    def case_closure(self, response):
        for self.for_closure in "ab":
            yield told(response)

    def case_table(self, response):
        for self.for_table in "ab":
            yield told(response)

    def case_stat(self, response):
        for step in range(3):
            self.crawler.stats.set_value(f"user/step/{number(response)}", step)
            yield told(response)

    def case_held(self, response):
        first = told(response)
        yield first
        yield told(response, first.get("stamp"))

    def case_held_inside(self, response):
        tags = []
        yield told(response, parts={"tags": tags})
        yield told(response, len(tags), parts={"tags": []})

    def case_steered(self, response):
        for _ in range(3):
            yield told(response, response.meta.get("passed"))


class Depths(Arrivals):
    """With Scrapy's own hooks alone."""

    custom_settings = {"DEPTH_STATS_VERBOSE": True, "DEPTH_PRIORITY": 1}

    def case_plain(self, response):
        yield told(response)
        yield onward(response, self, "plain_arrived", meta={"note": ["a list"]})

    def case_between(self, response):
        yield told(response)
        depth, response.meta["depth"] = response.meta["depth"], 6
        yield onward(response, self, "between_arrived")
        response.meta["depth"] = depth

    def case_held(self, response):
        request = onward(response, self, "held_arrived")
        yield request
        yield told(response, [request.meta.get("depth"), request.priority])


class Crawls(CrawlSpider):
    name = "crawls"
    rules = (Rule(LinkExtractor(), "page", follow=True, process_request="note"),)

    def note(self, request, response):
        request.meta["from"] = number(response)
        return request

    def page(self, response):
        yield {"page": number(response), "from": response.meta["from"], "at": here()}
        yield scrapy.Request(response.url, meta={"rule": 0})


class CrawlsAndHolds(Crawls):
    def page(self, response):
        request = scrapy.Request(response.url, meta=response.meta)
        yield request
        yield {"page": number(response), "depth": request.meta["depth"], "at": here()}


class Passes:
    async def process_spider_output(self, response, result):
        async for output in result:
            yield output


class Counts(Component):
    @in_worker
    async def process_spider_output(self, response, result):
        async for output in result:
            self.crawler.stats.inc_value(f"user/{type(output).__name__}")
            yield output


class EditsAndDrops(BaseSpiderMiddleware):
    def get_processed_request(self, request, response):
        if not response or "/page/5?" in request.url:
            return None if response else request
        return request.replace(url=request.url.partition("&session")[0])


class Links(scrapy.Spider):
    name = "links"
    custom_settings = {"SPIDER_MIDDLEWARES": {Passes: 500, Counts: 510, EditsAndDrops: 520}}

    def parse(self, response):
        yield {"page": number(response), "at": here()}
        for page in range(12):
            yield response.follow(f"/page/{page}?kb=0&session={number(response)}")
