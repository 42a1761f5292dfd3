"""Finds the same links as Scrapy's ``LinkExtractor``, with less work."""

from __future__ import annotations

import inspect
import logging
import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from operator import attrgetter
from typing import Any
from urllib.parse import urljoin

from lxml import etree
from lxml.html import HtmlElement
from scrapy.http import HtmlResponse, TextResponse
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor, lxmlhtml
from scrapy.utils.misc import rel_has_nofollow
from scrapy.utils.url import url_is_from_any_domain
from w3lib.html import strip_html5_whitespace
from w3lib.url import canonicalize_url

from scrapy_offparse._compat import http
from scrapy_offparse._compat import links as private
from scrapy_offparse._compat.parts import versions
from scrapy_offparse._compat.requests import LINK_TEXT
from scrapy_offparse._links.urls import PATH_CHARACTERS, QUERY_CHARACTERS, PageUrls, Unescapable

logger = logging.getLogger("scrapy_offparse.linkextractor")


def extract_links(
    extractor: LinkExtractor, response: TextResponse, stock: Callable[[TextResponse], list[Link]]
) -> list[Link]:
    """What ``stock``, the extractor's inherited method, would return."""
    if private.is_scrapys(stock) and private.has_stock_hooks(extractor) and scrapy_is_known():
        links = _extract(extractor, response)
        if links is not None:
            return links
    return stock(response)


def links_of(extractor: Any, response: TextResponse) -> list[Link]:
    """For a rule, whose extractor may be of any class."""
    if type(extractor) is LinkExtractor and private.EXTRACTING.is_stock() and scrapy_is_known():
        return extract_links(extractor, response, extractor.extract_links)
    return extractor.extract_links(response)  # type: ignore[no-any-return]


# A link's URL, or the value it comes from, with the element that holds it.
_Found = tuple[str, Any]

_is_simple_name = re.compile(r"[A-Za-z][A-Za-z0-9_-]*").fullmatch


def _extract(extractor: LinkExtractor, response: TextResponse) -> list[Link] | None:
    """Return None, having done nothing that shows, if the page or extractor is unusual."""
    urls = PageUrls.for_page(http.base_url(response), response.url, response.encoding)
    link_key = extractor.link_extractor.link_key
    if urls is None or not (_is_url_getter(link_key) or link_key is _defaults(True).link_key):
        return None
    return _Extraction(extractor, urls).run(response)


