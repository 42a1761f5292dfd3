"""A worker has its own copy of each global, which must never show."""

import functools
from pathlib import Path

import pytest
import scrapy
from lxml import etree

from scrapy_offparse import in_worker, on_reactor
from tests.crawling import FORKS, beside_stock, crawl, like_stock
from tests.exactness.cases import REACTOR, WORKER, final, places_of, values_of
from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import number

CURRENT, TAGS, RATES, WRITTEN = {"section": None}, ["new"], {"euro": 1}, []


class Stamps:
    @on_reactor
    async def process_spider_output(self, response, result):
        async for each in result:
            yield {**each, "section": CURRENT["section"]}


class Sections(scrapy.Spider):
    name = "sections"
    custom_settings = {"SPIDER_MIDDLEWARES": {Stamps: 543}, "CONCURRENT_REQUESTS": 1}

    def parse(self, response):
        yield {"page": number(response)}
        self.enter("reviews")
        yield {"page": number(response)}
        self.enter(None)

    def enter(self, section, table=CURRENT):
        table.update(section=section)


def test_a_global_that_is_put_back_between_yields_is_seen_by_a_middleware(site):
    ours = like_stock(Sections, "auto", start_urls=site.pages(2))
    assert [item["section"] for item in ours.items] == [None, "reviews"] * 2
    assert ours.stats["offparse/state/second_runs"] == 2


class Appends:
    @on_reactor
    def process_item(self, item):
        item["value"].append("seen")
        return {**item, "value": len(item["value"])}


class Shares(Laps):
    custom_settings = {"ITEM_PIPELINES": {Appends: 1}}

    def final(self):
        return {"tags": TAGS}

    def case_tags(self, response):
        return told(response, TAGS)


def test_a_global_in_an_item_comes_back_as_the_original(site):
    crawls = beside_stock(Shares, "auto", start_urls=site.pages(1))
    assert places_of(crawls, "tags") == WORKER
    assert final(crawls, "tags") == ["new", "seen"]


@functools.cache
def options():
    return {"rate": 1}


class Marked(Laps):
    laps = 3

    def __init__(self, **arguments):
        super().__init__(**arguments)
        options()

    def change(self):
        options()["rate"] = RATES["euro"] = 2

    def save(self, response):
        with (Path(self.folder) / "saved").open("a") as file:
            print(response.url, file=file)

    def in_euros(self):
        return RATES["euro"]

    @in_worker
    def case_cached(self, response):
        yield told(response, options()["rate"])

    @in_worker
    def case_by_name(self, response):
        self.save(response)
        yield told(response, getattr(self, "IN_EUROS".lower())())

    @in_worker
    def case_imports_late(self, response):
        self.save(response)
        from tests.exactness.spiders.tariffs import DUTY

        yield told(response, DUTY)


@pytest.mark.parametrize("forks", [True] * FORKS + [False])
def test_marked_work_sees_current_globals_and_acts_once(site, tmp_path, forks):
    (tmp_path / "stock").mkdir()
    folders = {"folder": str(tmp_path), "stock_only": {"folder": str(tmp_path / "stock")}}
    crawls = beside_stock(Marked, "auto", start_urls=site.pages(1), FORKS=forks, **folders)
    assert not crawls[1].errors
    for case in ("cached", "by_name"):
        assert places_of(crawls, case, lap=3) == (WORKER if forks else REACTOR)
        assert values_of(crawls[1], case) == [1, 2, 2]
    assert places_of(crawls, "imports_late", lap=1) == WORKER
    assert len((tmp_path / "saved").read_text().splitlines()) == 2 * Marked.laps


class WritesUnseen(scrapy.Spider):
    name = "unseen"

    @in_worker
    def parse(self, response):
        etree.ElementTree(etree.Element("a")).write(f"{self.folder}/{len(WRITTEN)}.xml")
        WRITTEN.append(response.url)


def test_marked_work_that_may_have_acted_unseen_never_runs_again(site, tmp_path):
    ours = crawl(WritesUnseen, "auto", start_urls=site.pages(1), folder=str(tmp_path))
    (error,) = ours.errors
    assert error["types"][0] == "TransferError" and "WRITTEN" in error["text"]
