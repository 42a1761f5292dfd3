"""The leading pipelines run in the callback's job, and Scrapy can't tell."""

import pytest

from tests.crawling import Crawl, beside_stock, like_stock, wait_until
from tests.exactness.cases import REACTOR, WORKER, places_of, values_of
from tests.exactness.spiders import pipelines

PAGES = 3


def lines_of(result, start):
    return [log[1:4] for log in result.logs if log[2].startswith(start)]


@pytest.fixture(scope="module", params=[True, False], ids=["forked", "fresh"])
def piped(request, site):
    return beside_stock(
        pipelines.Piped,
        "auto",
        start_urls=site.pages(PAGES),
        FORKS=request.param,
        WITNESS_REQUESTS=False,
    )


def test_all_that_a_crawl_with_pipelines_gives_is_stocks(piped):
    stock, ours = piped
    assert ours.output() == stock.output()
    assert ours.stats["offparse/pipelines/process"] > PAGES * pipelines.MANY


@pytest.mark.parametrize("case", ["cleaned", "counted", "dropped", "carried", "eval"])
def test_a_leading_pipeline_runs_in_the_worker(piped, case):
    assert places_of(piped, case) == WORKER


def test_the_ids_of_a_pages_own_objects_pin_nothing(piped):
    assert "process" in places_of(piped, "id")


def test_the_real_pipeline_is_opened_and_closed_and_has_the_state_of_all_jobs(piped):
    assert "process" in places_of(piped, "unique")
    assert piped[1].stats["user/closed"] == [3 * PAGES, [0, 1, 2, 3], True]


def test_the_first_writer_stays_with_all_after_it(piped):
    ours = piped[1]
    assert sum(ours.stats["user/rows"].values()) == len(ours.items)
    assert ours.stats["user/last_stayed"] is True
    assert ours.said("Writer.process_item")


@pytest.mark.parametrize(
    ("start", "levels"),
    [("Dropped: No price", ["INFO"] * PAGES), ("Dropped: Seen", ["WARNING"] * (PAGES - 1))],
)
def test_a_dropped_item_is_logged_at_the_level_that_its_exception_asks_for(piped, start, levels):
    stock, ours = (sorted(lines_of(result, start)) for result in piped)
    assert ours == stock
    assert [line[0] for line in ours] == levels


def test_an_error_in_a_pipeline_costs_only_its_item(piped):
    assert places_of(piped, "fails") == places_of(piped, "exits") == REACTOR
    stock, ours = (lines_of(result, "Error processing") for result in piped)
    assert ours == stock
    assert len(ours) == len(lines_of(piped[1], "item_error")) == PAGES


@pytest.mark.parametrize(("case", "values"), [("section", {"used"}), ("held", {None})])
def test_a_pipeline_gets_its_items_once_scrapy_has_read_ahead(piped, case, values):
    assert "process" in places_of(piped, case)
    assert set(values_of(piped[1], case)) == values


def test_the_lines_of_a_long_callback_and_of_its_pipeline_alternate_as_under_stock(piped):
    assert places_of(piped, "long") == WORKER
    stock, ours = (lines_of(result, "Long 1:") for result in piped)
    assert ours == stock


@pytest.mark.parametrize(
    ("case", "values"),
    [
        ("stat", {2}),
        ("twice", {1, 2}),
        ("kept", {None, "written"}),
        ("shared", {0, 1}),
        ("held_long", {None, "stamped"}),
    ],
)
def test_a_pipeline_stays_if_it_could_see_what_happens_on_the_reactor(piped, case, values):
    assert places_of(piped, case) == REACTOR
    assert set(values_of(piped[1], case)) == values


@pytest.mark.parametrize("case", ["eval_of_a_global", "id_of_the_spider"])
def test_id_and_eval_stay_where_they_would_differ(piped, case):
    assert places_of(piped, case) == REACTOR


def test_a_conflict_loses_and_doubles_nothing(site):
    ours = like_stock(pipelines.Threes, "auto", start_urls=site.pages(12))
    assert sorted(item["number"] for item in ours.items) == list(range(1, 37))
    assert ours.stats["offparse/state/conflicts"]
    assert ours.stats["offparse/pipelines/process"]