class _Extraction:
    """One call of ``extract_links``, with everything that it remembers.

    The stages keep Scrapy's order, so that calls of ``process_value``, log lines and the first
    exception do too.
    """

    def __init__(self, extractor: LinkExtractor, urls: PageUrls) -> None:
        self._extractor = extractor
        self._scanner = scanner = extractor.link_extractor
        self._urls = urls
        self._tags = _accepted_names(scanner.scan_tag)
        self._attributes = _accepted_names(scanner.scan_attr)
        self._calls_user = scanner.process_attr is not _defaults().process_attr
        self._resolved: dict[str, str | None] = {}
        self._canonical: dict[str, str] = {}
        self._key: Callable[[str], str] | None = None
        if not _is_url_getter(scanner.link_key):
            self._key = cache(lambda url: scanner.link_key(Link(url)))
        # lxml locks an XPath object while it runs, so threads would queue for a shared one.
        self._string_value = etree.XPath("string()")

    def run(self, response: TextResponse) -> list[Link]:
        extractor = self._extractor
        regions: list[Any]
        if extractor.restrict_xpaths:
            regions = [hit for path in extractor.restrict_xpaths for hit in response.xpath(path)]
        else:
            regions = [response.selector]
        kept: list[_Found] = []
        screen, schemes = None, private.schemes_for(extractor, response)
        for region in regions:
            found = self._without_repeats(self._resolve(self._scan(region.root)))
            # process_value may have changed the filters.
            if screen is None or self._calls_user:
                screen = _Screen(extractor, self._urls, self._text, schemes)
            found = [pair for pair in found if screen.allows(*pair)]
            if extractor.canonicalize:
                found = [(self._canonicalize(url), element) for url, element in found]
                found = self._without_repeats(found)
            kept += found
        if len(regions) > 1:
            kept = self._without_repeats(kept)
        return [
            Link(url, self._text(element), nofollow=rel_has_nofollow(element.get("rel")))
            for url, element in kept
        ]

    def _scan(self, root: Any) -> Iterable[_Found]:
        tags, attributes = self._tags, self._attributes
        # In XML, get() also sees a DTD's defaults, and misses an attribute that is repeated.
        if tags and attributes and isinstance(root, HtmlElement):
            elements = list(root.iter(*["{*}" + tag for tag in tags]))
            # Scrapy has its own rules for tags in a namespace.
            if tags.issuperset(map(attrgetter("tag"), elements)):
                if len(attributes) == 1:
                    [name] = attributes
                    return [(value, e) for e in elements if (value := e.get(name)) is not None]
                return [
                    (e.get(name), e) for e in elements for name in e.attrib if name in attributes
                ]
        return ((value, element) for element, _, value in private.iter_links(self._scanner, root))

    def _resolve(self, values: Iterable[_Found]) -> list[_Found]:
        found = []
        resolved = self._resolved
        for value, element in values:
            url = resolved.get(value)
            if url is None:
                url = self._resolve_one(value)
                if url is None:
                    continue
                if not self._calls_user:
                    resolved[value] = url
            found.append((url, element))
        return found

    def _resolve_one(self, value: str) -> str | None:
        urls = self._urls
        if self._scanner.strip:
            value = strip_html5_whitespace(value)
        joined = urls.join_plain(value)
        if joined and not self._calls_user:
            return joined
        try:
            joined = joined or urljoin(urls.base_url, value)
        except ValueError:
            return None
        url = self._scanner.process_attr(joined)
        if url is None:
            return None
        try:
            return urls.finish(url)
        except Unescapable:
            private.reject(url, urls.response_url, urls.encoding, urls.base_url)
            return None

    def _without_repeats(self, found: list[_Found]) -> list[_Found]:
        if not self._scanner.unique:
            return found
        first: dict[str, _Found] = {}
        key = self._key
        for pair in found:
            first.setdefault(key(pair[0]) if key else pair[0], pair)
        return list(first.values())

    def _canonicalize(self, url: str) -> str:
        address = url.partition("#")[0]
        if address not in self._urls.parts:
            address = url
        if address not in self._canonical:
            self._canonical[address] = canonicalize_url(url)
        return self._canonical[address]

    def _text(self, element: Any) -> str:
        text: Any
        if type(element) is HtmlElement and not len(element):
            return LINK_TEXT(text) if (text := element.text) else ""
        text = self._string_value(element)
        return text or ""


class _Screen:
    """The extractor's filters, as they stand now."""

    def __init__(
        self, extractor: LinkExtractor, urls: PageUrls, text: Callable[[Any], str], schemes: Any
    ) -> None:
        self._schemes = schemes
        self._extractor = extractor
        self._text = text
        self._parts: dict[str, tuple[str, str]] = {}
        self._extensions: tuple[str, ...] = ()
        self._origins: dict[str, bool] = {}
        self._addresses: dict[str, bool] = {}
        names = extractor.allow_domains, extractor.deny_domains, extractor.deny_extensions
        if all(map(_is_strings, names)) and all(each[:1] == "." for each in names[2]):
            self._parts = urls.parts
            self._extensions = tuple(extractor.deny_extensions)

    def allows(self, url: str, element: Any) -> bool:
        extractor = self._extractor
        address = url.partition("#")[0]
        if address not in self._parts:
            return private.link_allowed(extractor, Link(url, self._text(element)), self._schemes)
        # Patterns see the fragment, so their verdicts can't be shared as the others are.
        if extractor.allow_res and not _any_finds(extractor.allow_res, url):
            return False
        if extractor.deny_res and _any_finds(extractor.deny_res, url):
            return False
        allowed = self._addresses.get(address)
        if allowed is None:
            origin, path = self._parts[address]
            allowed = self._allows_origin(origin) and not path.lower().endswith(self._extensions)
            self._addresses[address] = allowed
        if allowed and extractor.restrict_text:
            return _any_finds(extractor.restrict_text, self._text(element))
        return allowed

    def _allows_origin(self, origin: str) -> bool:
        allowed = self._origins.get(origin)
        if allowed is None:
            wanted, unwanted = self._extractor.allow_domains, self._extractor.deny_domains
            allowed = not self._schemes or origin.partition(":")[0] in self._schemes
            if allowed and wanted:
                allowed = url_is_from_any_domain(origin, wanted)
            if allowed and unwanted:
                allowed = not url_is_from_any_domain(origin, unwanted)
            self._origins[origin] = allowed
        return allowed


def _any_finds(patterns: Iterable[re.Pattern[str]], text: str) -> bool:
    return any(pattern.search(text) for pattern in patterns)


