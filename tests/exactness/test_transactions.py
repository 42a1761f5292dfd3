"""Callbacks that keep state run in workers, and the state ends as under stock Scrapy."""

import inspect

import pytest

from tests.crawling import beside_stock, crawl
from tests.exactness.cases import REACTOR, WORKER, final, items_of, places_of, values_of
from tests.exactness.spiders import transactions as spiders

MAY_CONFLICT = ["groups", "deque"]
STAYING = ["global", "counter", "before_error"]


def assert_same(crawls):
    stock, ours = crawls
    assert ours.output() == stock.output()


@pytest.fixture(scope="module")
def carries(site):
    return beside_stock(spiders.Carries, "auto", start_urls=site.pages(2), OFFPARSE_WORKERS=1)


@pytest.mark.parametrize("case", spiders.Carries.cases())
def test_the_object_that_a_request_carries_is_updated(carries, case):
    assert places_of(carries, case) == WORKER
    products = final(carries, case)
    assert products == [{"heading": f"Page {page}", "tags": ["new"]} for page in range(2)]
    assert not carries[1].errors


@pytest.fixture(scope="module")
def counts(site):
    return beside_stock(spiders.Counts, "auto", start_urls=site.pages(6))


@pytest.mark.parametrize("case", sorted({*spiders.Counts.cases()} - {*MAY_CONFLICT, *STAYING}))
def test_counters_and_collections_never_conflict(counts, case):
    assert final(counts, case)
    assert places_of(counts, case) == WORKER


@pytest.mark.parametrize("case", MAY_CONFLICT)
def test_a_collection_that_may_conflict_loses_nothing(counts, case):
    assert final(counts, case)
    assert "process" in places_of(counts, case)


@pytest.mark.parametrize("case", ["global", "counter"])
def test_a_write_to_a_global_is_made_on_the_reactor(counts, case):
    assert final(counts, case)
    assert "reactor" in places_of(counts, case)


def test_a_write_before_an_error_is_made_once_on_the_reactor(counts):
    assert final(counts, "before_error") == list(range(6))
    assert places_of(counts, "before_error") == REACTOR


def test_the_stats_count_commits_and_conflicts(counts):
    assert_same(counts)
    ours = counts[1]
    again = sum(ours.place(item["at"]) == "reactor" for item in ours.items)
    # Adding what a set already has is no write.
    assert len(ours.items) - again - 4 <= ours.stats["offparse/state/commits"] <= len(ours.items)
    conflicts = [item for case in MAY_CONFLICT for item in items_of(ours, case)]
    on_reactor = sum(ours.place(item["at"]) == "reactor" for item in conflicts)
    assert ours.stats["offparse/state/conflicts"] == on_reactor
    # A callback that changes a global soon stops being sent, and then runs once for a page.
    stopped = sum(len(items_of(ours, case)) - 1 for case in ("global", "counter"))
    assert again - stopped <= ours.stats["offparse/state/second_runs"] <= again


@pytest.fixture(scope="module")
def races(site):
    return beside_stock(spiders.Races, "process", start_urls=site.pages(24))


def test_two_jobs_never_win_the_same_key(races):
    assert "process" in places_of(races, "seen")
    assert sorted(values_of(races[1], "seen")) == final(races, "seen") == list(range(12))
    assert races[1].stats["offparse/state/conflicts"]


def test_a_limit_is_exact(races):
    assert "process" in places_of(races, "limit")
    assert sorted(values_of(races[1], "limit")) == [1, 2, 3, 4, 5, 6, 7]
    assert final(races, "taken") == 7


def test_a_lazy_set_up_pins_nothing(races):
    assert "process" in places_of(races, "lazy")
    assert places_of(races, "lazy", page=23) == WORKER


def test_a_rare_write_costs_no_page(races):
    assert places_of(races, "rare_write") == WORKER
    assert final(races, "rare") == ["Page 3"]


def test_a_rare_need_of_the_engine_costs_only_that_page(races):
    places_of(races, "rare_engine")
    ours = races[1]
    items = items_of(ours, "rare_engine")
    assert [item["page"] for item in items if ours.place(item["at"]) == "reactor"] == [3]


