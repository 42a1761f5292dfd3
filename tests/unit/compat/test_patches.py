"""A shortcut stands aside while the code that it bypasses is patched."""

import functools
import pkgutil
import typing
from collections import deque
from unittest import mock

import parsel
import pytest
from lxml import etree, html
from scrapy import Request, Selector
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule
from scrapy.utils.request import fingerprint

from scrapy_offparse._compat import http, links, requests, scheduling
from scrapy_offparse._compat.patches import Route
from scrapy_offparse._links import following, quick
from scrapy_offparse._trees import parsing
from tests.unit.links.shortcuts import shortcuts

SCHEDULING = scheduling.route([])
TO_THE_BASE_URL = (
    "frostwork.navigation scrapy.http.TextResponse._read_html_metadata"
    if http.HAS_BASE_URL
    else "scrapy.selector.unified.get_base_url w3lib.html.get_base_url"
)
TARGETS = {
    http.PARSING: """
        parsel.selector.create_root_node parsel.selector._get_root_from_text
        parsel.Selector.__init__ scrapy.Selector.__init__
        scrapy.http.response.text.html_to_unicode lxml.etree.fromstring
        lxml.html.HTMLParser.__init__
    """
    + TO_THE_BASE_URL,
    links.EXTRACTING: """
        scrapy.linkextractors.lxmlhtml.safe_url_string scrapy.linkextractors.lxmlhtml._matches
        scrapy.link.Link.__init__ w3lib.url.canonicalize_url urllib.parse._coerce_args
    """,
    requests.FOLLOWING: """
        scrapy.http.request.safe_url_string scrapy.Request.__init__ scrapy.http.Response.follow
        scrapy.http.TextResponse.urljoin scrapy.http.response.text._url_from_selector
    """,
    requests.FINGERPRINTING: "scrapy.utils.request.canonicalize_url",
    SCHEDULING: """
        scrapy.dupefilters.RFPDupeFilter.request_seen
        scrapy.core.scheduler.Scheduler.enqueue_request
        scrapy.downloadermiddlewares.offsite.OffsiteMiddleware.should_follow
    """,
}
SPELLINGS = {
    "function": lambda real: lambda *args, **kwargs: real(*args, **kwargs),
    "wraps": lambda real: functools.wraps(real)(lambda *args, **kwargs: real(*args, **kwargs)),
    "mock": lambda real: mock.Mock(wraps=real),
    "autospec": lambda real: mock.create_autospec(real, side_effect=real),
    "partial": functools.partial,
}


def anew(route):
    return Route(*route._entries, through=route._through)


def page():
    return HtmlResponse(
        "http://a.test/", body=b"<a href=b>old</a><a href=c>c</a><!--x-->", encoding="utf-8"
    )


@pytest.fixture(autouse=True)
def own_routes(monkeypatch):
    """A route remembers that it was patched."""
    monkeypatch.setattr(requests, "FINGERPRINTING", anew(requests.FINGERPRINTING))
    yield
    quick.forget_page()


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("route", "target"),
    [pytest.param(r, name, id=name) for r, names in TARGETS.items() for name in names.split()],
)
def test_a_patch_is_noticed_whenever_it_is_made(route, target, spelling):
    running = anew(route)
    assert running.is_stock()
    with mock.patch(target, SPELLINGS[spelling](pkgutil.resolve_name(target))):
        assert not running.is_stock() and not anew(route).is_stock()
    assert running.is_stock() and not running.was_always_stock()


def test_another_library_function_in_its_place_is_a_patch():
    with mock.patch("scrapy.http.request.safe_url_string", str):
        assert not anew(requests.FOLLOWING).is_stock()


def test_a_patch_to_code_that_is_not_bypassed_costs_nothing():
    with mock.patch("parsel.Selector.re_first"), mock.patch("parsel.Selector.new", create=True):
        assert http.PARSING.is_stock()


def mending():
    real = parsel.selector.create_root_node

    def create(text, *args, **kwargs):
        return real(text.replace("old", "new"), *args, **kwargs)

    return mock.patch("parsel.selector.create_root_node", create)


class Uncommented(html.HTMLParser):
    def __init__(self, **options):
        super().__init__(remove_comments=True, **options)


PARSER_PATCHES = {
    "function": mending,
    "table": lambda: mock.patch.dict(parsel.selector._ctgroup["html"], _parser=Uncommented),
    "lxml's own": lambda: mock.patch.dict(
        parsel.selector._ctgroup["html"], _parser=etree.XMLParser
    ),
    "property": lambda: mock.patch.object(HtmlResponse, "text", property(lambda self: "<p>new")),
    "class": lambda: mock.patch("scrapy.selector.Selector", lambda _: Selector(text="<p>new")),
}


@pytest.mark.parametrize("name", PARSER_PATCHES)
def test_a_patch_holds_for_a_tree_that_was_built_before_it(name):
    early, unpatched = page(), page().selector.get()
    assert (
        parsing.build(early, parsing.source_of(early), None, parsing.TreeUsage(deque())) is not None
    )
    pages = early, page(), page()
    for each in pages:
        _ = each.text  # or newer Scrapy would parse the bytes, past two of these patches
    with PARSER_PATCHES[name]():
        built, stock = (each.selector.get() for each in pages[:2])
        with shortcuts():
            assert built == pages[2].selector.get() == stock != unpatched


@shortcuts()
def test_a_patch_between_two_links_of_a_page_holds():
    response = page()
    assert response.follow("b").url == "http://a.test/b"
    with mock.patch("scrapy.http.request.safe_url_string", lambda url, *args: url + "/"):
        assert response.follow("b").url == "http://a.test/b/"
    with mock.patch("scrapy.http.response.text.urljoin", lambda base, url: base + url * 2):
        assert response.follow("b").url == "http://a.test/bb"


@shortcuts()
def test_a_patch_holds_for_quick_extraction():
    extractor = LinkExtractor(allow=".")
    assert len(extractor.extract_links(page())) == 2
    with mock.patch("scrapy.linkextractors.lxmlhtml._matches", lambda url, _: "/b" in url):
        assert [link.text for link in extractor.extract_links(page())] == ["old"]


@pytest.mark.parametrize(
    ("target", "patch"),
    [
        ("scrapy.http.request.safe_url_string", lambda url, *args: url + "/"),
        ("scrapy.spiders.CrawlSpider._build_request", lambda _, n, link: Request(link.url + "/")),
    ],
)
def test_a_patch_holds_for_a_rules_requests(target, patch):
    spider = CrawlSpider("ruled", rules=[Rule(LinkExtractor())])
    made = following.requests_to_follow(spider, page(), drafts=True)
    assert set(map(type, made)) == {following.Draft}
    with mock.patch(target, patch):
        made = following.requests_to_follow(spider, page(), drafts=True)
        assert [request.url for request in made] == ["http://a.test/b/", "http://a.test/c/"]
        assert requests.self_test() and quick.self_test()


def test_a_patched_fingerprinter_is_not_told_its_answer():
    url = "http://a.test/"
    with mock.patch("scrapy.utils.request.canonicalize_url", lambda url, **options: url.upper()):
        requests.cache_fingerprint(request := Request(url), requests.fingerprint_of_get(url))
        assert fingerprint(request) == fingerprint(Request(url)) != requests.fingerprint_of_get(url)
        assert requests.self_test()


def test_a_type_hint_is_no_patch(monkeypatch):
    """w3lib 2.3 names one in a function's body, for a cast."""
    monkeypatch.setattr("w3lib.url.Callable", typing.Callable, raising=False)
    assert Route("w3lib.url Callable").is_stock()
