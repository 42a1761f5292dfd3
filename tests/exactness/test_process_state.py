"""The state of the crawling process is current for each job, and so are its logs and streams."""

import pytest

from tests.crawling import beside_stock
from tests.exactness.cases import REACTOR, WORKER, final, places_of, posix_only, values_of
from tests.exactness.spiders import ambient


@pytest.fixture(scope="module")
def crawls(site):
    spider = getattr(ambient, "WithNumpy", ambient.Ambient)
    # numpy's threads spin as they start, which on a busy machine puts the first fork off.
    env = {"PYTHONIOENCODING": "ascii", "OPENBLAS_NUM_THREADS": "1"}
    return beside_stock(spider, "auto", start_urls=site.pages(3), env=env)


def test_the_whole_output_is_stocks(crawls):
    stock, ours = crawls
    assert ours.output() == stock.output()
    assert not ours.errors


@pytest.mark.parametrize(
    "case",
    [
        *("environment", "environment_in_a_library", "log_level", "warning_filter"),
        "narrow_stdout",
    ],
)
def test_a_worker_follows_a_change_during_the_crawl(crawls, case):
    assert places_of(crawls, case) == WORKER
    assert values_of(crawls[1], case, lap=2)[0] not in values_of(crawls[1], case, lap=1)


@posix_only("needs time.tzset()")
def test_a_new_time_zone_takes_a_new_worker(site):
    crawls = beside_stock(ambient.Travels, "auto", start_urls=site.pages(1))
    assert places_of(crawls, "time_zone") >= places_of(crawls, "time_zone", lap=3) == WORKER
    assert values_of(crawls[1], "time_zone")[1:] == ["05:45", "05:45"]


def test_a_callback_that_changes_the_process_runs_on_the_reactor(crawls):
    assert places_of(crawls, "reconfigure") == REACTOR
    assert places_of(crawls, "sets_environment") == REACTOR
    assert len(final(crawls, "environment")) == 4


def test_random_numbers_come_from_the_reactor_seeded_or_not(crawls):
    assert places_of(crawls, "random") == REACTOR
    assert values_of(crawls[1], "random") == [False] * 3 + [True] * 3


@pytest.mark.parametrize("case", ["numpy_shared", "numpy_own"])
def test_a_seeded_numpy_generator_stays_on_the_reactor(crawls, case):
    pytest.importorskip("numpy")
    assert places_of(crawls, case) == REACTOR


def test_a_log_filter_gets_the_records_own_arguments(crawls):
    assert places_of(crawls, "log_filter") == REACTOR
    assert crawls[1].stderr.count("paid with ****") == 6
    assert "with 4111" not in crawls[1].stderr


def test_a_formatter_gets_the_records_own_message_and_arguments(crawls):
    assert places_of(crawls, "log_formatter") == WORKER
    assert crawls[1].stdout.count("anatomy str page %d has %s ['int', 'dict']") == 6
    assert crawls[1].stdout.count("anatomy dict {'page': 0} []") == 2


def test_a_level_has_the_name_that_was_given_to_it(crawls):
    assert places_of(crawls, "level_name") == WORKER
    assert crawls[1].stderr.count("NOTICE: level of page") == 6


def test_hidden_records_stay_hidden_and_counts_add_up(crawls):
    assert places_of(crawls, "chatter") == WORKER
    ours = crawls[1]
    assert (ours.stats["user/rows"], ours.stats["user/weight"]) == (30_000, 60_010)
    assert "row 0 of" not in ours.stderr
