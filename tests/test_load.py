"""Slow callbacks, and responses that arrive faster than the pool works."""

from functools import partial
from types import SimpleNamespace

import pytest
from scrapy.core.downloader import Downloader

from tests.crawling import IS_NEWER, POOLS, crawl
from tests.spiders.faults import Burner, Resolver, Slow

pytestmark = pytest.mark.slow
needs_unlimited_concurrency = pytest.mark.skipif(
    not IS_NEWER and Downloader.needs_backout(SimpleNamespace(total_concurrency=0, active=())),
    reason="this Scrapy downloads nothing with CONCURRENT_REQUESTS=0",
)


def test_a_slow_callback_causes_no_false_timeout(site):
    run = partial(
        crawl,
        Burner,
        # Around 0.3 s. Equal delays would bring responses in waves, with none under way between.
        # A page that fits in one read would arrive in the same turn as its timeout, and ahead.
        start_urls=[f"{site.url}/page/{n}?kb=150&delay={0.2 + n % 11 / 50}" for n in range(200)],
        DOWNLOAD_TIMEOUT=1,
        RETRY_ENABLED=False,
        CONCURRENT_REQUESTS=32,
        CONCURRENT_REQUESTS_PER_DOMAIN=32,
    )
    # In turn, or stock's crawl would take a core from ours while its timeouts run.
    stock, ours = run("stock"), run("process", OFFPARSE_MIN_SIZE=None)
    assert len(stock.items) < 200
    assert len(ours.items) == 200
    assert ours.stats["offparse/callbacks/process"] > 150
    assert (
        ours.stats["offparse/callbacks/reactor"] == ours.stats["offparse/callbacks/reactor/checked"]
    )


@needs_unlimited_concurrency
@pytest.mark.parametrize("pool", POOLS)
def test_a_backlog_stays_within_the_budget_from_the_network_and_from_a_cache(site, tmp_path, pool):
    url = site.serve(b"<title>Page 0</title><p>" + b"x" * 6_000_000, "text/html; charset=utf-8")
    options = {"start_urls": [f"{url}?{number}" for number in range(24)], "pause": 0.25}
    options.update(HTTPCACHE_ENABLED=True, HTTPCACHE_DIR=str(tmp_path))
    for hits in (0, 24):
        ours = crawl(Slow, pool, OFFPARSE_MAX_PENDING_BYTES=20_000_000, **options)
        assert ours.stats["httpcache/hit"] >= hits
        assert len(ours.items) == 24
        assert ours.places() == {pool}
        assert 12_000_000 < ours.stats["offparse/pending_bytes_max"] <= 20_000_000
        # The budget's three and one more, two rounds of two downloads, and the start page.
        assert ours.stats["most_waiting"] <= 9
        spans = [item["span"] for item in ours.items]
        overlapping = [
            a for a in spans if any(b is not a and b[0] < a[1] and a[0] < b[1] for b in spans)
        ]
        assert len(overlapping) >= 16


@needs_unlimited_concurrency
@pytest.mark.parametrize("pool", POOLS)
def test_a_body_above_the_budget_goes_alone_and_waiting_is_not_latency(site, pool):
    ours = crawl(Slow, pool, start_urls=site.pages(3, kb=9), pause=1, OFFPARSE_MAX_PENDING_BYTES=99)
    spans = sorted(item["span"] for item in ours.items)
    assert len(spans) == 3
    assert spans[0][1] <= spans[1][0] and spans[1][1] <= spans[2][0]
    assert ours.stats["most_latency"] < spans[0][1] - spans[0][0]


def test_a_full_pool_does_not_hold_up_dns(site):
    ours = crawl(Resolver, "thread", start_urls=site.pages(2))
    assert [item["resolved"] for item in ours.items] == [True, True]
    assert ours.places() == {"thread"}