def test_a_callback_that_conflicts_on_most_pages_goes_back_and_says_where(site):
    # Older Scrapy would let nearly all pages through before the first job is back.
    few_at_once = {"CONCURRENT_REQUESTS": 4, "SCRAPER_SLOT_MAX_ACTIVE_SIZE": 8192}
    ours = crawl(spiders.Chain, "auto", start_urls=site.pages(60), **few_at_once)
    assert sorted(item["length"] for item in ours.items) == list(range(60))
    (line,) = ours.said("so it runs on the reactor")
    assert line.startswith("Chain.parse conflicts on most pages over self.links")
    source, first = inspect.getsourcelines(spiders.Chain.lengthen)
    lines = [first + index for index, text in enumerate(source) if "self.links" in text]
    assert any(f"transactions.py:{each})" in line for each in lines), line
    assert ours.places(ours.items[-10:]) == REACTOR
    assert 0 < ours.stats["offparse/state/conflicts"] < 50


def test_a_job_is_sent_again_if_an_attribute_comes_to_hide_a_default_that_it_has_read(site):
    ours = crawl(spiders.Shadowed, "auto", start_urls=site.pages(1), OFFPARSE_WORKERS=1)
    assert [item["price"] for item in ours.items] == [[23, "EUR"]]
    assert ours.places() == WORKER


@pytest.fixture(scope="module")
def awaits(site):
    return beside_stock(spiders.Awaits, "auto", start_urls=site.pages(2), OFFPARSE_WORKERS=1)


@pytest.mark.parametrize("case", ["returns", "yields", "iterates"])
def test_an_async_def_that_does_not_wait_goes_to_workers(awaits, case):
    assert places_of(awaits, case) == WORKER


@pytest.mark.parametrize("case", ["sleeps", "sleeps_for_no_time", "deferred", "engine", "gathers"])
def test_an_async_def_that_waits_runs_on_the_reactor(awaits, case):
    assert places_of(awaits, case) == REACTOR


def test_trying_an_async_def_in_a_worker_leaves_no_trace(awaits):
    assert_same(awaits)
    assert "never awaited" not in awaits[1].stderr


def test_a_large_output_that_a_hook_sums_up_stays_in_a_worker_and_in_order(site):
    ours = crawl(spiders.Feed, "auto", start_urls=site.pages(1), OFFPARSE_WORKERS=1)
    assert [(item["in_order"], item["sources"]) for item in ours.items] == [(True, 1)]
    assert ours.places() == WORKER
    assert ours.stats["user/feeds"] == 1


@pytest.fixture(scope="module")
def catalogue(site):
    return beside_stock(spiders.Catalogue, "process", start_urls=site.pages(8))


def test_a_change_to_a_large_table_costs_only_the_pages_that_read_that_entry(catalogue):
    assert places_of(catalogue, "look_up", lap=1) == WORKER
    places_of(catalogue, "look_up", lap=2)
    for page in (0, 3, 4, 5, 6, 7):
        assert places_of(catalogue, "look_up", page=page) == WORKER


def test_jobs_that_add_different_keys_to_a_large_set_do_not_conflict(catalogue):
    assert places_of(catalogue, "grow") == WORKER
    assert final(catalogue, "known") == 100_000 - 100 + 8


@pytest.fixture(scope="module")
def watched(site):
    return beside_stock(spiders.Watched, "process", start_urls=site.pages(2), OFFPARSE_WORKERS=1)


WRITES = ["written_first", "written_between", "meta_written_between"]


@pytest.mark.parametrize("case", WRITES)
def test_a_spider_middleware_sees_between_yields_what_stock_shows_it(watched, case):
    assert "process" in places_of(watched, case)
    assert watched[1].stats["offparse/middlewares/process"]


def test_a_spider_middleware_on_the_reactor_sees_the_same(site):
    options = {"start_urls": site.pages(2), "OFFPARSE_WORKERS": 1}
    crawls = beside_stock(spiders.WatchedFromTheReactor, "process", **options)
    # The hook edits something and names meta, so even a callback that writes first stays.
    assert [places_of(crawls, case) for case in WRITES] == [REACTOR] * 3


def test_writes_before_close_spider_count_once(watched):
    assert places_of(watched, "closes") == REACTOR
    assert final(watched, "last_words") == ["bye"]
    assert watched[1].stats["finish_reason"] == "enough"
