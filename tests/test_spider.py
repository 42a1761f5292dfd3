"""OffloadSpider: the spider classes that it mixes with, and what runs where."""

import asyncio
import datetime
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from scrapy import Request
from scrapy.http import HtmlResponse

from scrapy_offparse import in_worker, on_reactor
from tests.crawling import MIDDLEWARE, POOLS, REACTORS, SHIPPED, beside_stock, crawl, like_stock
from tests.loopback import Site, page
from tests.spiders import kinds
from tests.spiders.common import MarkedTitles, Titles


@pytest.fixture(scope="module", params=[(p, r) for p in POOLS for r in REACTORS], ids=str)
def steering(request, site):
    pool, reactor = request.param
    return pool, like_stock(kinds.Steering, pool, start_urls=site.pages(6), **REACTORS[reactor])


def items_of(result, case):
    return [item for item in result.items if item["case"] == f"case_{case}"]


@pytest.mark.parametrize("case", ["in_worker", "offload", "offload_method", "offload_lambda"])
def test_marked_work_runs_in_the_pool(steering, case):
    pool, ours = steering
    assert ours.places(items_of(ours, case)) == {pool}


def test_a_plain_callback_moves_only_to_a_process(steering):
    pool, ours = steering
    assert ours.places(items_of(ours, "plain")) == {"process" if pool == "process" else "reactor"}


@pytest.mark.parametrize("case", ["on_reactor", "async", "errback", "opted_out"])
def test_the_rest_stays_on_the_reactor_with_a_tree_from_a_thread(steering, case):
    _, ours = steering
    expected = [ours.pid, "MainThread", case != "opted_out"]
    assert [item["at"] for item in items_of(ours, case)] == [expected] * 6


def test_an_edited_tree_goes_to_a_thread_only_where_the_code_is_said_to_be_thread_safe(steering):
    pool, ours = steering
    place = "thread" if pool == "thread" else "reactor"
    assert ours.places(items_of(ours, "offload_edited_tree")) == {place}


def test_closed_can_still_offload(steering):
    pool, ours = steering
    assert ours.place(ours.stats["closed_at"]) == pool


def test_nothing_is_deprecated_and_nothing_keeps_running(steering):
    _, ours = steering
    assert not [line for line in ours.stderr.splitlines() if "Warning" in line and "offp" in line]
    assert not [name for name in ours.threads if "offparse" in name]
    assert ours.left_frozen is False


@pytest.mark.parametrize(
    ("spider", "pool", "callbacks"),
    [
        (kinds.HooklessRules, "thread", {"reactor"}),
        (kinds.HooklessRules, "process", {"reactor"}),
        (kinds.MarkedHooklessRules, "thread", {"thread"}),
        (kinds.Rules, "thread", {"reactor"}),
        (kinds.Rules, "process", {"process"}),
        (kinds.MarkedRules, "thread", {"thread"}),
        (kinds.EngineRules, "process", {"reactor"}),
    ],
)
def test_crawl_spider_rules(site, spider, pool, callbacks):
    ours = like_stock(spider, pool, start_urls=site.pages(1, of=60))
    assert ours.places(item for item in ours.items if item["page"] > 2) == callbacks


def test_steering_at_the_default_settings(site):
    ours = like_stock(kinds.Steering, "auto", start_urls=site.pages(6, kb=20), **SHIPPED)
    assert ours.places(items_of(ours, "in_worker")) == {"process"}
    assert ours.places(items_of(ours, "on_reactor")) == {"reactor"}


def test_a_crawl_spider_that_follows_links_its_own_way_still_does(site):
    ours = like_stock(kinds.OwnFollowing, "thread", start_urls=site.pages(1, of=60))
    assert len(ours.said("overrides how CrawlSpider follows links")) == 1


@pytest.mark.parametrize("pool", POOLS)
def test_sitemap_and_feed_spiders(site, pool):
    locations = "".join(f"<url><loc>{url}</loc></url>" for url in site.pages(3))
    starts = {
        kinds.Sitemap: site.serve(f"<urlset>{locations}</urlset>".encode(), "application/xml"),
        kinds.Feed: site.serve(b"<f><entry>a</entry><entry>b</entry></f>", "application/xml"),
        kinds.Table: site.serve(b"a,b\n1,2\n3,4\n", "text/csv"),
    }
    for spider, url in starts.items():
        assert like_stock(spider, pool, start_urls=[url]).places() == {pool}


def test_marked_work_that_needs_the_reactor_is_an_error_that_names_the_cause(site):
    ours = crawl(kinds.Overreaching, "process", start_urls=site.pages(1))
    errors = {error["url"].rpartition("case_")[2]: error for error in ours.errors}
    causes = {
        "write": "Overreaching.case_write changes self.seen",
        "database": "uses self.db",
        "engine": "uses crawler.engine",
        "selector": "SelectorList",
        "offload": "changes its arguments",
    }
    assert errors.keys() == causes.keys()
    for case, cause in causes.items():
        assert errors[case]["types"][:2] == ["TransferError", "OffparseError"]
        assert cause in errors[case]["text"]


@pytest.mark.parametrize("workers", [{}, {"FORKS": False}])
def test_a_tree_that_a_middleware_edited_stays_with_its_callback(site, workers):
    """The first page is an edited one, so a new worker has imported much and run nothing."""
    censor = {"tests.spiders.kinds.Censor": 500}
    stock, ours = beside_stock(
        kinds.Ads,
        "process",
        start_urls=site.pages(7)[1:],
        DOWNLOADER_MIDDLEWARES={**MIDDLEWARE, **censor},
        stock_only={"DOWNLOADER_MIDDLEWARES": censor},
        CONCURRENT_REQUESTS=1,  # or the edited pages might come first, and stop all others
        OFFPARSE_WORKERS=1,
        **workers,
    )
    assert ours.output() == stock.output()
    assert ours.places(item for item in ours.items if item["ad"]) == {"process"}
    assert ours.places(item for item in ours.items if not item["ad"]) == {"reactor"}


def test_https_pages_go_to_workers_with_their_certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "127.0.0.1")])
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1)
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "pem").write_bytes(secret + certificate.public_bytes(pem))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pem")
    with Site(tls) as site:
        stock, ours = beside_stock(kinds.Certificates, "process", start_urls=site.pages(3))
    assert len(ours.items) == 6
    assert ours.output()["items"] == stock.output()["items"]
    assert ours.places() == {"process"}


@pytest.mark.parametrize("reactor", REACTORS)
def test_several_crawlers_share_a_process(site, reactor):
    spiders = [Titles, MarkedTitles, Titles]
    ours = crawl(
        spiders, "process", start_urls=site.pages(5), OFFPARSE_WORKERS=1, **REACTORS[reactor]
    )
    assert [stats["offparse/callbacks/process"] for stats in ours.all_stats] == [5, 5, 5]
    assert len({item["at"][0] for item in ours.items} - {ours.pid}) == 3


def test_a_callback_called_directly_is_a_plain_call():
    url = "http://127.0.0.1/?&case"
    response = HtmlResponse(url, body=page(3), request=Request(url))
    assert [item["page"] for item in MarkedTitles().parse(response)] == [3]

    async def collect():
        return [item["text"] async for item in kinds.Steering().case_offload(response)]

    assert asyncio.run(collect()) == ["<Page 3>"]


def test_contradictory_markers_are_rejected():
    async def waits(self, response):
        pass

    with pytest.raises(TypeError, match="an async def needs the reactor"):
        in_worker(waits)
    with pytest.raises(TypeError, match="both @in_worker and @on_reactor"):
        in_worker(on_reactor(lambda self, response: None))
