"""Shared state is never lost or stale, and only state holds a callback on the reactor."""

from collections import Counter

import pytest

from tests.crawling import beside_stock, like_stock
from tests.spiders.state import RARE_PAGE, RareWriters, Readers, Relay, Writers

PAGES = 12
# One page at a time, so that a callback's first run is over before its rare page comes.
IN_TURN = {"CONCURRENT_REQUESTS": 1}


def of(result, case):
    return [item for item in result.items if item["case"] == case]


@pytest.fixture(scope="module")
def writers(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("journals")
    stock, ours = beside_stock(
        Writers,
        "process",
        start_urls=site.pages(PAGES),
        journal=str(folder / "ours"),
        stock_only={"journal": str(folder / "stock")},
    )
    return stock, ours, Counter((folder / "ours").read_text().split())


def test_state_ends_up_as_under_stock(writers):
    stock, ours, _ = writers
    assert len(stock.items) == PAGES * len(Writers.cases())
    assert ours.output() == stock.output()


@pytest.mark.parametrize("case", Writers.cases())
def test_a_callback_that_always_needs_the_reactor_runs_there_exactly_once(writers, case):
    _, ours, journal = writers
    assert ours.places(of(ours, case)) == {"reactor"}
    assert [runs for url, runs in journal.items() if url.endswith(f"&{case}")] == [1] * PAGES
    name = "callback" if case == "case_closure" else case
    assert len(ours.said(f"Writers.{name} ")) == 1


def test_the_log_names_the_cause_and_the_way_out(writers):
    _, ours, _ = writers
    assert ours.said("Writers.case_assignment ") == [
        "Writers.case_assignment changes self.count, so it runs on the reactor. "
        "Mark it @on_reactor to silence this."
    ]
    assert "changes self.helped" in ours.said("case_helper_function")[0]
    assert "uses self.db" in ours.said("case_database")[0]
    assert "meta['card']" in ours.said("case_selector_in_meta")[0]
    assert ours.stats["offparse/callbacks/reactor/needs_reactor"] > len(ours.items) / 2
    assert ours.stats["offparse/trees/built"] >= len(ours.items)


@pytest.fixture(scope="module")
def rare_writers(site):
    return like_stock(RareWriters, "process", start_urls=site.pages(PAGES), **IN_TURN)


@pytest.mark.parametrize("case", RareWriters.cases())
def test_a_rare_write_moves_its_page_to_the_reactor_and_doubles_no_output(rare_writers, case):
    items = of(rare_writers, case)
    assert rare_writers.places(i for i in items if i["page"] == RARE_PAGE) == {"reactor"}
    assert "process" in rare_writers.places(items)
    assert len(rare_writers.said(f"RareWriters.{case} ")) == 1


@pytest.fixture(scope="module")
def readers(site):
    return like_stock(Readers, "process", start_urls=site.pages(PAGES, of=99), argument="given")


@pytest.mark.parametrize("case", Readers.cases())
def test_reading_keeps_a_callback_in_the_workers(readers, case):
    assert not readers.said(f"Readers.{case} ")
    assert "process" in readers.places(of(readers, case))


def test_a_burst_of_responses_waits_for_the_first_run(readers):
    assert readers.report["case_lookup_tables"]["reactor"] <= 3


@pytest.mark.parametrize("case", ["case_constants", "case_pure_cache", "case_settings"])
def test_plainly_stateless_code_needs_no_first_run_on_the_reactor(readers, case):
    assert readers.places(of(readers, case)) == {"process"}


def test_a_reader_sees_the_current_value_on_every_page(site):
    stamper = {"tests.spiders.state.Stamper": 100}
    ours = like_stock(Relay, "process", start_urls=site.pages(6), SPIDER_MIDDLEWARES=stamper)
    assert ours.items[-1]["seen"] == [6, [0, 1, 2, 3, 4, 5], "rewritten 6", 12]
    assert ours.places(ours.items[1:]) == {"process"}
