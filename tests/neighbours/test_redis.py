"""Two crawlers, each with a pool, share one queue and duplicate filter."""

import json
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest
import redis

from tests.crawling import crawl, python, unordered, wait_until
from tests.neighbours.conftest import program
from tests.spiders.faults import Leaky


@contextmanager
def running(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def server(port, tmp_path):
    command = [program("redis-server"), "--port", port, "--bind", "127.0.0.1", "--save", ""]
    client = redis.Redis("127.0.0.1", port)

    def answers():
        with suppress(redis.ConnectionError):
            return client.ping()

    with running(command, cwd=tmp_path, stdout=subprocess.DEVNULL):
        wait_until(answers)
        yield client


def items(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("pool", "stop_one"), [("process", False), ("process", True), ("thread", True), ("auto", False)]
)
def test_every_item_comes_exactly_once(example, server, port, pool, stop_one):
    stock = ["-m", "scrapy", "crawl", "catalog", "-O", "stock.jl", "-s", "OFFPARSE_ENABLED=0"]
    assert python(*stock, cwd=example).returncode == 0

    with ExitStack() as stack:

        def start(name):
            command = [sys.executable, "-m", "scrapy", "crawl", "shared", "-O", f"{name}.jl"]
            command += ["-s", f"REDIS_URL=redis://127.0.0.1:{port}", "-s", f"OFFPARSE_POOL={pool}"]
            command += ["-s", "OFFPARSE_MIN_SIZE=0"]  # or the place would depend on the load
            # So that requests wait in Redis, and not in this crawler's downloader.
            command += ["-s", "DOWNLOAD_DELAY=0.05", "-s", "CONCURRENT_REQUESTS=2"]
            command += ["-L", "DEBUG", "--logfile", f"{name}.log"]
            (example / f"{name}.log").touch()
            return stack.enter_context(running(command, cwd=example))

        def log(name):
            return (example / f"{name}.log").read_text()

        def has_a_share(name):
            return log(name).count("Scraped from") >= 10

        first = start("first")
        wait_until(lambda: has_a_share("first") and server.zcard("shared:requests") >= 15)
        # An idle crawler looks at the queue only every five seconds, so it must find work at once.
        first.send_signal(signal.SIGSTOP)
        assert not any(b"offparse" in entry for entry in server.zrange("shared:requests", 0, -1))
        second = start("second")
        wait_until(lambda: has_a_share("second"))
        first.send_signal(signal.SIGCONT)
        if stop_one:
            first.send_signal(signal.SIGTERM)
        assert (first.wait(90), second.wait(90)) == (0, 0)

    shares = [items(example / f"{name}.jl") for name in ("first", "second")]
    assert all(shares)
    assert unordered(shares[0] + shares[1]) == unordered(items(example / "stock.jl"))
    assert ("'finish_reason': 'shutdown'" in log("first")) == stop_one
    stat = "callbacks/process" if pool != "thread" else "trees/built"
    for name, share in zip(("first", "second"), shares, strict=True):
        assert int(re.search(rf"'offparse/{stat}': (\d+)", log(name))[1]) >= len(share) - 16
        assert "offparse/requests/sifted" not in log(name)
    assert ("because the scheduler scrapy_redis" in log("first")) == (pool != "thread")


def test_workers_that_come_and_go_leave_a_connection_alone(site, server, port):
    ours = crawl(
        Leaky,
        "process",
        start_urls=site.pages(6),
        ITEM_PIPELINES={"tests.neighbours.spiders.Queued": 100},
        REDIS_PORT=port,
        OFFPARSE_WORKER_MAX_MEMORY_MB=1,
    )
    assert ours.places() == {"process"}
    assert ours.stats["offparse/workers/started"] >= 6
    assert sorted(map(int, server.lrange("pages", 0, -1))) == list(range(6))
