"""What a project does to its libraries holds, with no check to cover for the watch."""

import pytest

from tests.crawling import FORKS, beside_stock
from tests.exactness import installed
from tests.exactness.cases import REACTOR, WORKER, final, items_of, places_of
from tests.exactness.spiders.everyday import Standard
from tests.exactness.spiders.libraries import (
    CHANGES,
    BesideCompiledCode,
    Changed,
    SetUp,
    SpeaksOnAMiss,
    Written,
)


@pytest.fixture(scope="module", params=["forked"] * FORKS + ["fresh"])
def forks(request):
    return request.param == "forked"


@pytest.fixture(scope="module")
def run(site, forks, tmp_path_factory):
    env, done = installed.install(tmp_path_factory.mktemp("libraries"), installed.SOURCES), {}

    def once(spider, pages):
        if spider not in done:
            keywords = {"OFFPARSE_WORKERS": 1, "FORKS": forks, "env": env}
            done[spider] = beside_stock(spider, "auto", start_urls=site.pages(pages), **keywords)
        return done[spider]

    return once


@pytest.mark.parametrize("case", SetUp.cases())
def test_set_up_before_the_workers_start(run, forks, case):
    assert places_of(run(SetUp, 1), case) == WORKER or not forks
    assert places_of(run(SetUp, 1), case, lap=2) == (WORKER if forks else REACTOR)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_during_the_crawl(run, forks, change):
    crawls, step = run(Changed, 1), 4 + 2 * list(CHANGES).index(change)
    before, after = (items_of(crawls[0], "all", step=n)[0]["value"] for n in (step - 1, step))
    assert before != after
    assert places_of(crawls, "all", step=step) == REACTOR
    assert places_of(crawls, "all", step=step + 1) == (WORKER if forks else REACTOR)


@pytest.mark.parametrize("case", Written.cases())
def test_a_write_by_the_callback(run, case):
    crawls = run(Written, 3)
    assert "reactor" in places_of(crawls, case)
    assert case == "context_variable" or final(crawls, case)


@pytest.mark.parametrize("case", SpeaksOnAMiss.cases())
def test_a_cached_function_speaks_once_for_each_argument(run, case):
    stock, ours = crawls = run(SpeaksOnAMiss, 2)
    assert places_of(crawls, case, lap=1) == (WORKER if case == "outside" else REACTOR)
    assert ours.output() == stock.output()
    assert sum("Made" in log[2] or "Unknown" in log[2] for log in ours.logs) == 6


@pytest.mark.parametrize("case", BesideCompiledCode.cases())
def test_a_module_that_holds_unknown_compiled_code_pins_its_users(run, case):
    assert places_of(run(BesideCompiledCode, 1), case, lap=2) == REACTOR


@pytest.mark.parametrize("case", Standard.cases())
def test_everyday_callbacks_stay_in_workers(run, case):
    crawls = run(Standard, 2)
    for lap in range(2, Standard.laps + 1):
        assert places_of(crawls, case, lap=lap) == WORKER
    assert len(set(crawls[1].stats["final"])) == 1
