"""A worker's answers are compared with the reactor's, and Scrapy gets the reactor's."""

import re
import sys

import pytest

from tests.crawling import beside_stock, crawl, like_stock
from tests.exactness import installed
from tests.exactness.cases import REACTOR, final, places_of, values_of
from tests.exactness.spiders import checks
from tests.spiders.common import Titles

PAGES = 3
MISMATCHES = {
    "item": "item.value.second",
    "request": "request.meta.note",
    "log": "log line[1]",
    "stat": "the stat user/letters",
    "write": "self.notes",
}


@pytest.fixture(scope="module", params=[True, False], ids=["forked", "fresh"])
def differs(request, site):
    options = {"start_urls": site.pages(PAGES), "CHECKS": True, "FORKS": request.param}
    return beside_stock(checks.Differs, "auto", **options)


def but_for_our_warnings(result):
    output = result.output()
    output["stats"].pop("log_count/WARNING", None)
    return output


def test_scrapy_sees_each_pages_output_and_effects_once(differs):
    stock, ours = differs
    assert but_for_our_warnings(ours) == but_for_our_warnings(stock)
    assert set(final(differs, "notes").values()) == {"secret at home"}
    assert ours.stats["offparse/checks/made"] > ours.stats["offparse/checks/mismatches"]
    assert ours.stats["offparse/checks/mismatches"] == len(MISMATCHES)


@pytest.mark.parametrize(("case", "field"), MISMATCHES.items())
def test_one_warning_names_the_callback_and_the_first_field_but_no_value(differs, case, field):
    (warning,) = differs[1].said(f"Differs.case_{case} ", "WARNING")
    assert f"first in {field}" in warning
    assert "secret" not in warning
    assert "unchecked" not in warning
    assert places_of(differs, case) == REACTOR


@pytest.mark.parametrize("case", ["same", "varying"])
def test_a_callback_leaves_once_it_is_reproduced_but_for_times_and_random_values(differs, case):
    assert places_of(differs, case) == {"reactor", "process"}
    assert not differs[1].said(f"case_{case}")


@pytest.mark.parametrize(
    ("case", "value"), [("raises_away", "found"), ("stats_call_fails", "failed")]
)
def test_a_job_that_raises_or_would_raise_runs_again_on_the_reactor(differs, case, value):
    assert places_of(differs, case) == REACTOR
    assert values_of(differs[1], case) == [value] * checks.Differs.laps * PAGES
    assert not differs[1].errors


def test_nothing_but_a_check_notices_these_differences(site):
    ours = crawl(checks.Differs, "auto", start_urls=site.pages(1), CHECKS=False)
    assert {value["second"] for value in values_of(ours, "item")} == {"secret away"}
    assert not ours.said(level="WARNING")


def test_a_mismatch_in_a_pipeline_keeps_only_that_one_and_the_later_ones(site):
    options = {"start_urls": site.pages(PAGES), "CHECKS": True}
    crawls = stock, ours = beside_stock(checks.PipelineDiffers, "auto", **options)
    assert but_for_our_warnings(ours) == but_for_our_warnings(stock)
    (warning,) = ours.said(level="WARNING")
    assert warning.startswith("Signs.process_item gave another result")
    assert "first in item.signature" in warning
    assert "process" in places_of(crawls, "pipeline", lap=3)
    assert ours.stats["offparse/pipelines/process"] >= 2 * PAGES


def test_a_mismatch_names_the_hooks_that_may_have_caused_it(site):
    stock, ours = beside_stock(checks.HookDiffers, "auto", start_urls=site.pages(2), CHECKS=True)
    assert but_for_our_warnings(ours) == but_for_our_warnings(stock)
    (warning,) = ours.said(level="WARNING")
    assert warning.startswith("HookDiffers.case_hook or SignsOutput.process_spider_output gave")
    assert ours.places() == REACTOR


