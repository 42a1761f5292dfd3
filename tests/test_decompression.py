"""A gzipped body is unzipped faster, and whatever is wrong with it shows as under stock."""

import gzip
import random
import tracemalloc
from unittest import mock

import pytest
import scrapy
from scrapy.downloadermiddlewares import httpcompression

from scrapy_offparse._compat import decompression
from tests.crawling import beside_stock

PAGE = b"<title>Page</title>" + random.Random(0).randbytes(30_000).hex().encode()
ZIPPED = gzip.compress(PAGE)
LIMIT = 3 * len(PAGE)
BODIES = {
    "sound": ZIPPED,
    "empty page": gzip.compress(b""),
    "no body": b"",
    "not gzip": PAGE,
    "two members": ZIPPED * 2,
    "padded": ZIPPED + bytes(8),
    "garbage after it": ZIPPED + b"garbage",
    "cut short": ZIPPED[:-5000],
    "wrong checksum": ZIPPED[:-8] + bytes(4) + ZIPPED[-4:],
    "reserved flag": ZIPPED[:3] + b"\x80" + ZIPPED[4:],
    "corrupt": ZIPPED[:20] + bytes(200) + ZIPPED[220:],
    "at the limit": gzip.compress(b"a" * LIMIT),
    "over the limit": gzip.compress(b"a" * (LIMIT + 1)),
}


class Unzipped(scrapy.Spider):
    name = "unzipped"

    async def start(self):
        for url in self.start_urls:
            yield scrapy.Request(url, errback=self.failed)

    def parse(self, response):
        headers = sorted(map(bytes.decode, response.headers))
        yield {"url": response.url, "as": [type(response).__name__, response.body.hex(), headers]}

    def failed(self, failure):
        yield {"url": failure.request.url, "as": repr(failure.value)}

    def closed(self, reason):
        hooks = self.crawler.engine.downloader.middleware.methods["process_response"]
        self.crawler.stats.set_value("hooks", [type(h.__self__).__qualname__ for h in hooks if h])


@pytest.fixture(scope="module")
def urls(site):
    return {name: site.serve(body, Content_Encoding="gzip") for name, body in BODIES.items()}


@pytest.fixture(scope="module")
def crawls(urls):
    limits = {"DOWNLOAD_MAXSIZE": LIMIT, "DOWNLOAD_WARNSIZE": LIMIT - 1, "RETRY_ENABLED": False}
    return beside_stock(Unzipped, "auto", start_urls=list(urls.values()), **limits)


@pytest.mark.parametrize("name", BODIES)
def test_the_callback_or_errback_gets_what_it_does_under_stock(crawls, urls, name):
    stock, ours = ([i["as"] for i in each.items if i["url"] == urls[name]] for each in crawls)
    assert ours == stock != []


def test_the_stats_and_warnings_are_stocks_and_the_quick_way_was_on(crawls):
    stock, ours = crawls
    assert ours.output() == stock.output()
    for key in ("httpcompression/response_bytes", "httpcompression/response_count"):
        assert ours.stats[key] == stock.stats[key] > 0
    lines = [sorted(log for log in r.logs if log[0].endswith("httpcompression")) for r in crawls]
    assert lines[1] == lines[0] != []
    assert "QuickDecompression" in ours.stats["hooks"]


STOCK, QUICK = map(
    object.__new__, (httpcompression.HttpCompressionMiddleware, decompression.QuickDecompression)
)


def traced(middleware, body, limit):
    """The length or the error, and the most memory that was in use."""
    tracemalloc.start()
    try:
        outcome = len(middleware._decode(body, b"gzip", limit))
    except ValueError as error:
        outcome = str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return outcome, peak


@pytest.mark.parametrize("limit", [0, 10 << 20, 30 << 20])
@pytest.mark.parametrize("cut", [None, -9], ids=["whole", "cut short"])
def test_a_body_that_inflates_takes_no_more_memory_than_under_stock(limit, cut):
    body = gzip.compress(bytes(20 << 20), 1)[:cut]
    (stock, most), (ours, peak) = (traced(each, body, limit) for each in (STOCK, QUICK))
    assert ours == stock
    # A buffer grows by an eighth at a time, at sizes that depend on the first write.
    assert peak < 1.13 * most


@pytest.mark.parametrize("size", [1, (1 << 16) - 1, 1 << 16, (1 << 16) + 1, 1 << 17, 300_000])
@pytest.mark.parametrize("make", [bytes, random.Random(0).randbytes], ids=["dense", "random"])
def test_a_sound_body_of_any_size_goes_the_quick_way(size, make):
    page = make(size)
    assert decompression._gunzip(gzip.compress(page), size) == page


@pytest.mark.parametrize(
    ("owner", "name"),
    [(httpcompression, "gunzip"), (type(STOCK), "_decode")],
    ids=["name", "class"],
)
def test_a_patch_to_scrapys_decompression_holds(owner, name):
    assert QUICK._decode(ZIPPED, b"gzip", 0) == PAGE
    with mock.patch.object(owner, name, lambda *args, **kwargs: b"patched"):
        assert QUICK._decode(ZIPPED, b"gzip", 0) == b"patched"
    assert decompression._DECODING.is_stock()
