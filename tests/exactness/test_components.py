"""Whatever Scrapy lets a project do to responses, requests and settings works as it does there."""

import json

import pytest

from tests.crawling import IS_NEWER, MIDDLEWARE, beside_stock, python, settings_for
from tests.exactness.cases import REACTOR, WORKER, items_of, places_of, values_of
from tests.exactness.spiders import components
from tests.exactness.spiders.components import EditedLate, Trees, Unusual


@pytest.fixture(scope="module")
def trees(site):
    own = {f"{components.__name__}.Translate": 600, f"{components.__name__}.Correct": 50}
    return beside_stock(
        Trees,
        "thread",
        {"DOWNLOADER_MIDDLEWARES": own},
        start_urls=site.pages(2, kb=1),
        DOWNLOADER_MIDDLEWARES={**MIDDLEWARE, **own},
    )


@pytest.mark.parametrize(
    ("case", "is_prebuilt"),
    [
        ("untouched", True),
        ("corrected_header", True),
        ("own_text", False),
        ("deepcopy", True),
        ("pickle", True),
    ],
)
def test_a_tree_that_was_built_early_fixes_nothing(trees, case, is_prebuilt):
    stock, ours = (sorted(values_of(result, case)) for result in trees)
    assert len(stock) == 2
    assert ours == stock
    assert {item["at"] for item in items_of(trees[1], case)} == {is_prebuilt}


def test_a_corrected_header_and_a_responses_own_text_count(trees):
    assert "caf\u0413\u00a9" in values_of(trees[1], "corrected_header")[0]
    assert sorted(values_of(trees[1], "own_text")) == sorted(values_of(trees[0], "own_text"))
    assert IS_NEWER or "Seite 0" in values_of(trees[1], "own_text")


@pytest.fixture(scope="module")
def unusual(site):
    options = {"WITNESS_REQUESTS": False, "OFFPARSE_WORKERS": 1}
    return beside_stock(Unusual, "auto", start_urls=site.pages(2), **options)


def test_a_request_comes_back_with_whatever_was_assigned_to_it(unusual):
    assert places_of(unusual, "assigned") == WORKER
    assert places_of(unusual, "arrived") == WORKER
    assert not unusual[1].errors


def test_there_is_no_depth_without_its_middleware(unusual):
    assert places_of(unusual, "depth") == WORKER
    assert set(values_of(unusual[1], "depth")) == {"none"}


def test_no_placeholder_stands_for_the_connection(unusual):
    assert places_of(unusual, "connection") == WORKER


def test_xpath_functions_in_a_namespace_are_current(unusual):
    assert places_of(unusual, "xpath_function") == WORKER
    assert sorted(values_of(unusual[1], "xpath_function", lap=2)) == ["0 egaP", "1 egaP"]


@pytest.fixture(scope="module")
def late(site):
    spiders = [components.SetsLate, components.MixinSetsLate, components.SwitchesOff, EditedLate]
    options = {"WITNESS_REQUESTS": False, "OFFPARSE_WORKERS": 1}
    return beside_stock(spiders, "auto", start_urls=site.pages(2), **options)


def test_a_request_is_fingerprinted_after_a_receiver_has_edited_it(late):
    assert places_of(late, "edited") == places_of(late, "edited_arrived") == WORKER
    assert sorted(values_of(late[1], "edited_arrived")) == ["GET", "POST"]


@pytest.mark.parametrize(
    ("spider", "places"),
    [("SetsLate", WORKER), ("MixinSetsLate", WORKER), ("SwitchesOff", REACTOR)],
)
def test_settings_changed_in_from_crawler_take_effect(late, spider, places):
    assert places_of(late, spider, label="late") == places


def test_callbacks_are_handed_over_under_get_crawler(site):
    settings = json.dumps(settings_for("auto", OFFPARSE_WORKERS=1))
    done = python("-m", "tests.exactness.with_get_crawler", settings, *site.pages(1))
    assert list(map(json.loads, done.stdout.splitlines())) == [
        ["case_SetsLate", "late", True],
        ["case_MixinSetsLate", "late", True],
        ["case_SwitchesOff", "late", False],
    ], done.stderr
