"""FastLinkExtractor against the installed Scrapy's LinkExtractor."""

import html
import inspect
import logging
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from operator import attrgetter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scrapy.http import HtmlResponse, Response, TextResponse, XmlResponse
from scrapy.linkextractors import LinkExtractor, lxmlhtml

from scrapy_offparse._links import extraction
from scrapy_offparse._links import urls as _urls
from scrapy_offparse.linkextractor import FastLinkExtractor

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

# Repeats weight each choice towards plain URLs, so that most values are one flaw away from plain.
ORIGINS = [
    *["", "", "/", "/", "../", "http://a.test/", "https://b.a.test/", "//b.test/"] * 6,
    *["./", "../../../", ".././", "..//", "//", "///", "http:", "http:/", "https:", "http:///"],
    *["http://a.test", "HTTP://A.test/", "http://a.test:80/", "http://a.test:080/", "//a.test:/"],
    *["http://a.test:99999/", "http://a.test:0/", "http://u:p@a.test/", "http://a.test./"],
    *["http://127.0.0.1:8000/", "http://0x7f.1/", "http://1.2.3.4.5/", "http://a..test/", "//./"],
    *["http://[::1]/", "http://[/", "http://é.test/", "http://xn--a.test/", "http://a\u2100b/"],
    *["ftp://a.test/", "file:///", "mailto:", "javascript:", "x:", "\\\\a.test\\", " ", "\t/"],
    f"http://{'a' * 70}.test/",
]
PIECES = [
    *["a", "b", "a/", "b/", "a.html", "a.pdf", "?a=1", "#x", "#y"] * 6,
    *["/", ".", "..", "./", "../", "%2e", "%2E%2e/", ".%2e/", ".PDF", ".tar.gz", ";", ";p", "?"],
    *["#", "&b", "?b=2&a=1", "%", "%41", "%2f", "%zz", "é", "日", "\xa0", "://", "\x0c", "\x7f"],
    *" \t\n\r\\\"'<>[]{}|^`~!$&()*+,=:@-_A",
]
PAGE_URLS = [
    *["http://a.test/a/b.html", "https://a.test/", "http://127.0.0.1:8000/a/b/?q=1#f"] * 4,
    *["http://a.test", "http://a.test?q", "http://a.test/a;p", "http://a.test/a/b?", "file:///a/b"],
    *["http://a.test//a//b", "http://a.test/a/../b/..", "http://a.test/a#", "http://A.test/a"],
    *["http://u@a.test/", "http://[::1]/a", "http://[/", "http://a.test/é b/", "ftp://a.test/"],
]
ENCODINGS = [
    *["utf-8"] * 8,
    *["cp1252", "gb18030", "shift_jis", "shift_jis_2004", "iso2022_jp", "iso2022_kr", "hz"],
    *["utf-16", "utf-16-be", "utf-8-sig", "utf-7", "cp037"],
]
MARKUP = [
    *['<a href="{0}">{1}</a>'] * 8,
    '<p><a rel="nofollow" href="{0}"> <b>{1}</b><!-- c -->&amp;é</a> tail</p>',
    '<p><a rel="me,NoFollow" href="{0}" src="b"></a><a>{1}</a></p>',
    '<div><area href="{0}"/><img src="{0}" href="a"/></div>',
    '<A SRC="{0}" HREF="b">{1}</A>',
    '<a href="{0}" href="b">{1}<a href>inner</a></a>',
    '<link data-url="{0}" href="{0}"/>',
    '<a xmlns="http://www.w3.org/1999/xhtml" href="{0}">{1}</a>',
    '<x:a xmlns:x="urn:x" href="{0}" x:href="b">{1}</x:a>',
]


def fail_on_b(url):
    if url.endswith("b"):
        raise ValueError(url)
    return url


