"""Libraries that run inside a crawl."""

import pytest

from tests.crawling import POOLS, beside_stock, like_stock
from tests.neighbours.conftest import program
from tests.neighbours.spiders import (
    Articles,
    Browser,
    MarkedArticles,
    MarkedPoet,
    OffloadedPoet,
    Poet,
)
from tests.spiders.common import MarkedTitles


@pytest.mark.parametrize("pool", POOLS)
def test_uvloop(site, pool):
    ours = like_stock(
        MarkedTitles, pool, start_urls=site.pages(9), ASYNCIO_EVENT_LOOP="uvloop.Loop"
    )
    assert any("uvloop" in log[2] for log in ours.logs)
    assert ours.places() == {pool}


@pytest.mark.parametrize(("spider", "pool"), [(MarkedArticles, "thread"), (Articles, "process")])
def test_extruct_and_trafilatura(site, spider, pool):
    data = '<script type="application/ld+json">{"@type": "Article"}</script>'
    text = "<p>A sentence that is long enough to count as the text of an article.</p>" * 9
    bodies = (f"<html><title>Page {n}</title>{data}<article>{text}</article>" for n in range(6))
    stock, ours = beside_stock(spider, pool, start_urls=[site.serve(b.encode()) for b in bodies])
    assert ours.output()["items"] == stock.output()["items"]
    assert all(item["text"] and item["data"]["json-ld"] for item in ours.items)
    assert ours.places() == {pool}


@pytest.mark.parametrize(
    ("spider", "pool", "place"),
    [
        (MarkedPoet, "thread", "thread"),
        (MarkedPoet, "process", "process"),
        (Poet, "thread", "reactor"),
    ],
)
def test_scrapy_poet_page_objects(site, spider, pool, place):
    ours = like_stock(spider, pool, start_urls=site.pages(6), ADDONS={"scrapy_poet.Addon": 300})
    assert len(ours.items) == 6
    assert ours.places() == {place}


def test_a_copy_of_a_page_object_runs_in_a_worker(site):
    addons = {"scrapy_poet.Addon": 300}
    ours = like_stock(OffloadedPoet, "process", start_urls=site.pages(6), ADDONS=addons)
    assert ours.places() == {"process"}


@pytest.mark.parametrize("pool", POOLS)
def test_scrapy_playwright(site, pool):
    script = "<script>document.body.append(document.createElement('p'), '');"
    script += "document.querySelector('p').textContent = 'rendered'</script>"
    urls = [site.serve(f"<title>Page {n}</title><body>{script}".encode()) for n in range(2)]
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    quiet += ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    stock, ours = beside_stock(
        Browser,
        pool,
        start_urls=urls,
        DOWNLOAD_HANDLERS={"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
        PLAYWRIGHT_LAUNCH_OPTIONS={"executable_path": program("chromium"), "args": quiet},
    )
    assert ours.output()["items"] == stock.output()["items"]
    rendered = [item for item in ours.items if item["case"] == "rendered"]
    assert [item["text"] for item in rendered] == ["rendered"] * 2
    assert ours.places(rendered) == {pool}
    with_page = [item["at"] for item in ours.items if item["case"] != "rendered"]
    assert with_page == [[ours.pid, "MainThread", True]] * 4
    lines = ours.said("meta['playwright_page']")
    names = ["Browser.awaits_page", "Browser.holds_page"] if pool == "process" else []
    assert sorted(line.split()[0] for line in lines) == names
    assert not ours.said("Mark it @in_worker")
