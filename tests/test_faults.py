"""A bad page costs that page, never the crawl."""

import os
import signal
import sys

import psutil
import pytest

from tests.crawling import IS_NEWER, Crawl, crawl, is_gone, like_stock, wait_until
from tests.spiders.common import Titles
from tests.spiders.faults import BAD_PAGE, Faulty, Flaky, Follower, Leaky, Overdue, Unruly

PAGES = 10
posix_only = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX signals or descriptors"
)
OTHERS = [page for page in range(PAGES) if page != BAD_PAGE]


@pytest.fixture(params=["process", pytest.param("auto", marks=pytest.mark.slow)])
def pool(request):
    return request.param


@pytest.fixture
def forks(pool):
    """Both kinds of worker, at the price of one."""
    return pool == "process"


def pages(result):
    return sorted(item["page"] for item in result.items)


@pytest.mark.parametrize("fault", ["mid-job", "while sending"])
def test_a_job_whose_worker_dies_is_tried_again_with_nothing_doubled(
    site, pool, forks, tmp_path, fault
):
    ours = crawl(
        Flaky, pool, FORKS=forks, start_urls=site.pages(PAGES), fault=fault, folder=str(tmp_path)
    )
    assert pages(ours) == list(range(PAGES))
    assert sum(log[0] == "flaky" for log in ours.logs) == PAGES
    assert ours.places() == {"process"}
    assert not ours.errors
    assert ours.stats["offparse/workers/crashed"] == 1


@posix_only
def test_a_second_death_is_one_error_naming_the_url_and_the_signal(site, pool, forks):
    urls = site.pages(PAGES)
    ours = crawl(Unruly, pool, FORKS=forks, start_urls=urls, fault="segfault")
    assert pages(ours) == OTHERS
    assert ours.places() == {"process"}
    (error,) = ours.errors
    assert error["types"][:2] == ["WorkerCrashed", "OffparseError"]
    assert urls[BAD_PAGE] in error["text"] and "SIGSEGV, then SIGSEGV" in error["text"]
    assert ours.stats["offparse/workers/crashed"] == 2


def test_an_idle_worker_that_is_killed_is_replaced(site, pool):
    delay = 15 if sys.platform == "win32" else 3  # a worker has to start within it
    urls = [*site.pages(1), f"{site.url}/page/1?delay={delay}"]
    with Crawl(Titles, pool, start_urls=urls, OFFPARSE_WORKERS=1) as running:
        (first,) = wait_until(lambda: running.so_far().items)
        psutil.Process(first["at"][0]).kill()
        ours = running.result()
    assert pages(ours) == [0, 1]
    assert len({item["at"][0] for item in ours.items} - {ours.pid}) == 2
    assert not ours.errors


@pytest.mark.parametrize("fault", ["loop", "regex"])
def test_an_endless_job_is_one_timeout(site, pool, forks, fault):
    urls = site.pages(PAGES)
    ours = crawl(Faulty, pool, FORKS=forks, start_urls=urls, fault=fault, OFFPARSE_TIMEOUT=2)
    assert pages(ours) == OTHERS
    (error,) = ours.errors
    assert error["types"][:2] == ["WorkerTimeout", "OffparseError"]
    assert urls[BAD_PAGE] in error["text"]
    assert ours.stats["offparse/workers/timed_out"] == 1


def test_under_auto_a_slow_page_is_waited_for_unless_a_timeout_is_set(site):
    ours = crawl(Overdue, "auto", start_urls=site.pages(4))
    assert pages(ours) == list(range(4))
    assert ours.places() == {"process"}
    assert not ours.errors and ours.stats["offparse/workers/started"] <= 2


def test_a_page_that_takes_forever_to_parse_is_one_timeout(site, pool):
    bad = site.serve(b"<p " + b" ".join(b"a%d=1" % n for n in range(300_000)) + b">")
    ours = crawl(Titles, pool, start_urls=[bad, *site.pages(3)], OFFPARSE_TIMEOUT=2)
    assert pages(ours) == [0, 1, 2]
    assert [(error["types"][0], error["url"]) for error in ours.errors] == [("WorkerTimeout", bad)]


def test_time_spent_queued_does_not_count(site, pool):
    options = {"pause": 0.4, "OFFPARSE_TIMEOUT": 2, "OFFPARSE_WORKERS": 1}
    ours = crawl(Faulty, pool, start_urls=site.pages(8), **options)
    assert pages(ours) == list(range(8))
    assert ours.places() == {"process"}


