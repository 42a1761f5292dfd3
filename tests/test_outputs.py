"""Whatever a callback gives in the pool arrives as it would under stock Scrapy."""

import pytest

from tests.crawling import POOLS, REACTORS, SHIPPED, beside_stock, crawl, like_stock, without_place
from tests.spiders.outputs import (
    ClosingFlood,
    FailsAtCall,
    Flood,
    MarkedFlood,
    Ordered,
    Returns,
    Sharing,
    WatchedFlood,
)

TRACED = {"SPIDER_MIDDLEWARES": {"tests.spiders.outputs.Tracer": 950}}


@pytest.fixture(scope="module")
def returns(site):
    # Whether a cookie is in the jar by the time of another request depends on timing.
    options = {"CONCURRENT_REQUESTS": 2, "COOKIES_ENABLED": False}
    return beside_stock(Returns, "process", start_urls=site.pages(4), **options)


@pytest.mark.parametrize("part", ["items", "requests", "errors", "logs", "stats", "stdout"])
def test_everything_comes_back(returns, part):
    stock, ours = returns
    assert stock.output()[part]
    assert ours.output()[part] == stock.output()[part]


@pytest.mark.parametrize(
    "case", sorted({*Returns.cases(), "arrive", "alias"} - {"case_unmarked_error"})
)
def test_it_came_from_a_worker(returns, case):
    _, ours = returns
    assert not ours.said(f"Returns.{case} ")
    assert "process" in ours.places(item for item in ours.items if item["case"] == case)


def test_an_unmarked_job_that_raises_runs_again_on_the_reactor(returns):
    _, ours = returns
    items = [item for item in ours.items if item["case"] == "case_unmarked_error"]
    assert [ours.place(item["at"]) for item in items] == ["reactor"] * 4


def test_everything_comes_back_at_the_default_settings(site):
    options = {"CONCURRENT_REQUESTS": 2, "COOKIES_ENABLED": False, **SHIPPED}
    ours = like_stock(Returns, "process", start_urls=site.pages(4, kb=20), **options)
    assert len({item["case"] for item in ours.items if ours.place(item["at"]) == "process"}) > 10
    assert ours.stats["offparse/checks/made"] and not ours.stats["offparse/checks/mismatches"]


def test_a_warning_shows_once_and_stderr_as_often_as_written(returns):
    for result in returns:
        assert result.stderr.count("UserWarning: an old way") == 1
        assert result.stderr.count("complaint ") == 4


def test_a_traceback_shows_the_users_lines(returns):
    _, ours = returns
    error = next(error for error in ours.errors if "after_output" in error["url"])
    assert error["lines"][-1] == "return text.strip()"
    assert "return text.strip()" in ours.stderr


def test_an_object_that_requests_share_stays_one_object(site):
    stock, ours = beside_stock(Sharing, "process", start_urls=site.pages(5))
    # The requests show the shared objects as they were just then, which depends on timing.
    assert {**ours.output(), "requests": None} == {**stock.output(), "requests": None}
    assert sum("complete" in item for item in ours.items) == 5
    assert ours.report["parse"]["process"] and ours.report["relay"]["process"]


@pytest.mark.parametrize("reactor", REACTORS)
@pytest.mark.parametrize("pool", POOLS)
def test_order_a_reused_dict_and_close_spider(site, pool, reactor):
    options = {"start_urls": site.pages(1), **TRACED, **REACTORS[reactor]}
    stock, ours = beside_stock(Ordered, pool, **options)
    assert ours.output() == stock.output()
    assert without_place(ours.items) == without_place(stock.items)
    assert len(ours.items) == 50
    assert ours.stats["finish_reason"] == "enough"
    assert ours.places() == {pool}
    if pool == "process":
        lines = [[log[2] for log in r.logs if log[0] in ("shop", "ordered")] for r in (stock, ours)]
        assert lines[1] == lines[0]


@pytest.mark.parametrize("pool", POOLS)
def test_an_error_of_the_call_itself_comes_before_any_output_middleware(site, pool):
    ours = like_stock(FailsAtCall, pool, start_urls=site.pages(2), **TRACED)
    assert [error["types"][0] for error in ours.errors] == ["ValueError"] * 2
    assert ours.stats[f"offparse/callbacks/{pool}"] == 2


@pytest.mark.parametrize(("spider", "place"), [(Flood, "reactor"), (MarkedFlood, "process")])
def test_a_flood_of_output_comes_from_a_worker_only_if_it_is_marked(site, spider, place):
    assert like_stock(spider, "process", start_urls=site.pages(1)).places() == {place}


def test_a_flood_that_ends_in_an_error_comes_once_from_the_reactor(site):
    ours = like_stock(ClosingFlood, "process", start_urls=site.pages(1))
    assert ours.places() == {"reactor"} and ours.stats["offparse/state/second_runs"] == 1


def test_a_flood_of_output_leaves_a_thread_in_batches(site):
    ours = crawl(WatchedFlood, "thread", start_urls=site.pages(1))
    assert len(ours.items) == 5 + 91 + 1
    assert ours.places() == {"thread"}
    assert ours.items[-1]["most_have_left"] is True
