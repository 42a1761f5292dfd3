"""What Scrapy 2.20 has added gives stock's output too."""

import pytest
import scrapy

from tests.crawling import like_stock
from tests.spiders import newer

pytestmark = pytest.mark.skipif(scrapy.version_info < (2, 20), reason="needs Scrapy 2.20")
ODD_BODIES = [b"\xef\xbb\xbf<p>BOM</p>", b"\xc2\xa0<p>a\xff\x00\xe2\x82</p>\xc2\xa0", b"<p>a</p>"]


@pytest.mark.parametrize("hooks", [{}, {"tests.spiders.newer.SeesParents": 1}], ids=len)
def test_requests_from_workers_have_ids_of_their_own_and_a_parent(site, hooks):
    ours = like_stock(newer.Children, "auto", start_urls=site.pages(6), SPIDER_MIDDLEWARES=hooks)
    assert ours.places() == {"process"}
    assert sum(bool(request["parent_id"]) for request in ours.requests) == 12


def test_a_request_keeps_the_id_that_its_callback_saw(site):
    ours = like_stock(newer.Parents, "auto", start_urls=site.pages(4), WITNESS_REQUESTS=False)
    assert ours.places() == {"process"}
    assert sum(each.get("has_parent", 0) and each["as_seen"] for each in ours.items) == 8


def test_a_callback_that_awaits_a_request_stays(site):
    ours = like_stock(newer.Awaits, "auto", start_urls=site.pages(3))
    assert [each["other"] for each in ours.items] == [200] * 3


@pytest.mark.parametrize(
    ("spider", "pool", "place"),
    [(newer.StatsByKey, "process", "reactor"), (newer.MarkedStatsByKey, "thread", "thread")],
)
def test_the_stats_are_a_mapping(site, spider, pool, place):
    ours = like_stock(spider, pool, start_urls=site.pages(2), CONCURRENT_REQUESTS=1)
    assert [each["has"] for each in ours.items] == [[True, False, 1, True]] * 2
    assert ours.places() == {place}


@pytest.mark.parametrize("pool", ["thread", "process"])
def test_a_body_that_goes_to_a_file(site, tmp_path, pool):
    ours = like_stock(newer.ToAFile, pool, start_urls=site.pages(1), path=str(tmp_path / "body"))
    assert [each["kind"] for each in ours.items] == ["BodyFileResponse"]


@pytest.mark.parametrize("pool", ["thread", "auto"])
def test_a_base_url_that_is_assigned(site, pool):
    ours = like_stock(newer.Rebased, pool, start_urls=site.pages(2))
    assert ours.places() == {"reactor"}


@pytest.mark.parametrize("pool", ["thread", "auto"])
@pytest.mark.parametrize("decoded_by", ["nobody", "the callback", "a middleware"])
def test_a_tree_is_from_the_text_only_if_that_was_read_first(site, pool, decoded_by):
    urls = [site.serve(body, "text/html; charset=utf-8") for body in ODD_BODIES]
    ours = like_stock(
        newer.Texts,
        pool,
        start_urls=urls,
        reads_text=decoded_by == "the callback",
        DOWNLOADER_MIDDLEWARES={
            "tests.spiders.newer.Decodes": 1 if decoded_by == "a middleware" else None
        },
        ADDONS={"scrapy_offparse.Addon": 500},
    )
    assert ours.stats[f"offparse/{'trees/built' if pool == 'thread' else 'callbacks/process'}"] == 3


@pytest.mark.parametrize("pool", ["thread", "auto"])
@pytest.mark.parametrize("spider", [newer.NamedRules, newer.FailingRules])
def test_rules(site, spider, pool):
    options = {"start_urls": site.pages(1, of=12), "CONCURRENT_REQUESTS": 1}
    assert len(like_stock(spider, pool, **options).items) > 2
