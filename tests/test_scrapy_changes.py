"""An upgrade that keeps Scrapy's names and changes their meaning can't change the output."""

import os
import re
import shutil

import pytest
import scrapy

from tests.crawling import IS_NEWER, beside_stock
from tests.exactness.spiders.base import Component
from tests.spiders.common import item, number
from tests.test_scrapy_names import (
    CALLBACKS,
    INSTALLED,
    PIPELINES,
    TASKS,
    our_warnings,
    output_without_our_warnings,
    part_named_in,
    places,
)


@pytest.fixture
def changed(tmp_path, site):
    """Crawls with a changed copy of Scrapy. Gives our result, and the parts that were off."""

    def crawl(spider, file, pattern, replacement):
        path = shutil.copytree(INSTALLED, tmp_path / "scrapy") / file
        text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"))
        assert count
        path.write_text(text, encoding="utf-8")
        folders = filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])
        options = {"env": {"PYTHONPATH": os.pathsep.join(folders)}, "WITNESS_REQUESTS": False}
        stock, ours = beside_stock(spider, "auto", start_urls=site.pages(3), **options)
        assert stock.items, stock.stderr
        assert output_without_our_warnings(ours) == output_without_our_warnings(stock)
        return ours, sorted(map(part_named_in, our_warnings(ours)))

    return crawl


class Fails(scrapy.Spider):
    name = "fails"
    custom_settings = {"SPIDER_MIDDLEWARES_BASE": {}}

    def parse(self, response):
        yield item(response)
        yield scrapy.Request(f"unknown://127.0.0.1/{number(response)}", errback=self.failed)

    def failed(self, failure):
        yield {"failed": failure.request.url}


@pytest.mark.skipif(IS_NEWER, reason="it has that change, which other tests meet")
def test_output_that_has_no_response(changed):
    call = r"( +)output = await self.call_spider_async\(result, request\)\n"
    through_middlewares = (
        r"\g<0>\1from scrapy.utils.asyncgen import as_async_generator as each\n"
        r"\1output = await self.spidermw._process_callback_output(None, each(output))\n"
    )
    ours, off = changed(Fails, "core/scraper.py", call, through_middlewares)
    assert (len(ours.items), places(ours), off) == (6, {"process"}, [])


class Listens(scrapy.Spider):
    name = "listens"

    async def start(self):
        self.crawler.signals.connect(self.dropped, scrapy.signals.request_dropped)
        async for request in super().start():
            yield request

    def dropped(self):
        self.crawler.stats.inc_value("user/dropped")

    def parse(self, response):
        yield item(response)
        yield from (response.follow("/page/99") for _ in range(5))


def test_receivers_that_are_kept_elsewhere(changed):
    sender = r'setdefault\("sender", self.sender\)'
    ours, off = changed(Listens, "signalmanager.py", sender, 'setdefault("sender", self)')
    assert ours.stats["user/dropped"]
    assert (places(ours), off) == ({"reactor"}, [CALLBACKS, *[TASKS] * (not IS_NEWER)])


class MarksDone(Component):
    def process_item(self, item):
        self.crawler.spider.done += (item["page"],)
        return item


class StopsWhenDone(scrapy.Spider):
    name = "stops"
    custom_settings = {"ITEM_PIPELINES": {MarksDone: 1}, "CONCURRENT_ITEMS": 10}
    done = ()

    def parse(self, response):
        for row in range(15):
            if number(response) in self.done:
                return
            yield item(response, row=row)


def test_reading_less_far_ahead(changed):
    pattern = r"(?<=Queue\()count \* 2|(?<=Semaphore\()count"
    ours, off = changed(StopsWhenDone, "utils/asyncio.py", pattern, "count - 1")
    assert (len(ours.items), places(ours), off) == (3 * 10, {"reactor"}, [PIPELINES, TASKS])


def test_a_scrapy_newer_than_any_tested(changed):
    ours, off = changed(Listens, "VERSION", r".+", "2.99.0")
    assert (places(ours), off) == ({"reactor"}, [CALLBACKS, TASKS])
