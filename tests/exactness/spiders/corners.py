"""Callbacks whose mistakes would show only together with something else."""

import collections
import functools
import inspect
import io
import os
import socket
import time
from pathlib import Path

from lxml import etree
from lxml.cssselect import CSSSelector
from scrapy import Spider, signals
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.utils.asyncio import call_later

from scrapy_offparse import in_worker, on_reactor
from tests.spiders import shelf
from tests.spiders.common import Cases, case_item, number

HEADING = CSSSelector("h1")
NOWHERE = os.devnull
TOTAL = 0


@functools.cache
def run_id():
    return os.urandom(4).hex()


@functools.cache
def connection(path):
    with open(path, "a") as file:
        print(os.getpid(), file=file)


def add_and_count():
    global TOTAL
    TOTAL += 100
    return 1


class Corners(Cases):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.totals = collections.defaultdict(int)

    def position(self):
        return self.row

    def caller(self):
        """Says who called."""
        return inspect.currentframe().f_back.f_code.co_name

    def case_read_by_a_pipeline(self, response):
        self.current = response.url
        yield case_item(response, url=response.url)

    def case_read_through_a_method(self, response):
        for self.row in range(3):
            yield case_item(response, row=self.row)

    def case_endless_retries(self, response):
        while True:
            try:
                socket.getaddrinfo("127.0.0.1", 0)
                break
            except:  # noqa: E722
                time.sleep(0.1)
        yield case_item(response)

    def case_amount_that_fails(self, response):
        try:
            self.totals["page"] += int(response.url)
        except ValueError:
            yield case_item(response)

    def case_sum_inside_a_sum(self, response):
        global TOTAL
        TOTAL += add_and_count()
        yield case_item(response)

    def case_cached_by_chance(self, response):
        yield case_item(response, run=run_id())

    def case_written_by_lxml(self, response):
        etree.parse(io.BytesIO(b"<a/>")).write(NOWHERE)
        yield case_item(response)

    def case_document_from_a_helper(self, response):
        self.document(response).write(NOWHERE)
        yield case_item(response)

    def case_document_found_late(self, response):
        getattr(self, "".join(["docu", "ment"]))(response).write(NOWHERE)
        yield case_item(response)

    def document(self, response):
        return response.selector.root.getroottree()

    def case_own_frames(self, response):
        name = self.caller()
        yield case_item(response, found=[name, self.caller.__doc__])

    def closed(self, reason):
        self.logger.info("%s %s", dict(self.totals), TOTAL)


class Reader:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def process_item(self, item):
        if "url" in item:
            item["url"] = item["url"] == self.crawler.spider.current
        if "run" in item:
            item["run"] = item["run"] == run_id()
        return item


class Asker(BaseSpiderMiddleware):
    def get_processed_item(self, item, response):
        return {**item, "asked": self.crawler.spider.position()} if "row" in item else item


class AskerOnReactor(Asker):
    @on_reactor
    def get_processed_item(self, item, response):
        return super().get_processed_item(item, response)


class Asked(Corners):
    custom_settings = {"SPIDER_MIDDLEWARES": {AskerOnReactor: 1}, "ITEM_PIPELINES": {Reader: 1}}

    @classmethod
    def cases(cls):
        return ["case_read_by_a_pipeline", "case_read_through_a_method"]


class Vouched(Cases):
    """All of this has always been open to marked callbacks."""

    @in_worker
    def case_lists_a_module(self, response):
        with open(self.journal, "a") as file:
            print(response.url, file=file)
        yield case_item(response, found="Tally" in dir(shelf))

    @in_worker
    def case_compiled_selector(self, response):
        yield case_item(response, found=HEADING(response.selector.root)[0].text)

    @in_worker
    def case_sets_a_timeout(self, response):
        socket.setdefaulttimeout(50)
        yield case_item(response)

    @in_worker
    def case_caches_a_connection(self, response):
        connection(self.journal + ".connections")
        yield case_item(response, found=hasattr(self, "missing"))

    async def start(self):
        self.crawler.signals.connect(self.grow, signals.response_received)
        async for request in super().start():
            yield request

    def grow(self, response):
        setattr(self, f"seen_{number(response)}", True)


class Exporting(Cases):
    @in_worker
    def case_exports(self, response):
        os.environ.update(SHOP_TOKEN="lost")
        yield case_item(response)


class Noted(Spider):
    """The note is rewritten all the time, so only on the reactor can it be read twice alike."""

    name = "noted"

    async def start(self):
        self.write(0)
        async for request in super().start():
            yield request

    def write(self, count):
        Path(self.note).write_text(str(count))
        self.timer = call_later(0.02, self.write, count + 1)

    def parse(self, response):
        first = Path(self.note).read_text()
        time.sleep(0.3)
        yield {"same": first == Path(self.note).read_text()}

    def closed(self, reason):
        self.timer.cancel()
