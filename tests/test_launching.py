"""However a crawl is started, its workers get the user's code, and its top level runs once."""

import json
import re
import shutil
from collections import defaultdict

import pytest

from tests.crawling import FORKS, IS_NEWER, OFFLINE, as_options, python, settings_for

SPIDER = """
import dataclasses, datetime, enum, os, re, typing
import xml.sax.saxutils

import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.loader import ItemLoader
from scrapy.spiders import CrawlSpider, Rule

from scrapy_offparse import OffloadSpider
from scrapy_offparse import in_worker

print("top level")
RESULTS, DIGITS = [], re.compile(r"\\d+")


class Size(enum.Enum):
    SMALL = "S"


class Pair(typing.NamedTuple):
    letter: str
    year: int


class Page(scrapy.Item):
    number, extra = scrapy.Field(), scrapy.Field()


@dataclasses.dataclass(slots=True, frozen=True)
class Extra:
    size: Size
    text: str


class Refusal(Exception):
    pass


def number(response):
    return int(DIGITS.search(response.css("h1::text").get()).group())


class Base(OffloadSpider, CrawlSpider):
    def extra(self, response):
        return Extra(Size.SMALL, xml.sax.saxutils.escape("<"))


class Script(Base):
    name = "script"
    start_urls = [os.environ["START"]]
    rules = [Rule(LinkExtractor(), "page", follow=True, process_links=lambda links: links[:2])]

    def extra(self, response):
        year = datetime.datetime.strptime("2020", "%Y").year
        return repr(super().extra(response)) + repr(Pair(Size.SMALL.value, year))

    def page(self, response):
        yield Page(number=number(response), extra=self.extra(response))
        if number(response) == 1:
            yield response.follow(response.url + "&again", self.collect)
        if number(response) == 2:
            raise Refusal("no")

    def collect(self, response):
        RESULTS.append(number(response))

    def closed(self, reason):
        print("closed", RESULTS, self.crawler.stats.get_value("spider_exceptions/Refusal"))
        print(os.getpid(), file=open("pid", "w"))
"""
FRESH = """
from scrapy_offparse._workers.pool import forking
forking.is_possible = lambda: False
"""
LAUNCH = """
import json
import re
from scrapy.crawler import CrawlerProcess
process = CrawlerProcess(json.loads(os.environ["SETTINGS"]))
process.crawl(Script)
process.start()
"""
TOOLS = '''
import os
import scrapy
from scrapy.shell import inspect_response
from scrapy_offparse import OffloadSpider
from scrapy_offparse import in_worker

class Tools(OffloadSpider):
    name = "tools"
    start_urls = [os.environ["START"]]

    def parse(self, response):
        secret = 6 * 7
        if self.action == "inspect":
            inspect_response(response, self)
        else:
            raise ValueError

    @in_worker
    def heading(self, response):
        """
        @url {url}
        @returns items 1 1
        @scrapes heading
        """
        yield {{"heading": response.css("h1::text").get()}}
'''


@pytest.fixture
def start(site, monkeypatch):
    (url,) = site.pages(1, of=12)
    monkeypatch.setenv("START", url)
    return url


def launch(folder, how, pool, monkeypatch, source=SPIDER):
    settings = settings_for(pool, FEEDS={"items.jl": {"format": "jl", "overwrite": True}})
    monkeypatch.setenv("SETTINGS", json.dumps(settings))
    (folder / "code").mkdir(exist_ok=True)
    (folder / "code" / "spider.py").write_text(source + LAUNCH * (how != "runspider"))
    arguments = {
        "script": ["code/spider.py"],
        "no source": ["-c", source + LAUNCH],
        "imported": ["-c", "import sys; sys.path.append('code'); import spider"],
        "runspider": ["-m", "scrapy", "runspider", "code/spider.py", *as_options(settings)],
    }
    if how == "no source":  # Scrapy reads a generator's source to look for a return value
        monkeypatch.setenv(
            "SETTINGS", json.dumps({**settings, "WARN_ON_GENERATOR_RETURN_VALUE": False})
        )
    done = python(*arguments[how], cwd=folder)
    assert done.returncode == 0, done.stderr
    items = [json.loads(line) for line in (folder / "items.jl").read_text().splitlines()]
    stats = defaultdict(int, re.findall(r"'offparse/(\S+)': (\d+)", done.stderr))
    assert not stats["checks/mismatches"], done.stderr
    moved = int(stats["callbacks/process"]) + int(stats["checks/made"])
    return sorted(items, key=lambda item: item["number"]), moved, done


@pytest.mark.parametrize(
    ("how", "forks"),
    [("script", True), ("no source", False), ("imported", False), ("runspider", False)],
)
def test_a_spider_outside_a_project_runs_in_workers(tmp_path, start, monkeypatch, how, forks):
    expected, _, stock = launch(tmp_path, how, "stock", monkeypatch)
    items, moved, ours = launch(tmp_path, how, "process", monkeypatch, FRESH * (not forks) + SPIDER)
    assert items == expected
    assert ours.stdout == stock.stdout == "top level\nclosed [1] 1\n"
    assert moved >= len(items) - 2 > 0, ours.stderr


@pytest.mark.parametrize("how", ["script", "runspider"])
def test_so_does_one_without_the_mixin_under_auto(tmp_path, start, monkeypatch, how):
    source = SPIDER.replace("(OffloadSpider, CrawlSpider)", "(CrawlSpider)")
    expected, _, stock = launch(tmp_path, how, "stock", monkeypatch, source)
    items, moved, ours = launch(tmp_path, how, "auto", monkeypatch, source)
    assert (items, ours.stdout) == (expected, stock.stdout)
    assert moved >= len(items) - 2 > 0, ours.stderr


