"""Shared state is never lost or stale, and holds a callback on the reactor only where it must."""

import re

import pytest

from tests.crawling import FORKS, SHIPPED, beside_stock, like_stock
from tests.spiders.state import RARE_PAGE, DefaultFromImport, RareWriters, Readers, Relay, Writers

PAGES = 12
# One page at a time, so that no write meets another job.
IN_TURN = {"CONCURRENT_REQUESTS": 1}
with_forks = pytest.mark.skipif(not FORKS, reason="the spider's class gains an attribute")


def of(result, case):
    return [item for item in result.items if item["case"] == case]


# What each can't do in a worker, in the log's words. The other cases commit their writes.
STAYING = {
    "case_counter": "self.ids",  # newer Pythons can't even pickle it
    "case_iterator": "uses self.stock, which holds a range_iterator",
    "case_default_factory": "tests.spiders.state.SERIALS",
    "case_factory_of_a_model": "tests.spiders.state.Serial",
    "case_subclasses": "finds code by name at run time",
    "case_file_read_and_rewritten": "reads a file, which a worker may not do",
    "case_database": "uses self.db, ",
    "case_lock": "uses tests.spiders.state.LOCK, which holds a lock",
    "case_engine": "uses crawler.engine",
    "case_stats_read": "reads the stats",
    "case_selector_in_meta": "uses meta['card'], a Selector that can't be pickled",
    "case_selector_yielded": "a SelectorList in the field meta['h1']",
    "case_environment": "changes os.environ",
    "case_seeded_random": "uses the random module's shared generator",
}
# They write to a global, or to what one holds.
STAYING |= {
    f"case_{name}": "keep that state in an attribute of the spider"
    for name in [
        "cached_singleton",
        "closure",
        "decorator",
        "default_argument",
        "global_list",
        "global_number",
        "import_inside",
        "library_function",
        "metaclass_singleton",
        "other_class",
        "other_module",
    ]
}


@pytest.fixture(scope="module")
def writers(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("journals")
    return beside_stock(
        Writers,
        "process",
        start_urls=site.pages(PAGES),
        journal=str(folder / "ours"),
        stock_only={"journal": str(folder / "stock")},
    )


def test_state_ends_up_as_under_stock(writers):
    stock, ours = writers
    assert len(stock.items) == PAGES * len(Writers.cases())
    # The requests show the shared objects as they were just then, which depends on timing.
    assert {**ours.output(), "requests": None} == {**stock.output(), "requests": None}


@with_forks
@pytest.mark.parametrize("case", [case for case in Writers.cases() if case not in STAYING])
def test_a_callback_that_writes_runs_in_workers(writers, case):
    _, ours = writers
    assert "process" in ours.places(of(ours, case))


@with_forks
@pytest.mark.parametrize("case", STAYING)
def test_a_callback_that_needs_the_reactor_runs_there_and_says_why_once(writers, case):
    _, ours = writers
    assert ours.places(of(ours, case)) == {"reactor"}
    (line,) = ours.said(f"Writers.{case} ")
    assert STAYING[case] in line


def test_a_default_from_import_time_stays_where_workers_are_not_forked(site, tmp_path):
    options = {"start_urls": site.pages(2), "journal": str(tmp_path / "journal"), "FORKS": False}
    ours = like_stock(DefaultFromImport, "process", **options)
    assert ours.places() == {"reactor"}
    assert ours.said("state.Stamped, which is not the same in a worker")


def test_state_ends_up_as_under_stock_at_the_default_settings(site, tmp_path):
    options = {
        "journal": str(tmp_path / "ours"),
        "stock_only": {"journal": str(tmp_path / "stock")},
    }
    ours = like_stock(Writers, "process", start_urls=site.pages(6, kb=20), **options, **SHIPPED)
    assert ours.stats["offparse/state/commits"] and ours.stats["offparse/checks/made"]


def test_the_log_names_the_cause_its_place_and_the_way_out(writers):
    _, ours = writers
    assert re.fullmatch(
        r"Writers.case_engine uses crawler.engine \((Writers.)?case_engine, spiders.state.py:\d+\)"
        r", so it runs on the reactor. To move the rest, .* Mark it @on_reactor to silence this.",
        *ours.said("Writers.case_engine "),
    )
    assert "Mark it @in_worker if" in ours.said("case_file_read_and_rewritten")[0]
    assert ours.stats["offparse/trees/built"] >= len(STAYING) * PAGES


def test_the_debug_log_says_where_each_callback_runs_and_what_it_is_sent(writers):
    _, ours = writers
    assert ours.said("Writers.case_assignment runs in a process.", "DEBUG")
    assert "self.count as a counter" in ours.said("Writers.case_assignment is sent", "DEBUG")[-1]
    assert ours.said("Writers.case_engine runs on the reactor: it uses crawler.engine", "DEBUG")


@pytest.fixture(scope="module")
def rare_writers(site):
    return like_stock(RareWriters, "process", start_urls=site.pages(PAGES), **IN_TURN)


@with_forks
@pytest.mark.parametrize("case", RareWriters.cases())
def test_a_rare_write_costs_its_page_at_most(rare_writers, case):
    items = of(rare_writers, case)
    stays = case in ("case_iterator", "case_database_behind_bare_except")
    stays |= case in ("case_global", "case_new_class_attribute", "case_other_class")
    rare = rare_writers.places(i for i in items if i["page"] == RARE_PAGE)
    assert rare == {"reactor" if stays else "process"}
    assert rare_writers.places(i for i in items if i["page"] != RARE_PAGE) == {"process"}
    assert len(rare_writers.said(f"RareWriters.{case} ")) == stays


@pytest.fixture(scope="module")
def readers(site):
    return like_stock(Readers, "process", start_urls=site.pages(PAGES, of=99), argument="given")


def test_a_class_that_has_gained_an_attribute_stays_where_workers_are_not_forked(site):
    options = {"start_urls": site.pages(4, of=99), "argument": "given", "FORKS": False}
    ours = like_stock(Readers, "process", **options)
    assert ours.places() == {"reactor"}
    assert ours.said("uses Readers.__dict__, which is not the same in a worker", "DEBUG")


def test_a_cache_that_each_page_adds_to_is_state(readers):
    assert readers.places(of(readers, "case_pure_cache")) == {"reactor"}


@with_forks
@pytest.mark.parametrize("case", [case for case in Readers.cases() if case != "case_pure_cache"])
def test_reading_keeps_a_callback_in_the_workers(readers, case):
    assert not readers.said(f"Readers.{case} ")
    assert "process" in readers.places(of(readers, case))


@with_forks
@pytest.mark.parametrize("case", ["case_constants", "case_lookup_tables"])
def test_stateless_code_never_runs_on_the_reactor(readers, case):
    assert readers.places(of(readers, case)) == {"process"}


def test_a_reader_sees_the_current_value_on_every_page(site):
    stamper = {"tests.spiders.state.Stamper": 100}
    ours = like_stock(Relay, "process", start_urls=site.pages(6), SPIDER_MIDDLEWARES=stamper)
    assert ours.items[-1]["seen"] == [6, [0, 1, 2, 3, 4, 5], "rewritten 6", 12]
    # The first change to an entry of a large table is found only when that page is checked.
    assert ours.places(ours.items[2:]) == {"process"}
