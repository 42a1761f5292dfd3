"""However state is reached, a callback sees its current value and loses no write."""

import pytest

from tests.crawling import beside_stock
from tests.exactness.cases import REACTOR, WORKER, final, places_of, values_of
from tests.exactness.spiders.routes import Routes


@pytest.fixture(scope="module")
def crawls(site):
    return beside_stock(Routes, "process", start_urls=site.pages(3))


def test_the_whole_output_is_stocks(crawls):
    stock, ours = crawls
    assert ours.output() == stock.output()
    assert not ours.errors


@pytest.mark.parametrize("case", [case for case in Routes.cases() if case.startswith("read_")])
def test_a_value_that_changed_during_the_crawl_is_seen(crawls, case):
    assert places_of(crawls, case, lap=1) == WORKER
    assert values_of(crawls[1], case, lap=2)[0] not in values_of(crawls[1], case, lap=1)


@pytest.mark.parametrize("case", [case for case in Routes.cases() if case.startswith("write_")])
def test_no_write_is_lost(crawls, case):
    assert final(crawls, case)
    assert places_of(crawls, case) == REACTOR


def test_an_xpath_that_was_rebound_is_the_one_that_is_used(crawls):
    assert places_of(crawls, "rebound_xpath", lap=1) == WORKER
    assert values_of(crawls[1], "rebound_xpath", lap=2) == ["Buy now"] * 3


def test_a_cache_is_filled_on_the_reactor(crawls):
    assert places_of(crawls, "pure_cache", lap=1) == REACTOR


def test_a_cached_result_outlives_what_it_was_computed_from(crawls):
    assert places_of(crawls, "kept_cache", lap=1) == WORKER
    assert values_of(crawls[1], "kept_cache") == [10] * 6


def test_a_cleared_cache_is_filled_again_on_the_reactor(crawls):
    assert places_of(crawls, "cleared_cache", lap=1) == WORKER
    assert "reactor" in places_of(crawls, "cleared_cache", lap=2)
    assert values_of(crawls[1], "cleared_cache", lap=2) == [40] * 3
