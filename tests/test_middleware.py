"""The middleware with any spider, the add-on, and the settings."""

import gzip

import pytest
from scrapy.settings import Settings

from scrapy_offparse import Addon, OffloadMiddleware, OffparseError
from scrapy_offparse._config import Config, is_enabled
from tests.crawling import REACTORS, Crawl, beside_stock, crawl, like_stock
from tests.loopback import page
from tests.spiders.common import Plain, Titles
from tests.spiders.kinds import Skips

PATH = "scrapy_offparse.OffloadMiddleware"


@pytest.mark.parametrize("reactor", REACTORS)
def test_any_spider_gets_its_trees_from_the_pool(site, reactor):
    ours = like_stock(Plain, "thread", start_urls=site.pages(20), **REACTORS[reactor])
    assert [item["at"] for item in ours.items] == [True] * 20
    assert ours.stats["offparse/trees/built"] == 20
    assert ours.stats["offparse/worker_seconds"] > 0 < ours.stats["offparse/queue_seconds"]
    start, close = ours.said()
    assert start == "Parsing in 2 threads, for pages of 0 bytes or more."
    assert "CPU time" in close and "0.0 s" not in close
    assert "offparse/net_seconds" in ours.stats


def test_what_needs_no_tree_is_skipped_and_counted(site):
    urls = [*site.pages(1, kb=40), *site.pages(1), site.serve(b"[1]" * 9999, "application/json")]
    urls.append(site.serve(bytes(40_000), "image/png"))
    ours = like_stock(Skips, "thread", start_urls=urls, OFFPARSE_MIN_SIZE=None, ROBOTSTXT_OBEY=True)
    assert [item["url"] for item in ours.items if item["at"]] == urls[:1]
    skipped = {k.rpartition("/")[2]: v for k, v in ours.stats.items() if "/skipped/" in k}
    assert skipped == {"small": 1, "not_markup": 2, "no_callback": 2}


@pytest.mark.parametrize(("priority", "built"), [(1, 4), (585, 4), (595, 2), (950, 2)])
def test_results_are_right_at_any_priority_and_a_wasteful_one_warns(site, priority, built):
    zipped = [site.serve(gzip.compress(page(n)), Content_Encoding="gzip") for n in (5, 6)]
    stock, ours = beside_stock(
        Plain,
        "thread",
        start_urls=site.pages(2) + zipped,
        DOWNLOADER_MIDDLEWARES={PATH: priority},
        stock_only={"DOWNLOADER_MIDDLEWARES": {}},
    )
    assert ours.output()["items"] == stock.output()["items"]
    assert sum(item["at"] for item in ours.items) == built
    assert len(ours.said("before they are decompressed", "WARNING")) == (built < 4)


def test_the_addon_equals_manual_setup(site):
    addon = {"ADDONS": {"scrapy_offparse.Addon": 500}, "DOWNLOADER_MIDDLEWARES": None}
    ours = crawl(Titles, "process", start_urls=site.pages(3), **addon)
    assert ours.output() == crawl(Titles, "process", start_urls=site.pages(3)).output()
    assert ours.places() == {"process"}


@pytest.mark.parametrize("entry", [{PATH: 100}, {PATH: None}, {OffloadMiddleware: 7}])
def test_the_addon_respects_the_projects_own_entry(entry):
    settings = Settings({"DOWNLOADER_MIDDLEWARES": entry})
    Addon().update_settings(settings)
    assert settings.getdict("DOWNLOADER_MIDDLEWARES") == entry


def test_disabled_is_stock_scrapy(site):
    ours = crawl(Titles, "process", start_urls=site.pages(3), OFFPARSE_ENABLED="False")
    assert ours.places() == {"reactor"}
    assert not ours.said()
    assert not [key for key in ours.stats if key.startswith("offparse/")]


def test_processes_without_the_mixin_warn_once_and_use_threads(site):
    ours = crawl(Plain, "process", start_urls=site.pages(3), OFFPARSE_POOLS="x")
    assert [item["at"] for item in ours.items] == [True] * 3
    assert len(ours.said("Make it a subclass of OffloadSpider", "WARNING")) == 1
    assert len(ours.said("OFFPARSE_POOLS is not a setting", "WARNING")) == 1


@pytest.mark.parametrize(
    ("spider", "settings", "message"),
    [
        (Titles, {"DOWNLOADER_MIDDLEWARES": None}, f'DOWNLOADER_MIDDLEWARES = {{"{PATH}": 543}}'),
        (
            Titles,
            {"OFFPARSE_POOL": "proces"},
            """'proces'; choose "auto", "thread" or "process".""",
        ),
        (Plain, {"OFFPARSE_POOL": "proces"}, """'proces'; choose "auto", "thread" or "process"."""),
        (Plain, {"OFFPARSE_POOL": "auto"}, 'Add ADDONS = {"scrapy_offparse.Addon": 500} to the'),
    ],
)
def test_a_wrong_setup_stops_the_crawl_and_says_what_to_do(site, spider, settings, message):
    with Crawl(spider, "thread", start_urls=site.pages(1), **settings) as running:
        ours = running.result(status=None)
    assert not ours.requests
    assert message in ours.stderr


@pytest.mark.parametrize("typed", ["Auto", " auto ", '"auto"', "AUTO\r"])
def test_the_pool_may_be_typed_loosely(typed):
    assert Config.from_settings(Settings({"OFFPARSE_POOL": typed})).pool == "auto"


def test_settings_may_be_strings():
    names = ("WORKERS", "MIN_SIZE", "MAX_PENDING_BYTES", "WORKER_MAX_MEMORY_MB")
    given = {**{f"OFFPARSE_{name}": "3" for name in names}, "OFFPARSE_TIMEOUT": "0.5"}
    assert Config.from_settings(Settings(given)) == Config("thread", 3, 3, 3, 3, 0.5, 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("OFFPARSE_WORKERS", value) for value in (0, "two", 1.5, True, [1])),
        *(("OFFPARSE_TIMEOUT", value) for value in (-1, "nan", "inf", "")),
        ("OFFPARSE_MIN_SIZE", "16KB"),
        ("OFFPARSE_MAX_PENDING_BYTES", 0),
        ("OFFPARSE_WORKER_MAX_MEMORY_MB", -5),
        ("OFFPARSE_ENABLED", "perhaps"),
    ],
)
def test_a_bad_value_is_named(name, value):
    settings = Settings({name: value})
    with pytest.raises(OffparseError, match=name):
        is_enabled(settings)
        Config.from_settings(settings)
