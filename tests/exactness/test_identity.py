"""One object stays one object, and each output is seen in the state that stock Scrapy sees."""

import pytest

from tests.crawling import REACTORS, beside_stock, like_stock
from tests.exactness.cases import REACTOR, WORKER, final, places_of, values_of
from tests.exactness.spiders.identity import Aliases, Enough, EnoughOnlyHere, Reusing


@pytest.fixture(scope="module")
def aliases(site):
    return beside_stock(Aliases, "auto", start_urls=site.pages(1))


@pytest.mark.parametrize(
    ("case", "value"), [("own_dict", {"sku": 1, "price": 5}), ("vars", True), ("view", True)]
)
def test_a_dict_stays_tied_to_its_object_and_its_views(aliases, case, value):
    assert places_of(aliases, case) == WORKER
    assert values_of(aliases[1], case) == [value] * 2


def test_so_does_one_that_a_worker_makes(aliases):
    assert places_of(aliases, "own_dict_made_there") == WORKER
    assert final(aliases, "made") == [{"sku": 1, "late": True}] * 2


def test_where_pickling_would_cut_that_tie_the_callback_stays(aliases):
    assert places_of(aliases, "own_ordered_dict") == REACTOR


def test_a_carried_entry_is_the_tables_own_also_in_a_job_that_only_reads(aliases):
    assert places_of(aliases, "same_entry", lap=2) == WORKER
    assert values_of(aliases[1], "same_entry") == [True] * 2


def test_jobs_that_append_under_different_keys_do_not_conflict(site):
    crawls = beside_stock(Aliases, "auto", start_urls=site.pages(6))
    assert places_of(crawls, "groups") == WORKER
    assert len(final(crawls, "groups")) == 12


@pytest.fixture(scope="module")
def reusing(site):
    return beside_stock(Reusing, "auto", start_urls=site.pages(1), **REACTORS["default"])


@pytest.mark.parametrize("case", ["changed_back", "object", "deque"])
def test_changing_an_output_that_cannot_be_wound_back_needs_the_reactor(reusing, case):
    assert places_of(reusing, case) == REACTOR
    assert "spiders/identity.py:" in reusing[1].report[f"case_{case}"]["reason"].replace("\\", "/")
    assert len({str(value) for value in values_of(reusing[1], case)}) == 3


def test_yielding_such_an_output_unchanged_does_not(reusing):
    assert places_of(reusing, "unchanged") == WORKER


def test_a_pipeline_that_calls_count_does_not_read_the_spiders_count(reusing):
    assert places_of(reusing, "named_like_a_method") == WORKER


@pytest.mark.parametrize("most", [1000, None])
def test_a_generator_sees_a_flag_that_its_items_set(site, most):
    ours = like_stock(Enough, "auto", start_urls=site.pages(1), most=most)
    assert len(ours.items) < 1000 and ours.places() == REACTOR
    cause = "Enough.scraped may change between its yields" if most else "yields more than"
    assert cause in ours.report["parse"]["reason"]
    assert not ours.stats["offparse/workers/timed_out"]


def test_a_generator_that_ends_before_any_item_is_handled_runs_in_a_worker(site):
    assert like_stock(Enough, "auto", start_urls=site.pages(1), most=50).places() == WORKER


def test_a_job_that_yields_for_ever_runs_again_on_the_reactor(site):
    ours = like_stock(EnoughOnlyHere, "auto", start_urls=site.pages(1), OFFPARSE_TIMEOUT=12)
    assert ours.places() == REACTOR and not ours.errors
