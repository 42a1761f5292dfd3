"""Each private Scrapy name that _scrapy.py relies on still means what it did."""

import scrapy
from scrapy.http import HtmlResponse
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider, XMLFeedSpider
from scrapy.utils.request import RequestFingerprinter

from scrapy_offparse._compat import http as _scrapy

URL = "http://127.0.0.1/"


class Ruled(CrawlSpider):
    name = "ruled"
    rules = [Rule(callback="parse", process_request=lambda request, _: request.replace(priority=3))]


def response(body=b"<a href=a>A</a>"):
    return HtmlResponse(URL, body=body, encoding="utf-8", request=scrapy.Request(URL))


def test_the_default_callback_leads_to_parse():
    spider = scrapy.Spider("plain", parse=lambda response: "parsed")
    assert _scrapy.default_callback(spider)(None) == "parsed"
    assert _scrapy.owner_of_default_callback(spider) is scrapy.Spider
    assert _scrapy.owner_of_default_callback(Ruled()) is CrawlSpider
    assert _scrapy.owner_of_default_callback(XMLFeedSpider("feed")) is XMLFeedSpider


def test_rules_make_requests_for_the_rule_callback():
    spider = Ruled.from_crawler(scrapy.crawler.Crawler(Ruled))
    assert _scrapy.follows_links(spider) and _scrapy.crawls_as_stock(spider)
    assert [rule.callback for rule in _scrapy.rules(spider)] == [spider.parse]
    (own,) = _scrapy.requests_to_follow(spider, response())
    (given,) = _scrapy.requests_to_follow(spider, response(b""), [[Link(URL + "a", "A")]])
    assert own.callback == _scrapy.rule_callback(spider)
    assert own.meta["rule"] == 0
    assert given.to_dict(spider=spider) == own.to_dict(spider=spider)


def test_sitemaps_have_a_callback_of_their_own():
    spider = SitemapSpider("sitemap")
    (request,) = spider._parse_sitemap(HtmlResponse(URL + "robots.txt", body=b"Sitemap: /map"))
    assert _scrapy.is_sitemap_callback(request.callback)
    assert not _scrapy.is_sitemap_callback(spider.parse)


def test_process_value_is_found():
    assert _scrapy.process_value(LinkExtractor()) is None
    assert _scrapy.process_value(LinkExtractor(process_value=str.lower)) is str.lower


def test_the_selector_and_the_text_are_cached_where_we_look():
    page, selector = response(), scrapy.Selector(text="<b>other</b>")
    assert _scrapy.cached_selector(page) is None and not _scrapy.is_decoded(page)
    assert page.selector is _scrapy.cached_selector(page) and _scrapy.is_decoded(page)
    _scrapy.cache_selector(page, selector)
    assert page.css("b::text").get() == "other"


def test_a_response_is_rebuilt_whole_and_without_its_caches():
    page = response(b'{"a": 1}')
    fields = _scrapy.response_fields(page)
    assert page.selector.root is not None and page.json() == {"a": 1}
    assert _scrapy.changed_field(page, fields) is None
    copy = _scrapy.rebuild_response(HtmlResponse, fields, page.body)
    assert all(getattr(copy, name) == getattr(page, name) for name in page.attributes)
    assert copy.json() == {"a": 1} and copy.selector is not page.selector
    page.status = 404
    assert _scrapy.changed_field(page, fields) == "status"


def test_a_made_request_equals_a_constructed_one_and_shares_nothing():
    make = _scrapy.request_maker(scrapy.Request("data:,", priority=2))
    first, second = make(URL, {"a": 1}), make(URL, {})
    assert first.to_dict() == scrapy.Request(URL, priority=2, meta={"a": 1}).to_dict()
    assert _scrapy.is_bare_request(first)
    first.headers["A"], first.cookies["b"], first.cb_kwargs["c"] = "123"
    first.flags.append("d")
    assert second.to_dict() == scrapy.Request(URL, priority=2).to_dict()
    assert not _scrapy.is_bare_request(first)


def test_the_default_fingerprinter_takes_a_cached_answer_and_ignores_fragments():
    fingerprint, request = RequestFingerprinter().fingerprint, scrapy.Request(URL)
    _scrapy.cache_fingerprint(request, b"ours")
    assert fingerprint(request) == b"ours"
    dressed = scrapy.Request(URL + "#part", headers={"A": "b"}, meta={"c": 1}, cookies={"d": "e"})
    assert fingerprint(dressed) == fingerprint(scrapy.Request(URL))
