"""Callbacks that use popular libraries stay in workers, once those have set themselves up."""

import pytest

from tests.crawling import FORKS, beside_stock
from tests.exactness.cases import WORKER, places_of
from tests.neighbours.everyday import Popular


@pytest.mark.parametrize("forks", [True] * FORKS + [False])
def test_they_stay_in_workers(site, forks):
    # A fresh interpreter would have to lock tldextract's table, or look for the time zone's files.
    # Its bleach has other tables, which are made from sets.
    needs_a_fork = ("tldextract", "dateparser", "bleach")
    cases = [case for case in Popular.cases() if forks or case not in needs_a_fork]
    options = {"only": cases, "FORKS": forks, "OFFPARSE_WORKERS": 1}
    crawls = beside_stock(Popular, "auto", start_urls=site.pages(2), **options)
    places = {case: places_of(crawls, case, lap=Popular.laps) for case in cases}
    assert places == dict.fromkeys(cases, WORKER)
    *_, before, last = crawls[1].stats["final"]
    assert before == last
