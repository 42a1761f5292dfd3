"""A fork leaves the crawling process's things alone, and no failure of ours costs a page."""

import json
import sqlite3
import textwrap
from contextlib import closing

import pytest

from tests.crawling import FORKS, Crawl, beside_stock, crawl, wait_until
from tests.exactness.cases import REACTOR, WORKER, final, places_of
from tests.exactness.test_hardships import pages_of, with_path
from tests.spiders import forks

pytestmark = pytest.mark.skipif(not FORKS, reason="workers are forked only on Linux")
PAGES = 6


@pytest.fixture(scope="module")
def inspected(site, tmp_path_factory):
    """A crawl that forks a worker for each page, and its folder."""
    folder = tmp_path_factory.mktemp("holdings")
    ours = crawl(
        forks.Inspector,
        "process",
        start_urls=site.pages(PAGES),
        FOLDER=str(folder),
        FEEDS={str(folder / "feed.json"): {"format": "json"}},
        LOG_FILE=str(folder / "log"),
        OFFPARSE_WORKERS=1,
        OFFPARSE_WORKER_MAX_MEMORY_MB=1,
    )
    assert ours.places() == WORKER
    assert len({item["at"][0] for item in ours.items}) == PAGES
    return ours, folder


def test_a_worker_holds_no_file_mapping_or_connection_of_the_crawl(inspected):
    assert [item["open"] for item in inspected[0].items] == [[]] * PAGES


def test_what_was_half_written_is_written_once(inspected):
    folder = inspected[1]
    feed = json.loads((folder / "feed.json").read_text())
    assert sorted(item["page"] for item in feed) == list(range(PAGES))
    assert (folder / "buffered").read_text() == "once\n"
    assert (folder / "log").read_text().count("Spider opened") == 1


@pytest.mark.parametrize(("name", "rows"), [("main", PAGES + 1), ("early", 1), ("late", 1)])
def test_an_open_transaction_of_any_thread_can_be_committed(inspected, name, rows):
    with closing(sqlite3.connect(inspected[1] / f"{name}.db")) as database:
        assert database.execute("select count(*) from pages").fetchone() == (rows,)


def test_exit_hooks_and_finalisers_run_only_in_the_crawling_process(inspected):
    ours, folder = inspected
    ends = {tuple(line.split(" ", 1)) for line in (folder / "ends").read_text().splitlines()}
    of_threads = [f"{when} {what}" for when in ("early", "late") for what in ("local", "context")]
    expected = ["exit hook", "finalize", "garbage", *of_threads]
    assert ends == {(str(ours.pid), what) for what in expected}


def test_forking_beside_threads_gives_no_warning(inspected):
    ours, folder = inspected
    assert not ours.stats["log_count/WARNING"] and not ours.stats["log_count/ERROR"]
    assert "fork()" not in ours.stderr + (folder / "log").read_text()


@pytest.fixture(scope="module")
def inherited(site, tmp_path_factory):
    target = tmp_path_factory.mktemp("target")
    for name, source in forks.LIBRARIES.items():
        (target / f"{name}.py").write_text(forks.IMPORTS + textwrap.dedent(source))
    (record := target / "keeps-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: keeps\nVersion: 1.0\n")
    (record / "RECORD").write_text("".join(f"{name}.py,,\n" for name in forks.LIBRARIES))
    stock, ours = (
        {"env": {**with_path(target), "FOLDER": str(tmp_path_factory.mktemp(name))}}
        for name in ("stock", "ours")
    )
    return beside_stock(forks.Heir, "process", stock, start_urls=site.pages(1), **ours)


@pytest.mark.parametrize("name", [name.removeprefix("keeps_") for name in forks.LIBRARIES])
def test_a_page_that_needs_what_only_the_crawl_has_runs_on_the_reactor(inherited, name):
    assert places_of(inherited, name) == REACTOR
    assert final(inherited, f"keeps_{name}") is not None


def test_that_is_no_error_and_no_crash(inherited):
    assert places_of(inherited, "marked_shared_memory") != WORKER
    assert not inherited[1].errors and not inherited[1].said(level="WARNING")


@pytest.mark.parametrize("case", ["timed_wait", "asynchronous"])
def test_what_only_looks_like_it_stays_in_a_worker(inherited, case):
    assert places_of(inherited, case) == WORKER


@pytest.mark.parametrize(
    "options",
    [
        {"lack": "processes"},
        {"lack": "descriptors"},
        {"lack": "filters"},
        {"lack": "memory_to_send"},
        {"lack": "memory_to_receive", "message": "job"},
        {"lack": "memory_to_receive", "message": "result"},
    ],
    ids=lambda options: " ".join(options.values()),
)
def test_a_failure_of_our_machinery_sends_the_page_to_the_reactor(options):
    urls = [f"data:text/html,{number}" for number in range(2)]
    ours = crawl(forks.Deprived, "auto", start_urls=urls, **options)
    assert sorted(item["url"] for item in ours.items) == urls, ours.stderr
    assert ours.places() == REACTOR
    assert not ours.stats["log_count/ERROR"] and "Traceback" not in ours.stderr
    assert ours.said(level="WARNING")


def test_a_worker_that_is_stopped_for_good_costs_no_page(site):
    with Crawl(forks.Impatient, "auto", start_urls=site.pages(12), OFFPARSE_WORKERS=1) as running:
        wait_until(lambda: running.so_far().items)
        running.process.children()[0].suspend()
        ours = running.result()
    assert pages_of(ours) == list(range(12))
    assert not ours.errors and ours.stats["offparse/workers/started"] == 2


def test_a_pipeline_that_waits_for_a_full_batch_gets_it(site):
    ours = crawl(forks.Batched, "auto", start_urls=site.pages(40))
    assert pages_of(ours) == list(range(40))
    assert ours.places() == WORKER


@pytest.mark.parametrize("pool", ["process", pytest.param("auto", marks=pytest.mark.slow)])
def test_the_crawls_of_a_process_share_its_cpus(site, pool):
    ours = crawl([forks.Neighbour] * 3, pool, start_urls=site.pages(8), OFFPARSE_WORKERS=None)
    assert pages_of(ours) == sorted([*range(8)] * 3)
    assert ours.places() == {"process", "reactor"}
    assert max(stats["user/workers"] for stats in ours.all_stats) == 1


def test_no_fork_is_made_while_a_thread_is_at_work(site):
    ours = crawl(forks.Ground, "auto", start_urls=site.pages(PAGES))
    assert pages_of(ours) == list(range(PAGES))
    assert ours.places() == REACTOR
    assert len(ours.said("The thread grinder is at work")) == 1


def test_idle_threads_hold_no_fork_up_and_none_starts_again_in_it(site, tmp_path):
    ours = crawl(forks.Restarting, "auto", start_urls=site.pages(PAGES), folder=str(tmp_path))
    assert ours.places() == WORKER
    assert not list(tmp_path.iterdir())


def test_under_green_threads_no_worker_is_tried(site):
    ours = crawl(forks.Green, "auto", start_urls=site.pages(PAGES))
    assert pages_of(ours) == list(range(PAGES))
    assert len(ours.said("os.waitpid is replaced", "WARNING")) == 1
    assert not ours.stats["offparse/workers/started"]


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_marked_work_opens_a_database_that_the_crawl_has_open(site, tmp_path, mode):
    options = {"start_urls": site.pages(20), "path": str(tmp_path / "a.db"), "mode": mode}
    ours = crawl(forks.OwnConnections, "process", **options)
    assert not ours.errors and ours.places() == WORKER
    assert ours.stats["user/rows"] == 20
