"""A scrapy-poet page object runs in a worker, unless somebody would look at it afterwards."""

import pytest

from tests.crawling import ADDON, beside_stock, like_stock
from tests.exactness.cases import REACTOR, WORKER, places_of, values_of
from tests.neighbours.page_objects import PageObjects, ReadLater

POET = {"scrapy_poet.Addon": 300}


@pytest.fixture(scope="module")
def crawls(site):
    addons = {**ADDON, **POET}
    return beside_stock(PageObjects, "auto", start_urls=site.pages(3), ADDONS=addons)


@pytest.mark.parametrize("case", ["fields", "nested"])
def test_a_page_object_that_needs_only_the_response_moves(crawls, case):
    assert places_of(crawls, case) == WORKER
    assert all("PAGE " in str(value) for value in values_of(crawls[1], case))


@pytest.mark.parametrize(
    ("case", "reason"),
    [("changed", "changes an attribute of its Noting"), ("passed_on", "keeps a page object")],
)
def test_one_that_is_changed_or_passed_on_stays(crawls, case, reason):
    assert places_of(crawls, case) == REACTOR
    (line,) = crawls[1].said(f"case_{case} {reason}")
    assert "@in_worker" not in line


def test_one_that_a_receiver_reads_stays(site):
    ours = like_stock(ReadLater, "process", start_urls=site.pages(3), ADDONS=POET)
    assert ours.places() == REACTOR
    assert [log[2] for log in ours.logs if log[2].startswith("Titles")] == ["Titles: []"] * 3