@pytest.mark.parametrize(
    ("options", "moves"),
    [
        ({"moved": "generator"}, True),
        ({"moved": "plain"}, True),
        ({"moved": "generator", "CONCURRENT_ITEMS": 1, "per_failure": 3}, True),
        ({"moved": "generator", "CONCURRENT_ITEMS": 1, "per_page": 3}, False),
    ],
)
def test_items_leave_in_the_order_in_which_a_moved_pipeline_has_had_them(site, options, moves):
    crawls = beside_stock(pipelines.AmongOthers, "auto", start_urls=site.pages(300), **options)
    for result in crawls:
        lines = {n: item["line"] for n, item in enumerate(result.items, 1) if item["is_other"]}
        assert len(lines) == 780 + 120 * options.get("per_failure", 1)
        assert list(lines.values()) == list(lines)
    assert crawls[1].stats["offparse/callbacks/process"] > 200
    assert (crawls[1].stats["offparse/pipelines/process"] > 200) is moves


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_pipelines_class_attribute_holds_back_none_before_it(site, is_watched):
    urls = site.pages(60)
    ours = like_stock(pipelines.Blamed, "auto", start_urls=urls, WITNESS_REQUESTS=is_watched)
    (line,) = ours.said("so it runs on the reactor")
    assert line.startswith("NumbersInItsClass.process_item") and "NumbersInItsClass.given" in line
    assert "process" in ours.places()


def test_a_worker_that_dies_in_a_pipeline_loses_and_doubles_nothing(site):
    options = {"start_urls": site.pages(6), "CONCURRENT_REQUESTS": 1}
    with Crawl(pipelines.Killed, "auto", OFFPARSE_WORKERS=1, **options) as running:
        wait_until(lambda: len(running.so_far().items) >= 6)
        worker = wait_until(lambda: spinning(running.process))
        worker.kill()
        ours = running.result()
    assert sorted(item["number"] for item in ours.items) == list(range(1, 19))
    assert ours.stats["user/numbered"] == len(lines_of(ours, "Gave out")) == 18
    assert ours.stats["offparse/pipelines/process"] >= 6
    assert not ours.errors


def spinning(crawl):
    """The worker, once it has used far more CPU than its jobs need."""
    return next((each for each in crawl.children(True) if each.cpu_times().user > 1), None)


def test_the_item_count_closes_the_spider_once_the_pages_under_way_are_done(site):
    options = {"CLOSESPIDER_ITEMCOUNT": 4, "CONCURRENT_REQUESTS": 1, "DOWNLOAD_DELAY": 0.2}
    for result in beside_stock(pipelines.Threes, "auto", start_urls=site.pages(40), **options):
        assert result.stats["finish_reason"] == "closespider_itemcount"
        assert 6 <= len(result.items) == result.stats["user/numbered"] < 120
    assert result.stats["offparse/pipelines/process"]


def test_a_light_callback_is_sent_for_the_sake_of_a_heavy_pipeline(site):
    """Scrapy 2.14 lets some forty pages pile up, and calls them back before an item is timed."""
    ours = like_stock(pipelines.Light, "auto", start_urls=site.pages(160), OFFPARSE_MIN_SIZE=None)
    assert ours.stats["offparse/pipelines/process"] == ours.stats["offparse/callbacks/process"] > 40


@pytest.mark.parametrize(
    ("spider", "places"),
    [
        (pipelines.Marked, ["process", "reactor", "process"]),
        (pipelines.Waiting, ["process", "reactor"]),
    ],
)
def test_a_marker_or_a_wait_decides_where_one_pipeline_runs(site, spider, places):
    ours = like_stock(spider, "auto", start_urls=site.pages(PAGES))
    assert {tuple(map(ours.place, item["at"])) for item in ours.items} == {tuple(places)}
    assert ours.stats["offparse/pipelines/process"] == 3 * PAGES
