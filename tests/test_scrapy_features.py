"""Scrapy's own features give the same results with either pool."""

import json
import os
import signal

import pytest

from tests.crawling import (
    POOLS,
    Crawl,
    beside_stock,
    crawl,
    like_stock,
    unordered,
    wait_until,
    without_place,
)
from tests.spiders.faults import Follower
from tests.spiders.kinds import Downloads

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("pool", POOLS)
def test_autothrottle_retries_files_and_feeds(site, tmp_path, pool):
    def stores(name):
        feeds = {str(tmp_path / f"{name}.jl"): {"format": "jl"}}
        return {"FILES_STORE": str(tmp_path / name), "FEEDS": feeds}

    stock, ours = beside_stock(
        Downloads,
        pool,
        start_urls=[*site.pages(1, of=9), *site.pages(1, status=503)],
        AUTOTHROTTLE_ENABLED=True,
        AUTOTHROTTLE_START_DELAY=0.01,
        ITEM_PIPELINES={"scrapy.pipelines.files.FilesPipeline": 1},
        stock_only=stores("stock"),
        **stores("ours"),
    )
    assert ours.output() == stock.output()
    assert ours.places() == {pool}
    assert ours.stats["retry/count"] == 2
    assert ours.stats["offparse/trees/skipped/no_callback"] == 9
    files, feeds = [], []
    for name in ("stock", "ours"):
        files.append({path.name: path.read_bytes() for path in (tmp_path / name).glob("*/*")})
        lines = (tmp_path / f"{name}.jl").read_text().splitlines()
        feeds.append(unordered(without_place(map(json.loads, lines))))
    assert files[0] == files[1] and len(files[0]) == 9
    assert feeds[0] == feeds[1] and len(feeds[0]) == 9


@pytest.mark.parametrize("pool", POOLS)
def test_a_cache_that_stock_filled_is_read(site, tmp_path, pool):
    options = {"start_urls": site.pages(1, of=9), "HTTPCACHE_ENABLED": True}
    stock = crawl(Downloads, "stock", HTTPCACHE_DIR=str(tmp_path), **options)
    ours = crawl(Downloads, pool, HTTPCACHE_DIR=str(tmp_path), **options)
    assert ours.stats["httpcache/hit"] == 9
    assert ours.output() == stock.output()
    assert ours.places() == {pool}


@pytest.mark.parametrize("pool", POOLS)
def test_a_disk_queue_holds_what_it_does_under_stock(site, tmp_path, pool):
    ours = like_stock(
        Downloads,
        pool,
        start_urls=site.pages(1, of=9),
        JOBDIR=str(tmp_path / "ours"),
        stock_only={"JOBDIR": str(tmp_path / "stock")},
    )
    assert ours.stats["scheduler/enqueued/disk"] == 9
    assert ours.places() == {pool}


@pytest.mark.parametrize("order", [("stock", "process"), ("process", "stock"), ("thread", "stock")])
def test_a_jobdir_resumes_with_or_without_us(site, tmp_path, order):
    options = {"start_urls": site.pages(1, of=120), "JOBDIR": str(tmp_path)}
    with Crawl(Follower, order[0], **options) as running:
        wait_until(lambda: len(running.so_far().items) > 10)
        os.kill(running.process.pid, signal.SIGINT)
        first = running.result()
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"offparse" in p.read_bytes()]
    second = crawl(Follower, order[1], **options)
    assert second.items
    assert sorted(item["page"] for item in first.items + second.items) == list(range(120))
    for result, pool in zip((first, second), order, strict=True):
        assert result.places() == {"process" if pool == "process" else "reactor"}
        assert result.stats["offparse/trees/built"] == len(result.items) * (pool == "thread")