def test_a_scripts_crawler_process_holds_back_only_a_callback_that_uses_it(
    tmp_path, start, monkeypatch
):
    source = SPIDER.replace("RESULTS.append(number(response))", "print(len(process.crawlers))")
    items, moved, ours = launch(tmp_path, "script", "process", monkeypatch, source)
    assert ours.stdout == "top level\n1\nclosed [] 1\n"
    assert re.findall(r"(\S+) uses .*, so it runs on the reactor", ours.stderr) == [
        "Script.collect"
    ]
    assert moved >= len(items) - 2 > 0


@pytest.fixture(params=[True, False] if FORKS else [False], ids="forks={}".format)
def forks(request):
    return request.param


def test_a_file_that_the_top_level_opens_is_not_opened_again(tmp_path, start, monkeypatch, forks):
    source = FRESH * (not forks) + SPIDER + "\nprint(os.getpid(), file=open('journal', 'a'))\n"
    items, moved, ours = launch(tmp_path, "runspider", "process", monkeypatch, source)
    assert (tmp_path / "journal").read_text() == (tmp_path / "pid").read_text()
    assert items and bool(moved) == forks
    assert ("which opens journal for writing when it is imported" in ours.stderr) != forks


def test_a_worker_never_runs_code_that_was_edited_later(tmp_path, start, monkeypatch, forks):
    edit = """
    @classmethod
    def from_crawler(cls, crawler):
        spider = super().from_crawler(crawler)
        crawler.signals.connect(spider.edit, scrapy.signals.engine_started)
        return spider

    def edit(self):
        with open(__file__, "a") as file:
            file.write("Extra.__repr__ = lambda self: 'edited'")
    """
    source = FRESH * (not forks) + SPIDER + edit
    items, moved, ours = launch(tmp_path, "runspider", "process", monkeypatch, source)
    assert items and all(item["extra"].startswith("Extra(") for item in items)
    assert moved if forks else "whose file has changed since the crawl began" in ours.stderr


@pytest.fixture
def project(tmp_path, start):
    settings = {**settings_for("process"), **OFFLINE, "SPIDER_MODULES": ["tools"]}
    (tmp_path / "scrapy.cfg").write_text("[settings]\ndefault = config\n")
    (tmp_path / "config.py").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    (tmp_path / "tools.py").write_text(TOOLS.format(url=start))

    def scrapy(*arguments, typed=""):
        done = python("-m", "scrapy", *arguments, cwd=tmp_path, input=typed)
        assert done.returncode == 0, done.stderr
        return done

    yield scrapy
    shutil.rmtree(tmp_path)


def test_scrapy_shell(project, start):
    done = project("shell", "--spider=tools", start, "-c", "response.css('h1::text').get()")
    assert done.stdout.strip() == "Page 0"


def test_scrapy_parse(project, start):
    done = project("parse", "--spider=tools", "-c", "heading", "--nocolour", start)
    assert "[{'heading': 'Page 0'}]" in done.stdout


def test_scrapy_check(project):
    assert "Ran 2 contracts" in project("check").stderr


def test_inspect_response(project, monkeypatch):
    monkeypatch.setenv("SCRAPY_PYTHON_SHELL", "python")
    done = project("crawl", "tools", "-a", "action=inspect", typed="print(response.css('h1'))\n")
    assert "<h1>Page 0</h1>" in done.stdout
    assert re.search(
        r"Tools.parse opens a shell \(.*tools.py:\d+\), so it runs on the", done.stderr
    )


def test_pdb_gets_the_callbacks_own_frame(project):
    typed = "p secret + 1000\nc\n" * 9
    done = project("crawl", "tools", "-a", "action=fail", "--pdb", typed=typed)
    assert "1042" in done.stdout


WITHOUT_ITEMADAPTER = """
import dataclasses, sys
import scrapy
from scrapy.crawler import AsyncCrawlerProcess

@dataclasses.dataclass
class Price:
    cents: int

class Shop(scrapy.Spider):
    name = "shop"

    @mark
    def parse(self, response):
        yield {"price": Price(5)}

def opened():
    print("itemadapter" in sys.modules)

def scraped(item):
    print(item["price"].cents)

process = AsyncCrawlerProcess(SETTINGS)
crawler = process.create_crawler(Shop)
crawler.signals.connect(opened, scrapy.signals.engine_started)
crawler.signals.connect(scraped, scrapy.signals.item_scraped)
process.crawl(crawler, start_urls=URLS)
process.start()
print(crawler.stats.get_value("offparse/callbacks/process", 0))
"""


@pytest.mark.skipif(not IS_NEWER, reason="older Scrapy loads itemadapter itself")
@pytest.mark.parametrize("mark", ["lambda callback: callback", "scrapy_offparse.in_worker"])
@pytest.mark.parametrize("forks", [True, False])
def test_itemadapter_is_loaded_only_once_a_job_needs_it(site, tmp_path, forks, mark):
    """It brings pydantic along, which takes longer than all else at our start."""
    settings = settings_for("auto", CONCURRENT_REQUESTS=1)
    given = f"SETTINGS, URLS = {settings!r}, {site.pages(8)!r}"
    given += f"\nimport scrapy_offparse\nmark = {mark}"
    (tmp_path / "shop.py").write_text(FRESH * (not forks) + given + WITHOUT_ITEMADAPTER)
    done = python("shop.py", cwd=tmp_path)
    is_loaded, *prices, moved = done.stdout.split()
    assert (is_loaded, prices) == ("False", ["5"] * 8) and int(moved) >= 3, done.stderr
