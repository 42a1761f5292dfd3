"""Writes that others read, refusals that are swallowed, and what marked callbacks may do."""

import pytest

from tests.crawling import FORKS, beside_stock, crawl, like_stock
from tests.exactness.cases import items_of
from tests.exactness.spiders.corners import Asked, Corners, Exporting, Noted, Vouched

HOME = "tests.exactness.spiders.corners"


@pytest.fixture(scope="module")
def crawls(site):
    components = {
        "ITEM_PIPELINES": {f"{HOME}.Reader": 1},
        "SPIDER_MIDDLEWARES": {f"{HOME}.Asker": 1},
    }
    return beside_stock(
        Corners, "auto", start_urls=site.pages(2), CONCURRENT_REQUESTS=1, **components
    )


def test_the_whole_output_is_stocks(crawls):
    stock, ours = crawls
    assert ours.output() == stock.output()
    assert not ours.errors


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("endless_retries", "opens a connection"),
        ("amount_that_fails", "needs all of self.totals"),
        ("sum_inside_a_sum", "corners.TOTAL"),
        ("cached_by_chance", "corners.run_id"),
        ("written_by_lxml", "which a worker may not do"),
        ("document_from_a_helper", "which a worker may not do"),
        ("document_found_late", "which a worker may not do"),
    ],
)
def test_the_first_page_runs_on_the_reactor(crawls, case, cause):
    assert cause in crawls[1].report[f"case_{case}"]["reason"]


@pytest.mark.parametrize("case", Asked.cases())
def test_a_write_moves_together_with_the_stage_that_reads_it(crawls, case):
    assert crawls[1].report[case]["process"]


def test_a_write_between_yields_stays_with_a_middleware_that_stays(site):
    ours = like_stock(Asked, "auto", start_urls=site.pages(2), CONCURRENT_REQUESTS=1)
    assert ours.places(items_of(ours, "read_by_a_pipeline")) == {"process"}
    assert ours.places(items_of(ours, "read_through_a_method")) == {"reactor"}
    assert "changes self.row after a yield" in ours.report["case_read_through_a_method"]["reason"]


def test_a_helper_sees_its_real_caller_in_a_worker(crawls):
    assert crawls[1].report["case_own_frames"]["process"] == 2


def test_marked_callbacks_run_once_and_in_workers(site, tmp_path):
    journal, options = tmp_path / "journal", {"OFFPARSE_WORKERS": 1, "CONCURRENT_REQUESTS": 1}
    ours = crawl(Vouched, "process", start_urls=site.pages(4), journal=str(journal), **options)
    assert len(ours.items) == 16 and ours.places() == {"process"}
    assert len(journal.read_text().split()) == 4
    # A worker is forked afresh for the first job of each marked callback.
    pids = {str(item["at"][0]) for item in items_of(ours, "caches_a_connection")}
    assert sorted((tmp_path / "journal.connections").read_text().split()) == sorted(pids)
    assert len(pids) <= 1 + FORKS


def test_a_marked_callback_cannot_set_the_environment(site):
    ours = crawl(Exporting, "process", start_urls=site.pages(1))
    (error,) = ours.errors
    assert "changes os.environ" in str(error) and not ours.items


def test_a_file_that_is_rewritten_all_the_time_is_read_on_the_reactor(site, tmp_path):
    ours = crawl(Noted, "auto", start_urls=site.pages(1), note=str(tmp_path / "note"))
    assert [item["same"] for item in ours.items] == [True]
    assert ours.stats["offparse/callbacks/reactor/needs_reactor"] == 1
