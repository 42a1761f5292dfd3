"""Without Scrapy's tasks, each step comes at the moment that it would with them."""

import pytest

from tests.crawling import IS_NEWER, POOLS, Crawl, beside_stock, like_stock
from tests.spiders.schedule import Batched, ResetsLater, Scheduled

has_idle_tasks = pytest.mark.skipif(IS_NEWER, reason="this Scrapy has no tasks to spare")
QUIET = {"WITNESS_REQUESTS": False}


def pipelines(*names):
    return {f"tests.spiders.schedule.{name}": order for order, name in enumerate(names)}


@pytest.mark.parametrize(("at_once", "pool"), [(1, "thread"), (3, "process"), (100, "auto")])
def test_steps_come_in_stocks_order(at_once, pool):
    settings = {"ITEM_PIPELINES": pipelines("Sorts", "Stores"), "CONCURRENT_ITEMS": at_once}
    stock, ours = beside_stock(Scheduled, pool, **settings, **QUIET)
    assert len(stock.stats["user/steps"]) > 500
    assert ours.output() == stock.output()
    assert ours.stats["most_tasks"] <= stock.stats["most_tasks"]
    assert ours.stats["most_tasks"] < 20 or IS_NEWER


def test_a_pipeline_that_waits_keeps_stocks_order():
    settings = {"ITEM_PIPELINES": pipelines("Sorts", "Sleeps"), "CONCURRENT_ITEMS": 4}
    like_stock(Scheduled, "auto", pages=9, **settings, **QUIET)


@pytest.mark.parametrize("pool", POOLS)
def test_a_pipeline_that_turns_out_to_wait_gets_a_task_for_each_item(site, pool):
    chain = pipelines("Sorts", "WaitsForThree")
    ours = like_stock(Batched, pool, start_urls=site.pages(3), ITEM_PIPELINES=chain)
    assert [item["same task"] for item in ours.items] == [True] * 18


def test_a_receiver_keeps_its_context_while_it_waits():
    assert like_stock(ResetsLater, "thread").stats["user/reset"] == 6


@has_idle_tasks
@pytest.mark.parametrize("at_once", [3, 100])
def test_a_base_exception_costs_one_item_and_one_taker(at_once):
    settings = {"ITEM_PIPELINES": pipelines("Sorts", "Aborts"), "CONCURRENT_ITEMS": at_once}
    ours = like_stock(Scheduled, "thread", **settings, **QUIET)
    assert ours.stats["most_tasks"] < 20


def test_a_pipeline_that_cancels_its_task_loses_one_item(site):
    settings = {"ITEM_PIPELINES": pipelines("CancelsItsTask")}
    assert len(like_stock(Batched, "thread", start_urls=site.pages(2), **settings).items) == 10


@pytest.mark.parametrize("pool", ["stock", "thread"])
def test_an_exit_in_a_pipeline_stops_the_crawl_at_once(pool):
    with Crawl(Batched, pool, start_urls=["data:,"], ITEM_PIPELINES=pipelines("Exits")) as crawl:
        result = crawl.result(status=3)
    assert (result.stdout.split(), result.items) == (["0", "1", "2"], [])