def test_workers_that_cannot_start_give_way_to_threads(site, pool, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if '-c' in sys.orig_argv:\n"
        f"    print(file=open({str(tmp_path / 'starts')!r}, 'a'), flush=True)\n"
        "    os._exit(5)\n"
    )
    options = {"env": {"PYTHONPATH": str(tmp_path)}, "CONCURRENT_REQUESTS": 2, "FORKS": False}
    ours = crawl(Titles, pool, start_urls=site.pages(PAGES), **options)
    assert pages(ours) == list(range(PAGES))
    # A page that is between the middleware and its callback when the pool gives up gets no tree.
    assert ours.stats["offparse/trees/built"] >= PAGES - 4
    (warning,) = ours.said(level="WARNING")
    assert "can't start (exit status 5), so the crawl goes on with threads" in warning
    assert len((tmp_path / "starts").read_text()) <= 6


def test_a_leaking_worker_is_replaced_between_jobs(site, pool, forks):
    options = {"OFFPARSE_WORKER_MAX_MEMORY_MB": 200, "OFFPARSE_WORKERS": 1}
    ours = crawl(Leaky, pool, FORKS=forks, start_urls=site.pages(PAGES), **options)
    assert pages(ours) == list(range(PAGES))
    assert not ours.errors and not ours.stats["offparse/workers/crashed"]
    assert ours.stats["offparse/workers/recycled"] >= 1
    assert 200 << 20 < ours.stats["offparse/workers/memory_max"] < 240 << 20


@posix_only
def test_output_below_python_appears_and_spares_the_channel(site, pool, forks, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nif '-c' in sys.orig_argv: print(end='x')"
    )
    options = {"fault": "raw output", "env": {"PYTHONPATH": str(tmp_path)}}
    ours = like_stock(Unruly, pool, FORKS=forks, start_urls=site.pages(PAGES), **options)
    assert ours.stdout == "from a C library\nfrom a child\n"
    assert ours.places() == {"process"}


def test_sys_exit_is_one_error_and_the_worker_goes_on(site, pool):
    options = {"fault": "exit", "OFFPARSE_WORKERS": 1}
    ours = crawl(Faulty, pool, start_urls=site.pages(PAGES), **options)
    assert pages(ours) == list(range(PAGES))
    assert ours.stdout == "leaving\n"
    assert [error["cause"] for error in ours.errors] == ["SystemExit(7)"]
    assert ours.stats["offparse/workers/started"] == 1


@pytest.mark.parametrize(
    ("number", "moment"), [(signal.SIGINT, "running"), (signal.SIGTERM, "running"), (2, "starting")]
)
@posix_only
def test_a_graceful_stop_loses_nothing_and_resumes(site, pool, forks, tmp_path, number, moment):
    options = {"start_urls": site.pages(1, of=150), "JOBDIR": str(tmp_path)}
    with Crawl(Follower, pool, FORKS=forks, **options) as running:
        if moment == "starting":
            wait_until(lambda: running.process.children() and running.so_far().requests)
        else:
            wait_until(lambda: len(running.so_far().items) > 10)
        os.killpg(running.process.pid, number)
        first = running.result()
    assert first.stats["finish_reason"] == "shutdown"
    assert len(first.items) == first.stats["response_received_count"] < 150
    assert not first.errors and not first.stats["offparse/workers/crashed"]
    second = crawl(Follower, pool, FORKS=forks, **options)
    assert sorted(pages(first) + pages(second)) == list(range(150))
    assert first.places() | second.places() == {"process"}


@pytest.mark.parametrize("ending", ["killed", pytest.param("second Ctrl-C", marks=posix_only)])
def test_no_worker_outlives_the_crawl(site, pool, forks, ending):
    with Crawl(Unruly, pool, FORKS=forks, start_urls=site.pages(PAGES), fault="regex") as running:
        wait_until(lambda: "stuck" in (now := running.so_far()).stdout + now.stderr)
        workers = running.process.children()
        assert len(workers) == 2
        if ending == "killed":
            running.process.kill()
        else:
            os.killpg(running.process.pid, signal.SIGINT)
            wait_until(lambda: "Closing spider" in running.so_far().stderr)
            os.killpg(running.process.pid, signal.SIGINT)
            if IS_NEWER:  # which first tries to stop faster
                wait_until(lambda: "twice" in running.so_far().stderr)
                os.killpg(running.process.pid, signal.SIGINT)
        running.result(status=None)
        wait_until(lambda: all(map(is_gone, workers)), seconds=2)


@pytest.mark.skipif(sys.platform == "win32", reason="Wine doesn't list a process's sockets")
def test_workers_listen_on_no_port(site, pool):
    urls = [*site.pages(1), f"{site.url}/page/1?delay=30"]
    with Crawl(Titles, pool, start_urls=urls) as running:
        wait_until(lambda: running.so_far().items)
        family = [running.process, *running.process.children()]
        sockets = [socket for process in family for socket in process.net_connections("all")]
    assert len(family) == 3
    assert not [socket for socket in sockets if socket.status == psutil.CONN_LISTEN]
