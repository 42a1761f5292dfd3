"""What large public projects do all the time keeps nothing on the reactor without need."""

import re

import pytest

from tests.crawling import FORKS, beside_stock, like_stock
from tests.exactness import installed
from tests.exactness.cases import REACTOR, WORKER, places_of, values_of
from tests.exactness.spiders import real_patterns
from tests.exactness.spiders.real_patterns import (
    Dials,
    EditsItsTree,
    Helpers,
    Indexed,
    MixedIndexed,
    OwnIndex,
)

DIALLING = """
import threading
LOCK = threading.Lock()

def prefix():
    LOCK.acquire()
    import prefixes
    LOCK.release()
    return prefixes.SPAIN
"""
with_forks = pytest.mark.skipif(not FORKS, reason="a fresh interpreter guards no library")


def through(site, spider, *names, pages=1, pool="auto", **keywords):
    pipelines = {f"{real_patterns.__name__}.{name}": n for n, name in enumerate(names)}
    keywords.update(ITEM_PIPELINES=pipelines, OFFPARSE_WORKERS=1)
    return beside_stock(spider, pool, start_urls=site.pages(pages), **keywords)


@pytest.fixture(scope="module")
def helpers(site, tmp_path_factory):
    env = installed.install(tmp_path_factory.mktemp("libraries"), installed.SOURCES)
    return through(site, Helpers, "Stamps", env=env)


@with_forks
@pytest.mark.parametrize(
    ("case", "value", "place"),
    [
        ("hash_or_id", 4, WORKER),
        ("memo_of_sets", [1, 2, 3], WORKER),
        ("compiled_code_in_a_rare_branch", "as it is", REACTOR),
        ("compiled_code_used", None, REACTOR),
        ("compiled_code_compared", False, REACTOR),
    ],
)
def test_helpers(helpers, case, value, place):
    assert places_of(helpers, case, lap=3) == place
    assert values_of(helpers[1], case, lap=3) == [value]


def test_a_pipeline_moves_without_the_large_table_behind_its_memo(site):
    options = {"OFFPARSE_MIN_SIZE": 1, "CHECKS": False, "pool": "process"}
    # Later laps are known to be too cheap for a worker.
    crawls = through(site, MixedIndexed, "LooksUpOnce", **options)
    assert places_of(crawls, "item", lap=1, value=[7]) == WORKER


def test_a_pipeline_that_needs_a_large_table_for_each_item_stays(site):
    options = {"OFFPARSE_MIN_SIZE": 1, "CHECKS": False, "pool": "process"}
    crawls = through(site, MixedIndexed, "LooksUpAlways", **options)
    assert places_of(crawls, "item", value=[7]) == REACTOR
    assert crawls[1].said("uses LooksUpOnce.index, which is too large to copy and compare")


def test_a_callback_still_gets_its_own_large_table(site):
    assert places_of(through(site, OwnIndex, "Stamps"), "item", lap=4, value=[7]) == WORKER


def test_a_librarys_function_is_not_the_spiders_method_of_that_name(site):
    crawls = through(site, EditsItsTree, "ParsesText")
    assert places_of(crawls, "item", lap=2, value=[None, 1]) == WORKER


def test_a_pipeline_that_stays_with_a_large_table_holds_no_earlier_one_back(site):
    crawls = through(site, Indexed, "Counts", "StaysWithATable", WITNESS_REQUESTS=False)
    assert places_of(crawls, "item", lap=3, value=[7]) == WORKER


@with_forks
def test_no_job_meets_a_lock_that_a_stopped_import_has_left(site, tmp_path):
    env = installed.install(tmp_path, {"dialling": DIALLING, "prefixes": "SPAIN = 34"})
    crawls = through(site, Dials, pages=4, env=env, LOG_LEVEL="DEBUG")
    assert "process" in places_of(crawls, "item", lap=2, value=34)
    assert crawls[1].said("imports prefixes", "DEBUG")
    assert not crawls[1].said("waits in its worker", "DEBUG")


@pytest.mark.parametrize(
    ("hook", "place"), [("SetsDataType", WORKER), ("SetsSpidersDataType", REACTOR)]
)
def test_an_items_attribute_is_not_taken_for_the_spiders(site, hook, place):
    hooks = {f"{real_patterns.__name__}.{hook}": 1}
    ours = like_stock(
        real_patterns.HasDataType, "auto", start_urls=site.pages(1), SPIDER_MIDDLEWARES=hooks
    )
    assert ours.places() == place


def test_an_id_in_the_callback_is_not_blamed_on_its_pipelines(site):
    stock, ours = through(site, real_patterns.Identifies, "Stamps", pages=3)
    assert ours.output() == stock.output()
    (line,) = ours.said("calls id()")
    assert re.match(r"Identifies.parse calls id\(\) .*real_patterns.py:\d+\)", line)
    assert not ours.said("Stamps")