OPTIONS = {
    "allow": ["a", "#x$", ["^https", re.compile("pdf", re.I)]],
    "deny": ["#y", r"\?", ["b/", "/$"]],
    "allow_domains": ["a.test", ["B.test", "127.0.0.1:8000"], "a.test:80"],
    "deny_domains": ["b.a.test", ["a.test", ""]],
    "deny_extensions": [[], "html", ["PDF", "tar.gz", "test", "html/"]],
    "restrict_xpaths": ["//p", ["//a", "/*"], "//none", "//a/@href", "//comment()", "//["],
    "restrict_css": ["div", ["p", "a"]],
    "restrict_text": ["1", ["^$", "[02]"]],
    "tags": ["a", ["img", "link", "a"], "*", [], "A", "x:a", "{urn:x}a"],
    "attrs": ["src", ["src", "href", "data-url"], "*", []],
    "deny_tags": ["a", ["area", "img"]],
    "deny_attrs": ["href", "src"],
    "canonicalize": [True],
    "schemes": ["https", ["http", "mailto"], []],
    "unique": [False],
    "strip": [False],
    "process_value": [
        str,
        str.upper,
        str.encode,
        len,
        fail_on_b,
        lambda url: None if "b" in url else url,
        lambda url: url.rpartition("/")[2],
        lambda url: url + "?\ud800" * url.endswith("a"),
    ],
}
ARGUMENTS = list(inspect.signature(LinkExtractor).parameters)

hrefs = st.builds(
    lambda origin, pieces: origin + "".join(pieces),
    st.sampled_from(ORIGINS),
    st.lists(st.sampled_from(PIECES), max_size=4),
)
options = st.lists(
    st.sampled_from(ARGUMENTS).flatmap(
        lambda name: st.tuples(st.just(name), st.sampled_from(OPTIONS[name]))
    ),
    max_size=4,
).map(dict)


def page(values, url="http://a.test/a/b.html", base=None, encoding="utf-8", markup=None, cls=None):
    head = "" if base is None else f'<base href="{html.escape(base)}"/>'
    templates = markup or MARKUP[:1]
    body = "".join(
        templates[i % len(templates)].format(html.escape(value), i)
        for i, value in enumerate(values)
    )
    text = f"<html><head>{head}</head><body>{body}</body></html>"
    body = text.encode(encoding, "xmlcharrefreplace")
    return (cls or HtmlResponse)(url, body=body, encoding=encoding)


pages = st.builds(
    page,
    st.lists(hrefs, min_size=4, max_size=10).map(lambda values: values + values[:3]),
    url=st.sampled_from(PAGE_URLS),
    base=st.none() | hrefs,
    encoding=st.sampled_from(ENCODINGS),
    markup=st.lists(st.sampled_from(MARKUP), min_size=1, max_size=4),
    cls=st.sampled_from([HtmlResponse] * 4 + [XmlResponse, TextResponse]),
)

SAMPLE = ["a", "a#x", "a#y", "/b.pdf", "../c?b=1&a=2", "http://b.test/", "mailto:a", "é", "a"]


@contextmanager
def logging_to(events):
    handler = logging.Handler()
    handler.emit = lambda record: events.append(
        (record.name, record.levelno, record.lineno, record.getMessage())
    )
    logger = logging.getLogger("scrapy")
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def observe(cls, response, change=None, **kwargs):
    """List all that a spider could notice, in order: calls, log lines, then links or an error."""
    events = []
    if process := kwargs.get("process_value"):
        kwargs["process_value"] = lambda url: events.append(url) or process(url)
    extractor = cls(**kwargs)
    if change:
        change(extractor)
    with logging_to(events):
        try:
            links = extractor.extract_links(response)
        except Exception as error:
            return [*events, type(error), str(error)]
    return events + [(link, type(link.url), type(link.text)) for link in links]


def assert_same(response, **kwargs):
    expected = observe(LinkExtractor, response, **kwargs)
    assert observe(FastLinkExtractor, response, **kwargs) == expected
    return expected


def functions_called(function, *args):
    names = set()
    previous = sys.getprofile()
    sys.setprofile(lambda frame, *_: names.add(frame.f_code.co_name))
    try:
        function(*args)
    finally:
        sys.setprofile(previous)
    return names


@pytest.fixture
def unchecked():
    extraction.scrapy_is_known.cache_clear()
    yield
    extraction.scrapy_is_known.cache_clear()


def test_the_installed_scrapy_passes_the_self_check():
    # Otherwise every comparison below would be of Scrapy with itself.
    assert extraction.scrapy_is_known()