def test_a_later_page_is_checked_too_and_the_warning_counts_those_that_were_not(site):
    ours = crawl(checks.DiffersLater, "auto", start_urls=site.pages(250, delay=0.02), CHECKS=True)
    (warning,) = ours.said(level="WARNING")
    unchecked = int(re.search(r"output of (\d+) earlier pages", warning)[1])
    assert 50 <= unchecked == ours.stats["offparse/callbacks/process"]
    assert sorted(item["page"] for item in ours.items) == list(range(250))
    assert ours.items[-1]["late"] == "secret at home"


@pytest.mark.parametrize("pool", ["process", "auto"])
def test_pages_that_come_back_during_the_first_check_wait_for_its_outcome(site, pool):
    options = {"start_urls": site.pages(16), "CHECKS": True, "OFFPARSE_WORKERS": 1}
    ours = like_stock(Titles, pool, **options)
    assert ours.stats["offparse/checks/made"] == ours.stats["offparse/callbacks/reactor"] == 1
    assert ours.stats["offparse/callbacks/process"] == 15


def test_a_callback_that_raises_on_many_pages_is_taken_back(site):
    ours = like_stock(
        checks.RaisesOften, "auto", start_urls=site.pages(40, delay=0.06), CHECKS=True
    )
    assert len(ours.errors) == ours.stats["offparse/callbacks/reactor"] == 40
    assert 0 < ours.stats["offparse/state/second_runs"] < 20
    assert ours.said("RaisesOften.parse raises ValueError")


def test_a_callback_that_is_far_slower_in_a_worker_is_taken_back(site):
    options = {"OFFPARSE_MIN_SIZE": 1, "OFFPARSE_WORKERS": 1}
    ours = crawl(checks.SlowAway, "process", start_urls=site.pages(12), **options)
    assert len(ours.items) == ours.stats["offparse/callbacks/reactor"] == 12
    assert ours.stats["offparse/checks/made"]
    assert ours.stats["offparse/callbacks/reactor/cheap"]
    assert not ours.said("saved")


@pytest.mark.parametrize("pool", ["thread", "process", "auto"])
def test_no_other_page_comes_between_a_rules_callback_and_its_links(site, pool):
    ours = like_stock(checks.RuleSeesItsPage, pool, start_urls=site.pages(1, of=31), CHECKS=True)
    assert ours.stats["offparse/callbacks/reactor"] == len(ours.items) == 31


@pytest.mark.parametrize("forks", [True, False], ids=["forked", "fresh"])
def test_a_librarys_iterator_is_state(site, tmp_path, forks):
    options = {"env": installed.install(tmp_path, checks.LIBRARIES), "FORKS": forks}
    ours = like_stock(checks.Numbered, "auto", start_urls=site.pages(PAGES), **options)
    assert ours.stats["offparse/callbacks/reactor"] == len(ours.items) == 4 * 3 * PAGES


@pytest.mark.skipif(sys.version_info < (3, 11), reason="urlsplit() has another cache")
def test_a_field_that_varies_is_not_excused_without_a_clock(site):
    ours = crawl(checks.Tallied, "auto", start_urls=site.pages(8), CHECKS=True)
    assert ours.stats["offparse/callbacks/reactor"] == 8
    assert ours.said("first in item.hits", "WARNING")


@pytest.mark.parametrize("spider", [checks.Crowded, checks.CrowdedCounter])
def test_what_others_write_before_the_pipelines_start_is_no_mismatch(site, spider):
    ours = like_stock(spider, "auto", start_urls=site.pages(8), CHECKS=True)
    assert ours.stats["offparse/checks/made"] == 1
    assert ours.stats["offparse/pipelines/process"] == 7


def test_a_table_that_is_replaced_during_a_check_costs_no_item(site):
    ours = like_stock(checks.CrowdedTable, "auto", start_urls=site.pages(1), CHECKS=True)
    assert ours.stats["offparse/checks/made"] == len(ours.items) == 1


def test_a_callback_whose_output_is_mostly_left_unread_is_taken_back(site):
    """About a dozen pages are sent before that is clear."""
    ours = like_stock(checks.Unread, "auto", start_urls=site.pages(48), CHECKS=True)
    assert len(ours.items) == 4
    assert ours.stats["offparse/callbacks/reactor/cheap"] > 24
    assert "offparse/callbacks/process" not in ours.stats
