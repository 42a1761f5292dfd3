"""Plain spiders whose callbacks cost little or much, whatever the size of their pages."""

import asyncio
import os
import sys
from dataclasses import dataclass

import scrapy
from scrapy.http import Response
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, CSVFeedSpider, Rule, XMLFeedSpider
from scrapy.utils import trackref

from scrapy_offparse import OffloadMiddleware, in_worker, on_reactor
from tests.exactness.spiders.base import Component
from tests.spiders.common import compute, here, item, number


class Paced(scrapy.Spider):
    name = "paced"
    pause = 0

    def parse(self, response):
        compute(self.pause)
        yield item(response)


class BySize(scrapy.Spider):
    """A huge page comes too early for the small ones to have made a case for a worker."""

    name = "by_size"

    def parse(self, response):
        compute(len(response.body) / 3e6)
        yield item(response)


class RunsUpADebt(Component):
    """Once workers are well under way, they seem to have cost far more than they have saved."""

    @on_reactor
    def process_item(self, item):
        ours = self.crawler.get_downloader_middleware(OffloadMiddleware)
        account = ours._assembly._workers._policy._account
        if item["page"] == 60:
            account.spend(1000)
        elif item["page"] == 90:  # or the last job, which the crawl waits for, would end them too
            account.save(1000)
        return item


class Indebted(scrapy.Spider):
    """Late pages are too light to gain by their jobs: one, or all. A slow one has them sent."""

    name = "indebted"
    custom_settings = {"ITEM_PIPELINES": {RunsUpADebt: 1}}

    def parse(self, response):
        page = number(response)
        if page < 20 or (self.others_gain and page != 70):
            compute(0.3 if page == 2 else 0.1)
        yield item(response)


class Burdened(Paced):
    def __init__(self, entries, **arguments):
        super().__init__(**arguments)
        self.codes = dict.fromkeys(range(entries), "code")

    def parse(self, response):
        compute(self.pause)
        yield item(response, code=self.code_of(number(response)))

    def code_of(self, page):
        return self.codes.get(page)


class SlowToStart(scrapy.Spider):
    """Its first page is slow and the others cost nothing. Its code doesn't show its table."""

    name = "slow-to-start"

    def __init__(self, entries, **arguments):
        super().__init__(**arguments)
        self.code_of = {n: ["code"] for n in range(entries)}.get  # lists are slow to compare

    def parse(self, response):
        compute(0.3 * (number(response) == 0))
        yield item(response, code=self.code_of(number(response))[0])


@dataclass
class Product:
    sku: int
    tags: list


class Catalogued(Paced):
    """Saves enough to pay for a copy of its table, but not for comparing it on each page."""

    catalogue = None

    def parse(self, response):
        if self.catalogue is None:
            compute(2)
            self.catalogue = {n: Product(n, ["new"]) for n in range(self.entries)}
        compute(self.pause)
        yield item(response, sku=self.catalogue[number(response)].sku)


class Secretive(Paced):
    """Only running it shows that it uses its table."""

    def __init__(self, entries, **arguments):
        super().__init__(**arguments)
        self.catalogue = {n: Product(n, ["new"]) for n in range(entries)}

    def parse(self, response):
        compute(self.pause)
        yield item(response, sku=getattr(self, "CATALOGUE".lower())[number(response)].sku)


class Idle(scrapy.Spider):
    name = "idle"

    def parse(self, response):
        yield {"url": response.url, "at": here()}


class Marked(scrapy.Spider):
    name = "marked"

    async def start(self):
        for url in self.start_urls:
            yield scrapy.Request(url, self.away, dont_filter=True)
            yield scrapy.Request(url, self.at_home, dont_filter=True)

    @in_worker
    def away(self, response):
        yield item(response, marked="in_worker")

    @on_reactor
    def at_home(self, response):
        compute(0.02)
        yield item(response, marked="on_reactor")


class Pinned(scrapy.Spider):
    name = "pinned"

    def parse(self, response):
        compute(0.03)
        yield item(response, running=self.crawler.engine.running)


class Several(scrapy.Spider):
    name = "several"

    def parse(self, response):
        yield from (item(response, n=n) for n in range(5))


class Gathering:
    """Lets a page's items through only when all five are in it at once."""

    def __init__(self):
        self.pages = {}

    async def process_item(self, item):
        waiting = self.pages.setdefault(item["page"], [])
        waiting.append(asyncio.Event())
        if len(waiting) == 5:
            for event in waiting:
                event.set()
        await asyncio.wait_for(waiting[-1].wait(), 20)
        return item


class TaskCount:
    def __init__(self, crawler):
        self.stats = crawler.stats

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def process_item(self, item):
        self.stats.max_value("most_tasks", len(asyncio.all_tasks()))
        return item


class Hoarding(scrapy.Spider):
    """Each of its jobs leaves a reference cycle: through a counter, or in a subclass an error."""

    name = "hoarding"

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.count = 0

    def parse(self, response):
        self.count += 1
        yield item(response, own=pages_alive()[response], alive=[*pages_alive().values()])


class FailingHoarding(Hoarding):
    @in_worker
    def parse(self, response):
        yield from super().parse(response)
        raise ValueError(response.url)


def pages_alive():
    """With when each was made, since a forked worker also has the crawling process's."""
    everything = (each for live in trackref.live_refs.values() for each in live.items())
    return {page: f"{page.url} {made}" for page, made in everything if isinstance(page, Response)}


class Waiting(scrapy.Spider):
    name = "waiting"

    async def parse(self, response):
        await asyncio.sleep(0.001)
        compute(0.05)
        yield item(response)


class Entries(XMLFeedSpider):
    name, itertag = "entries", "entry"

    def parse_node(self, response, node):
        return {"text": node.xpath("text()").get(), "at": here()}


class Rows(CSVFeedSpider):
    name = "rows"

    def parse_row(self, response, row):
        return {**row, "at": here()}


class Refusing(scrapy.Spider):
    """Worth a worker, but each job looks at a file in the end, which costs its worker."""

    name = "refusing"

    def parse(self, response):
        compute(0.01)
        yield item(response, saved=os.path.exists(f"/no/such/{number(response)}"))


class Ruled(CrawlSpider):
    name = "ruled"
    rules = [Rule(LinkExtractor(), "parse_start_url", follow=True)]

    def parse_start_url(self, response):
        yield item(response)

    def closed(self, reason):
        ours = [name for name in sys.modules if name.startswith("scrapy_offparse._workers")]
        self.crawler.stats.set_value("worker_modules", ours)