@settings(seeded, max_examples=300)
@given(pages, options)
def test_any_page_and_options_give_scrapys_result(response, kwargs):
    assert_same(response, **kwargs)


@settings(seeded, max_examples=150)
@given(st.lists(hrefs | st.text(max_size=4), min_size=10, max_size=20), hrefs)
def test_any_href_and_base_give_scrapys_urls(values, base):
    for response in page(values), page(values, base=base):
        assert_same(response, unique=False)
        assert_same(response, unique=False, process_value=str)


@pytest.mark.parametrize("template", ["{}", "a{}", "{}a/b", "/a/{}", "/{}/a", "a?{}", "a#{}"])
def test_every_piece_in_every_part_of_a_url(template):
    values = [template.format(piece) for piece in dict.fromkeys(PIECES + ORIGINS)]
    assert_same(page(values), unique=False)
    assert_same(page(values), canonicalize=True)


@pytest.mark.parametrize("url", dict.fromkeys(PAGE_URLS))
def test_every_page_url(url):
    assert_same(page(["", "#x", "?q", "./", "../a", "//b.test/a", *SAMPLE], url), unique=False)


@pytest.mark.parametrize("encoding", dict.fromkeys(ENCODINGS))
def test_every_encoding(encoding):
    assert_same(page(["a?~+", "a#~+", "a?日", *SAMPLE], encoding=encoding))


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("cls", [HtmlResponse, XmlResponse])
def test_every_option(name, cls):
    response = page(SAMPLE * 4, markup=MARKUP[7:-1], cls=cls)
    for value in OPTIONS[name]:
        assert_same(response, **{name: value})


def test_a_bad_url_is_logged_by_scrapy_each_time():
    events = assert_same(page(["http://a.test:99999/"] * 2))
    assert [event[0] for event in events] == [lxmlhtml.logger.name] * 2


@pytest.mark.parametrize(
    "response",
    [
        Response("http://a.test/"),
        HtmlResponse("http://a.test/", body=b""),
        TextResponse("http://a.test/", body=b'{"a": 1}'),
        XmlResponse("http://a.test/", body=b'<!DOCTYPE a [<!ATTLIST a href CDATA "b">]><a/>'),
    ],
    ids=["binary", "empty", "json", "dtd-default"],
)
def test_responses_without_html(response):
    assert_same(response)


def test_tags_that_a_callback_put_in_a_namespace():
    response = page(["a", "b", "c"])
    first, second, _ = response.selector.root.iter("a")
    first.tag, second.tag = "{http://www.w3.org/1999/xhtml}a", "{urn:x}a"
    assert len(assert_same(response)) == 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("allow_res", [re.compile("#x")]),
        ("deny_res", (re.compile("a$"),)),
        ("allow_domains", ["b.test"]),
        ("allow_domains", [1]),
        ("deny_domains", {"a.test": True}),
        ("deny_extensions", None),
        ("deny_extensions", "ac"),
        ("deny_extensions", {"/a"}),
        ("restrict_text", [re.compile("2")]),
        ("restrict_xpaths", ["//a[2]"]),
        ("canonicalize", True),
        ("_link_allowed", lambda link, *_: link.text == "3"),
        ("_link_allowed", LinkExtractor(allow="#")._link_allowed),
        ("link_extractor", lxmlhtml.LxmlParserLinkExtractor(unique=False)),
        ("link_extractor.unique", False),
        ("link_extractor.link_key", attrgetter("text")),
        ("link_extractor.scan_tag", lambda tag: tag == "area"),
        ("link_extractor.scan_attr", lambda name: False),
        ("link_extractor.process_attr", str.upper),
        ("link_extractor._deduplicate_if_needed", lambda links: links[:1]),
    ],
)
def test_an_attribute_changed_after_first_use_takes_effect(name, value):
    response = page(SAMPLE)

    def change(extractor):
        extractor.extract_links(response)
        owner, _, attribute = name.rpartition(".")
        setattr(getattr(extractor, owner) if owner else extractor, attribute, value)

    assert assert_same(response, change=change) != assert_same(response)


