"""A worker's response and rule requests against the installed Scrapy's."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_offparse._compat import spiders
from scrapy_offparse._links import following, quick
from tests.unit.links.shortcuts import shortcuts
from tests.unit.links.test_extraction import (
    ENCODINGS,
    PAGE_URLS,
    functions_called,
    hrefs,
    page,
    seeded,
)

ARGUMENTS = [
    *[{}] * 4,
    *({"callback": print}, {"errback": len, "priority": 2}, {"dont_filter": True}),
    *({"meta": {"a": [1]}}, {"meta": {}}, {"meta": [("a", 1)]}, {"meta": {"verbatim_url": True}}),
    *({"encoding": "cp1252"}, {"encoding": "utf-8"}, {"encoding": None}, {"method": "post"}),
    *({"headers": {"A": "b"}}, {"cb_kwargs": {"a": 1}}, {"flags": ["a"]}, {"body": "é"}),
    *({"callback": "parse"}, {"priority": "high"}, {"unknown": 1}),
]


@pytest.fixture(autouse=True)
def _forget():
    yield
    quick.forget_page()


def outcome(function, *args, **kwargs):
    try:
        result = function(*args, **kwargs)
        requests = [result] if hasattr(result, "url") else list(result)
    except Exception as error:
        return type(error), str(error)
    return [(type(r), repr([getattr(r, name) for name in r.attributes])) for r in requests]


def observe(response, values, args, kwargs):
    try:
        selectors = [*response.css("a"), *response.css("a::attr(href)")]
    except ValueError as error:  # some versions of w3lib reject the page's own URL or base
        return str(error)
    targets = [*values, *map(Link, values), *selectors, None, response.css("a")]
    return [
        *(outcome(response.follow, target, *args, **kwargs) for target in targets),
        outcome(response.follow_all, values, *args, **kwargs),
        outcome(response.follow_all, css="a", **kwargs),
    ]


@settings(seeded, max_examples=400)
@given(
    values=st.lists(hrefs, min_size=3, max_size=6),
    url=st.sampled_from(PAGE_URLS),
    base=st.none() | hrefs,
    encoding=st.sampled_from(ENCODINGS),
    args=st.sampled_from([(), (), (print,), (print, "HEAD")]),
    kwargs=st.sampled_from(ARGUMENTS),
)
def test_any_href_is_followed_as_scrapy_would(values, url, base, encoding, args, kwargs):
    quick.forget_page()
    stock = observe(page(values, url, base, encoding), values, args, kwargs)
    with shortcuts():
        assert observe(page(values, url, base, encoding), values, args, kwargs) == stock


@settings(seeded, max_examples=300)
@given(st.lists(hrefs, min_size=3, max_size=6))
def test_any_link_gives_crawlspiders_request(values):
    spider = CrawlSpider("ruled", rules=[Rule(LinkExtractor()), Rule(LinkExtractor())])
    urls = (value if ":" in value else f"http://a.test/{value}" for value in values)
    links = [Link(url, f"text {index}") for index, url in enumerate(urls)]
    halves = {id(each.link_extractor): links[n::2] for n, each in enumerate(spider.rules)}
    arguments = spider, page([]), lambda extractor, _: halves[id(extractor)]
    stock = spiders.requests_to_follow(*arguments)
    copies = following.requests_to_follow(*arguments, drafts=False)
    drafts = following.requests_to_follow(*arguments, drafts=True)
    drafted = (each.request() if type(each) is following.Draft else each for each in drafts)
    for _ in links:
        assert outcome(next, stock) == outcome(next, copies) == outcome(next, drafted)


def test_a_plain_link_skips_the_slow_functions():
    assert "safe_url_string" in functions_called(page(["a"]).follow, "../b")
    with shortcuts():
        ours = page(["a"])
        ours.follow("first")
        assert "safe_url_string" not in functions_called(ours.follow, "../b")


def test_followed_requests_share_no_meta():
    meta = {"a": 1}
    with shortcuts():
        first, second = page([]).follow_all(["a", "b"], meta=meta)
    first.meta["b"] = 2
    assert second.meta == meta == {"a": 1}
