from collections import defaultdict

import pytest
from scrapy import Spider
from scrapy.settings import Settings

from scrapy_offparse._trial.crawling import to_paste
from scrapy_offparse._trial.model import DOWNLOADS, Crawled, PageOutput, Timing
from scrapy_offparse._trial.verdict import Findings


def crawl(reactor, others=0, *, elapsed=None, idle=0, load=0, parts=()):
    """Times are in ms for a page."""
    seconds = (ms / 1000 for ms in (elapsed or reactor + idle, idle, reactor, others))
    return Crawled(
        {0: PageOutput("url", "parse", defaultdict(list, item=[{}]))},
        calls=["parse"] * 100,
        timing=Timing(*seconds, dict(parts), 0, 0, 0, load),
        workers=2,
        paste={"thread": [], "auto": []},
    )


def result(thread, auto, **others):
    runs = {"download": crawl(10), "stock": crawl(10), "thread": thread, "auto": auto, **others}
    return Findings("shop", runs, cores=2).as_json()


def advice(*args, **kwargs):
    verdict = result(*args, **kwargs)["verdict"]
    return verdict["outcome"], verdict["pool"]


@pytest.mark.parametrize(
    ("thread", "auto", "expected"),
    [
        (crawl(10), crawl(2, 9), ("helps", "auto")),
        (crawl(6), crawl(2, 9), ("helps", "thread")),
        (crawl(9.5), crawl(4, 15), ("no_gain", None)),
        (crawl(8.5), crawl(7, 3), ("helps", "thread")),
    ],
    ids=["workers win", "the add-on does as well", "small gain", "little can move"],
)
def test_the_least_that_gives_a_clear_gain_is_recommended(thread, auto, expected):
    assert advice(thread, auto) == expected


def test_a_crawl_that_waits_for_its_site_gains_nothing():
    assert advice(crawl(10), crawl(2, 9), download=crawl(10, idle=500)) == ("no_gain", None)


def test_a_crowded_machine_gets_the_same_verdict():
    slowed = {name: crawl(10, elapsed=80, load=0.9) for name in ("download", "stock")}
    found = result(crawl(10), crawl(2, 9, elapsed=200, load=0.9), **slowed)
    assert found["verdict"] == result(crawl(10), crawl(2, 9))["verdict"]


def test_on_a_quiet_machine_the_clock_shows_a_callback_that_blocks():
    blocked = crawl(10, elapsed=100)
    assert advice(blocked, crawl(2, 9, elapsed=98), stock=blocked) == ("no_gain", None)


def test_more_cores_help_until_the_reactor_is_the_limit():
    download = crawl(10, parts={DOWNLOADS: 0.002})
    found = result(crawl(10), crawl(0.01, 13.99), download=download)
    assert found["movable_share"] == 0.83
    assert found["runs"]["auto"]["speedup"] == 1.5
    assert found["runs"]["auto"]["projected_speedup"] == {"4": 3, "8": 5.97, "16": 5.97}


def test_the_lines_to_paste_leave_out_what_the_project_has():
    class Own(Spider):
        custom_settings = {"OFFPARSE_POOL": "thread"}

    addon, ready = 'ADDONS = {"scrapy_offparse.Addon": 500}', {"scrapy_offparse.Addon": 1}
    assert to_paste("thread", Spider, Settings()) == ["# settings.py", addon]
    assert to_paste("auto", Spider, Settings())[1:] == [addon, 'OFFPARSE_POOL = "auto"']
    assert to_paste("thread", Spider, Settings({"ADDONS": ready})) == []
    assert to_paste("auto", Own, Settings({"ADDONS": ready}))[1:] == [
        'OFFPARSE_POOL = "auto"  # in Own.custom_settings'
    ]