def test_process_value_may_change_the_filters():
    def extract(cls):
        def process(url):
            if url.endswith("#x"):
                extractor.deny_extensions.clear()
            return url

        extractor = cls(process_value=process, restrict_xpaths="//a")
        return extractor.extract_links(page(["/a.pdf", *SAMPLE]))

    assert extract(FastLinkExtractor) == extract(LinkExtractor)


class ByText(LinkExtractor):
    def _link_allowed(self, link):
        return link.text > "3"


class Reversed(LinkExtractor):
    def _process_links(self, links):
        return super()._process_links(links[::-1])


class Shortened(LinkExtractor):
    def _extract_links(self, *args):
        return super()._extract_links(*args)[2:]


class First(LinkExtractor):
    def extract_links(self, response):
        return super().extract_links(response)[:1]


@pytest.mark.parametrize("custom", [ByText, Reversed, Shortened, First])
def test_overridden_methods_are_honoured(custom):
    response = page(SAMPLE)
    expected = observe(custom, response)
    assert expected != observe(LinkExtractor, response)
    for bases in (custom, FastLinkExtractor), (FastLinkExtractor, custom):
        assert observe(type("Both", bases, {}), response) == expected


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (LinkExtractor, "_link_allowed", lambda self, link: True),
        (lxmlhtml, "safe_url_string", lambda url, encoding: url + "x"),
    ],
)
def test_patches_to_scrapy_are_honoured(monkeypatch, owner, name, replacement):
    before = assert_same(page(SAMPLE))
    monkeypatch.setattr(owner, name, replacement)
    assert assert_same(page(SAMPLE)) != before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("_KNOWN_ARGUMENTS", {"allow"}),
        ("_KNOWN_ATTRIBUTES", {"allow_res"}),
        ("rel_has_nofollow", lambda rel: False),
        ("strip_html5_whitespace", None),
    ],
)
def test_a_scrapy_that_differs_does_the_work_itself(unchecked, monkeypatch, caplog, name, value):
    monkeypatch.setattr(extraction, name, value)
    response = page(SAMPLE, markup=MARKUP[8:])
    assert_same(response)
    assert "_link_allowed" in functions_called(FastLinkExtractor().extract_links, response)
    assert caplog.text.count("runs at LinkExtractor's speed") == 1


def test_the_self_check_logs_nothing(unchecked, caplog):
    with caplog.at_level(logging.DEBUG), caplog.at_level(logging.DEBUG, "scrapy"):
        assert extraction.scrapy_is_known()
    assert not caplog.records


@pytest.mark.parametrize(
    "kwargs",
    [{}, {"allow": "a", "allow_domains": "a.test", "restrict_css": "a"}, {"process_value": str}],
)
def test_plain_links_skip_the_slow_functions(kwargs):
    slow = {"_iter_links", "_link_allowed", "safe_url_string"}
    response = page(["a", "../b#x", "#y", "/c.pdf", "//b.test/", "https://a.test/d?e=1"])
    # A copy made by pickling is what a worker process uses.
    extractor = pickle.loads(pickle.dumps(FastLinkExtractor(**kwargs)))
    assert extractor.extract_links(response)
    assert not slow & functions_called(extractor.extract_links, response)
    assert slow <= functions_called(LinkExtractor(**kwargs).extract_links, response)


def test_extracting_leaves_the_extractor_unchanged():
    extractor = FastLinkExtractor(allow="a", canonicalize=True)
    before = pickle.dumps(extractor)
    extractor.extract_links(page(SAMPLE))
    assert pickle.dumps(extractor) == before
    assert vars(extractor).keys() == vars(LinkExtractor()).keys()


def test_the_cache_of_origins_is_bounded():
    info = _urls._is_normal_origin.cache_info
    extractor = FastLinkExtractor()
    extractor.extract_links(page(f"http://h{i}.test/" for i in range(info().maxsize + 10)))
    assert info().currsize == info().maxsize
    before = info()
    extractor.extract_links(page([f"http://{'a.' * 200}test/"]))
    assert info() == before


def test_threads_can_share_an_extractor():
    def extract(extractor, i):
        return extractor.extract_links(page(SAMPLE * 3, f"http://h{i % 7}.test/{i}/"))

    fast, stock = FastLinkExtractor(), LinkExtractor()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: extract(fast, i), range(60)))
    assert results == [extract(stock, i) for i in range(60)]
