"""Work that is marked for the pool may act outside its process, and then can't run again."""

import functools
import logging
import threading
import time
from pathlib import Path

import pytest
import requests
import scrapy

from scrapy_offparse import OffloadSpider, in_worker
from tests.crawling import FORKS, REACTORS, crawl, like_stock
from tests.exactness.spiders.base import Component
from tests.spiders.common import here, number

PAGES = 24
MEMO = {}


class Saves(scrapy.Spider):
    name = "saves"

    def save(self, response):
        with Path(self.file).open("a") as file:
            print(number(response), file=file)


def saved(file):
    return sorted(map(int, file.read_text().split()))


class RemembersAfterwards(Saves):
    @in_worker
    def parse(self, response):
        self.save(response)
        MEMO[response.url] = number(response)
        yield {"page": number(response), "at": here()}


class RemembersItems(Component):
    @in_worker
    def process_item(self, item):
        with Path(item["file"]).open("a") as file:
            print(item["page"], file=file)
        MEMO[item["page"]] = item["page"]
        return {**item, "at": here()}


class Piped(Saves):
    custom_settings = {"ITEM_PIPELINES": {RemembersItems: 100}}

    def parse(self, response):
        yield {"page": number(response), "file": self.file}


@pytest.mark.parametrize("spider", [RemembersAfterwards, Piped])
def test_after_a_call_is_lost_the_later_ones_run_on_the_reactor(site, tmp_path, spider):
    file = tmp_path / "saved"
    ours = crawl(spider, "auto", start_urls=site.pages(PAGES), file=str(file), OFFPARSE_WORKERS=1)
    assert "this call is lost. Later ones run on the reactor" in ours.stderr
    assert PAGES / 2 < len(ours.items) < PAGES and ours.places() == {"reactor"}
    assert saved(file) == list(range(PAGES))


def acts_once(site, tmp_path, spider, pages=8, **options):
    ours, stock = tmp_path / "ours", tmp_path / "stock"
    options.update(start_urls=site.pages(pages), file=str(ours), stock_only={"file": str(stock)})
    result = like_stock(spider, "auto", **options)
    assert saved(ours) == saved(stock) == list(range(pages))
    return result


class SetsUpFirst(Saves):
    @in_worker
    def parse(self, response):
        client = MEMO.setdefault("client", "made on first use")
        self.save(response)
        yield {"client": client, "at": here()}


def test_a_global_that_is_set_up_before_the_first_effect_costs_no_page(site, tmp_path):
    ours = acts_once(site, tmp_path, SetsUpFirst, CONCURRENT_REQUESTS=1)
    assert ours.places(ours.items[:1]) == {"reactor"}
    assert ours.places(ours.items[-1:]) == {"process" if FORKS else "reactor"}


class ImportsASubmodule(Saves):
    @in_worker
    def parse(self, response):
        self.save(response)
        from tests.exactness.spiders import tariffs

        yield {"duty": tariffs.DUTY, "at": here()}


@pytest.mark.parametrize("forks", [True] * FORKS + [False])
def test_it_may_import_a_module_of_the_project_after_an_effect(site, tmp_path, forks):
    assert acts_once(site, tmp_path, ImportsASubmodule, FORKS=forks).places() == {"process"}


def new_session():
    session = requests.Session()
    session.trust_env = False  # or it might go to a proxy
    return session


SESSION, own_session = new_session(), functools.cache(new_session)


class Asks(Saves):
    async def start(self):
        logging.getLogger("urllib3").setLevel(logging.INFO)  # it numbers a session's connections
        async for request in super().start():
            yield request

    def ask(self, session, response):
        answer = session.get(response.url)
        self.save(response)
        return {"size": len(answer.text), "at": here()}


class SessionInAGlobal(Asks):
    @in_worker
    def parse(self, response):
        return self.ask(SESSION, response)


class SessionInAnAttribute(Asks):
    def __init__(self, **arguments):
        super().__init__(session=new_session(), **arguments)

    @in_worker
    def parse(self, response):
        return self.ask(self.session, response)


class SessionForEachWorker(Asks):
    @in_worker
    def parse(self, response):
        return self.ask(own_session(), response)


@pytest.mark.parametrize("spider", [SessionInAGlobal, SessionInAnAttribute])
def test_a_shared_session_keeps_its_pages_on_the_reactor(site, tmp_path, spider):
    ours = acts_once(site, tmp_path, spider)
    assert ours.places() == {"reactor"} and ours.said("holds a session's cookies")