def _is_strings(value: Any) -> bool:
    return type(value) in (set, frozenset, list, tuple) and set(map(type, value)) <= {str}


def _is_url_getter(key: Any) -> bool:
    return type(key) is attrgetter and key.__reduce__()[1] == ("url",)


def _accepted_names(test: Any) -> set[str] | None:
    """Return every name that a tag or attribute test accepts, if they can be listed."""
    default: Any = _defaults().scan_tag
    if type(test) is not partial or test.func is not default.func or not test.args:
        return None
    names = test.args[0]
    if not _is_strings(names) or not all(map(_is_simple_name, names)):
        return None
    return set(filter(test, names))


# The rest decides whether the code above may stand in for the Scrapy that is installed.

_KNOWN_ARGUMENTS = {
    *("allow", "allow_domains", "attrs", "canonicalize", "deny", "deny_attrs", "deny_domains"),
    *("deny_extensions", "deny_tags", "process_value", "restrict_css", "restrict_text"),
    *("restrict_xpaths", "schemes", "strip", "tags", "unique"),
}
_KNOWN_ATTRIBUTES = {
    *("allow_domains", "allow_res", "canonicalize", "deny_domains", "deny_extensions", "deny_res"),
    *("link_extractor", "restrict_text", "restrict_xpaths"),
    *("link_key", "process_attr", "scan_attr", "scan_tag", "strip", "unique"),
}

# None of these may be rejected, or the trial would show in the user's log.
_TRIAL_VALUES = (
    *("", "#", "#top", "?q", "a", "a#x", "a#y", " a ", "./a/", "../../../a", "/b/../a", "a;"),
    *("//b.test/a", "HTTP://B.test", "https://a.test:443/", "http://c.a.test:80/", "mailto:a"),
    *("/a.PDF", "/a.pdf?b", "/a?b.pdf", "/a?c=1&amp;b", "/a?b&amp;c=1", "/%7e%41%zz", "/é b?é#é"),
    f"/{PATH_CHARACTERS}?{QUERY_CHARACTERS}#{QUERY_CHARACTERS}".replace("&", "&amp;"),
)
_TRIAL_OPTIONS: tuple[dict[str, Any], ...] = (
    {},
    {"canonicalize": True, "deny_domains": "b.test", "restrict_xpaths": ["//p", "//body"]},
    {"unique": False, "strip": False, "allow_domains": "a.test", "allow": "/a", "deny": "#y"},
    {"process_value": lambda url: url.replace("http://a.test", ""), "restrict_text": "[12]"},
)


@cache
def _defaults(canonicalize: bool = False) -> lxmlhtml.LxmlParserLinkExtractor:
    """Return a stock scanner, by whose functions Scrapy's own are told from a user's."""
    return LinkExtractor(canonicalize=canonicalize).link_extractor


@cache
def scrapy_is_known() -> bool:
    if not private.EXTRACTING.is_stock():  # an upgrade would not help, so there is no warning
        return False
    try:
        known = _has_known_options() and private.has_stock_hooks(LinkExtractor())
        known = known and _passes_trial()
    except Exception:  # Scrapy's own code takes over
        logger.debug("The link extractor's self-test failed.", exc_info=True)
        known = False
    if not known:
        logger.warning(
            "This Scrapy or w3lib extracts links in a way that FastLinkExtractor doesn't know, so "
            "it runs at LinkExtractor's speed. Upgrade scrapy-offparse, or use LinkExtractor. "
            "Installed: %s.",
            versions(),
        )
    return known


def _has_known_options() -> bool:
    # A trial can't exercise an option that was added after it was written.
    stock = LinkExtractor()
    return (
        inspect.signature(LinkExtractor).parameters.keys() <= _KNOWN_ARGUMENTS
        and {*vars(stock), *vars(stock.link_extractor)} - {"schemes"} == _KNOWN_ATTRIBUTES
    )


def _passes_trial() -> bool:
    anchors = (f'<a href="{value}"> {i} <b>b</b></a>' for i, value in enumerate(_TRIAL_VALUES))
    body = f'<p><area href="/c" rel="me nofollow"><a href="a">a</a></p>{"".join(anchors)}'
    response = HtmlResponse("http://a.test/b/c?d#e", body=body, encoding="cp1252")
    extractors = (LinkExtractor(**options) for options in _TRIAL_OPTIONS)
    return all(_extract(each, response) == each.extract_links(response) for each in extractors)
