"""The project's code on the reactor sees a job's steps in stock's order, whoever calls it."""

import asyncio

import pytest
import scrapy
from scrapy.dupefilters import RFPDupeFilter
from scrapy.exporters import JsonLinesItemExporter
from scrapy.logformatter import LogFormatter
from scrapy.pipelines.files import FilesPipeline
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spidermiddlewares.referer import ReferrerPolicy

from tests.crawling import REACTORS, like_stock
from tests.exactness.spiders.base import Component
from tests.spiders.common import here, number

PAGES, ROWS = 6, 4
IN_TURN = {"CONCURRENT_REQUESTS": 1, "WITNESS_REQUESTS": False}


def only(component):
    return {f"{__name__}.{component.__name__}": 543}


class Rows(scrapy.Spider):
    name = "rows"

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.finished, self.total = set(), 0

    def parse(self, response):
        for row in range(ROWS):
            if number(response) in self.finished:
                return
            yield {"page": number(response), "row": row, "at": here()}


def finish_early(spider, item):
    if (item["page"], item["row"]) == (PAGES - 1, 1):
        spider.finished.add(item["page"])
    return item


class FinishesOnScrapysBase(BaseSpiderMiddleware):
    def get_processed_item(self, item, response):
        assert self.crawler.engine
        return finish_early(self.crawler.spider, item)


def test_a_middleware_on_scrapys_base_class_can_stop_a_callback(site):
    hooks = only(FinishesOnScrapysBase)
    ours = like_stock(Rows, "auto", start_urls=site.pages(PAGES), SPIDER_MIDDLEWARES=hooks)
    assert len(ours.items) == PAGES * ROWS - 2 and ours.places() == {"reactor"}


class Counts(Component):
    def process_item(self, item):
        self.crawler.spider.total += 1
        return item


def note_total(crawler):
    crawler.stats.inc_value(f"user/total/{crawler.spider.total}")


class Files(FilesPipeline):
    def get_media_requests(self, item, info):
        note_total(self.crawler)
        return []


class Formats(LogFormatter):
    def scraped(self, item, response, spider):
        note_total(spider.crawler)
        return super().scraped(item, response, spider)


class Exports(JsonLinesItemExporter):
    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        exporter = cls(*args, **kwargs)
        exporter.crawler = crawler
        return exporter

    def export_item(self, item):
        note_total(self.crawler)


@pytest.mark.parametrize("reader", ["files", "formatter", "exporter"])
def test_what_scrapy_calls_for_an_item_sees_a_pipelines_count(site, tmp_path, reader):
    counts = {f"{__name__}.Counts": 100}
    options = {
        "files": {"ITEM_PIPELINES": counts | only(Files), "FILES_STORE": str(tmp_path)},
        "formatter": {"LOG_FORMATTER": f"{__name__}.Formats"},
        "exporter": {
            "FEED_EXPORTERS": {"own": f"{__name__}.Exports"},
            "FEEDS": {(tmp_path / "feed").as_uri(): {"format": "own"}},
        },
    }[reader]
    options = {"ITEM_PIPELINES": counts, **IN_TURN, **options}
    ours = like_stock(Rows, "auto", start_urls=site.pages(PAGES, delay=0.15), **options)
    assert ours.stats[f"user/total/{PAGES * ROWS}"]
    assert ours.places() == {"process"} and not ours.stats["offparse/pipelines/process"]


class Waits:
    async def process_spider_output(self, response, result):
        async for output in result:
            yield output
            await asyncio.sleep(0.02)


class FinishesInAPipeline(Component):
    def process_item(self, item):
        return finish_early(self.crawler.spider, item)


def test_behind_a_middleware_that_waits_a_pipeline_can_stop_a_callback(site):
    options = {"SPIDER_MIDDLEWARES": only(Waits), "ITEM_PIPELINES": only(FinishesInAPipeline)}
    ours = like_stock(Rows, "auto", start_urls=site.pages(PAGES), **options)
    assert len(ours.items) == PAGES * ROWS - 2 and ours.places() == {"reactor"}


class TakesTwo(Component):
    async def process_spider_output(self, response, result):
        assert self.crawler.engine
        yield await anext(result)
        yield await anext(result)


class CleansUp(Rows):
    def parse(self, response):
        try:
            yield from super().parse(response)
        finally:
            self.crawler.stats.inc_value("cleaned")


class NotesItsEnd(Rows):
    def parse(self, response):
        try:
            yield from super().parse(response)
        except GeneratorExit:
            self.crawler.stats.inc_value("cleaned")
            raise


@pytest.mark.parametrize("spider", [CleansUp, NotesItsEnd])
def test_a_callback_cleans_up_when_a_middleware_stops_reading(site, spider):
    hooks = only(TakesTwo)
    ours = like_stock(spider, "auto", start_urls=site.pages(PAGES), SPIDER_MIDDLEWARES=hooks)
    assert ours.places() == {"reactor"} and ours.said("middleware may stop reading")


def test_a_run_that_a_middleware_cuts_short_is_no_mismatch(site):
    options = {"SPIDER_MIDDLEWARES": only(TakesTwo), "CHECKS": True, **IN_TURN}
    ours = like_stock(Rows, "auto", start_urls=site.pages(PAGES), **options)
    assert ours.stats["offparse/callbacks/reactor/checked"]
    assert not ours.stats["offparse/checks/mismatches"]


class FiltersBySection(RFPDupeFilter):
    @classmethod
    def from_crawler(cls, crawler):
        dupefilter = super().from_crawler(crawler)
        dupefilter.crawler = crawler
        return dupefilter

    def request_seen(self, request):
        self.crawler.stats.inc_value(f"user/{self.crawler.spider.section}")
        return True


RUNNING = []


class RefersToTheSection(ReferrerPolicy):
    def referrer(self, response_url, request_url):
        RUNNING[0].crawler.stats.inc_value(f"user/{RUNNING[0].section}")


class Sections(scrapy.Spider):
    name = "sections"

    def __init__(self, **arguments):
        super().__init__(section=None, **arguments)
        RUNNING.append(self)

    def parse(self, response):
        yield {"at": here()}
        for self.section in ("first", "second"):
            yield response.follow(f"/page/9?{self.section}", self.leaf)

    def leaf(self, response):
        pass


@pytest.mark.parametrize(
    "options",
    [
        {"DUPEFILTER_CLASS": f"{__name__}.FiltersBySection", **REACTORS["default"]},
        {"REFERRER_POLICY": f"{__name__}.RefersToTheSection"},
    ],
    ids=["duplicate filter", "referrer policy"],
)
def test_what_scrapy_calls_for_a_request_sees_the_state_at_its_yield(site, options):
    ours = like_stock(Sections, "auto", start_urls=site.pages(1), **IN_TURN, **options)
    assert ours.stats["user/first"] == ours.stats["user/second"] == 1
    assert ours.places() == {"reactor"}