def test_a_cached_function_gives_each_worker_a_session(site, tmp_path):
    assert acts_once(site, tmp_path, SessionForEachWorker).places() == {"process"}


LOCK = threading.Lock()


class LocksLater(Saves):
    @in_worker
    def parse(self, response):
        self.save(response)
        return self.item()

    def item(self):
        with LOCK:
            return {"at": here()}


class Selects:
    def process_item(self, item):
        return {**item, "html": scrapy.Selector(text=item["html"]).css("::text").get()}


class MayEditTheTree(Saves):
    custom_settings = {"ITEM_PIPELINES": {Selects: 100}}

    @in_worker
    def parse(self, response):
        self.save(response)
        names = ["h1", "h2"]
        names.remove("h2")
        return {"html": response.css(names[0]).get(), "at": here()}


@pytest.mark.parametrize("spider", [LocksLater, MayEditTheTree])
def test_what_its_code_shows_is_objected_to_before_it_acts(site, tmp_path, spider):
    assert acts_once(site, tmp_path, spider).places() == {"reactor"}


@functools.cache
def open_once(path):
    return Path(path).open("a")


class KeepsAFileOpen(Saves):
    @in_worker
    def parse(self, response):
        print(number(response), file=open_once(self.file))
        return {"at": here()}

    def closed(self, reason):
        open_once(self.file).close()


@pytest.mark.parametrize("forks", [True] * FORKS + [False])
def test_what_it_writes_to_a_file_that_it_keeps_open_is_not_lost(site, tmp_path, forks):
    assert acts_once(site, tmp_path, KeepsAFileOpen, FORKS=forks).places() == {"process"}


class Uneven:
    @in_worker
    def process_item(self, item):
        time.sleep(0.1 * (item["number"] % 3 == 0))
        return {**item, "at": here()}


class Ranks:
    rank = 0

    def process_item(self, item):
        self.rank += 1
        return {**item, "rank": self.rank}


class Lists(OffloadSpider):
    name = "lists"
    custom_settings = {"ITEM_PIPELINES": {Uneven: 100, Ranks: 200}}

    def parse(self, response):
        return [{"number": n} for n in range(12)]


@pytest.mark.parametrize("reactor", ["asyncio", "default"])
@pytest.mark.parametrize(("pool", "place"), [("auto", "process"), ("thread", "thread")])
def test_items_leave_a_marked_pipeline_in_their_order(site, reactor, pool, place):
    ours = like_stock(Lists, pool, start_urls=site.pages(1), **REACTORS[reactor])
    assert [item["rank"] for item in ours.items] == [item["number"] + 1 for item in ours.items]
    assert ours.places() == {place}


class Sells:
    @in_worker
    def process_item(self, item):
        item["stock"]["left"] -= 1
        return {"left": item["stock"]["left"], "at": here()}


class SharesStock(Saves):
    custom_settings = {"ITEM_PIPELINES": {Sells: 100}}

    def parse(self, response):
        stock = {"left": 5}
        return [{"stock": stock, "file": self.file} for _ in range(3)]


class SellsAndSaves(Sells):
    @in_worker
    def process_item(self, item):
        Path(item["file"]).touch()
        return super().process_item(item)


class SharesStockAndSaves(SharesStock):
    custom_settings = {"ITEM_PIPELINES": {SellsAndSaves: 100}}


def test_a_marked_pipeline_loses_no_write_to_what_items_share(site):
    ours = like_stock(SharesStock, "auto", start_urls=site.pages(1), file="")
    assert sorted(item["left"] for item in ours.items) == [2, 3, 4]
    assert ours.places() == {"process", "reactor"}


def test_one_that_has_also_acted_reports_the_conflict(site, tmp_path):
    ours = crawl(SharesStockAndSaves, "auto", start_urls=site.pages(1), file=str(tmp_path / "a"))
    assert "conflicts with other pages over its item" in ours.stderr
    assert len({item["left"] for item in ours.items}) == len(ours.items) < 3


class CountsBesideAFile(KeepsAFileOpen):
    def __init__(self, **arguments):
        super().__init__(count=0, **arguments)

    @in_worker
    def parse(self, response):
        yield super().parse(response)
        yield response.follow(f"{response.url}&again", self.again)

    @in_worker
    def again(self, response):
        self.count += 1
        return {"at": here()}


def test_a_kept_file_counts_only_against_the_jobs_that_write_to_it(site, tmp_path):
    ours = acts_once(site, tmp_path, CountsBesideAFile, pages=30, OFFPARSE_WORKERS=1)
    assert len(ours.items) == 60 and ours.places() == {"process"}
