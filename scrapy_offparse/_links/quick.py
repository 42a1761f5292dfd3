"""Shortcuts that a worker puts before Scrapy's methods: the same results, with less work."""

from __future__ import annotations

from functools import partial
from typing import Any

from scrapy import Request, Selector
from scrapy.http import HtmlResponse, TextResponse
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor

from scrapy_offparse._compat import http, requests
from scrapy_offparse._gates import Audited
from scrapy_offparse._links.extraction import extract_links
from scrapy_offparse._links.urls import PageUrls
from scrapy_offparse._trees import parsing

_PLAIN_ARGUMENTS = frozenset({"callback", "errback", "meta", "encoding", "priority", "dont_filter"})


class _Shortcut(Audited):
    """Serves the instances of one class. To all else it is what it stands before."""

    def __init__(self, cls: type, stock: Any, quick: Any) -> None:
        self.__wrapped__, self._cls, self._quick = stock, cls, quick

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        stock = self.__wrapped__
        if type(instance) is not self._cls:
            return stock.__get__(instance, owner)
        if type(stock) is property:
            return self._quick(stock.fget, instance)
        return partial(self._quick, stock, instance)


def install() -> None:
    http.parses_bytes()  # its trial must meet Scrapy's own
    for cls, name, quick in (
        (LinkExtractor, "extract_links", _extract_links),
        (HtmlResponse, "selector", _selector),
        (HtmlResponse, "follow", follow),
    ):
        home = next(base for base in cls.__mro__ if name in vars(base))
        setattr(home, name, _Shortcut(cls, vars(home)[name], quick))


def _extract_links(stock: Any, extractor: LinkExtractor, response: TextResponse) -> list[Link]:
    return extract_links(extractor, response, stock.__get__(extractor))


def _selector(stock: Any, response: HtmlResponse) -> Any:
    """From the bytes, where that gives the same tree, as Scrapy itself does from 2.20 on."""
    is_due = http.cached_selector(response) is None and http.selector_outlives_response()
    if is_due and (root := parsing.parse(response)) is not None:
        selector: Any = Selector(root=root, type="html")
        selector.response = response
        http.cache_selector(response, selector)
    return stock(response)


def follow(stock: Any, response: HtmlResponse, url: Any, *args: Any, **kwargs: Any) -> Any:
    address = _address_in(url)
    urls = _urls_of(response) if address and len(args) < 2 else None
    if urls and (address := urls.join_plain(address)):
        # follow_all() passes every default on.
        given = {k: v for k, v in kwargs.items() if (k, v) not in _DEFAULTS}
        is_simple = _PLAIN_ARGUMENTS.issuperset(given) and not (args and "callback" in kwargs)
        if is_simple and given.setdefault("encoding", urls.encoding) == urls.encoding:
            given.update(zip(("callback",), args, strict=False))
            if parent := requests.id_of(response.request):
                given["parent_id"] = parent
            if request := _plain_request(address, given):
                return request
    return stock(response, url, *args, **kwargs)


_DEFAULTS = [
    ("method", "GET"),
    *((name, None) for name in ("headers", "body", "cookies", "encoding", "cb_kwargs", "flags")),
]
_page: list[Any] = [None, None]
_makers: dict[tuple[Any, ...], tuple[Any, requests.Maker]] = {}


def forget_page() -> None:
    _page[:] = None, None
    _makers.clear()


def _urls_of(response: HtmlResponse) -> PageUrls | None:
    if not requests.FOLLOWING_IN_SHORT.is_stock():  # a callback may patch between two links
        return None
    is_rebased = _page[1] and http.HAS_BASE_URL and _page[1].base_url != response.base_url
    if _page[0] is not response or is_rebased:
        urls = None
        if requests.FOLLOWING.is_stock():
            urls = PageUrls.for_page(http.base_url(response), response.url, response.encoding)
        _page[:] = response, urls
    return _page[1]  # type: ignore[no-any-return]


def _address_in(target: Any) -> str:
    """The address that a string, link or selector stands for, if that is plain to see."""
    if type(target) is Link:
        target = target.url
    elif type(target).__module__ == "scrapy.selector.unified" and hasattr(target, "root"):
        target = target.root
        if getattr(target, "tag", None) == "a":
            target = target.get("href")
    return target if type(target) is str else ""


def _plain_request(url: str, arguments: dict[str, Any]) -> Request | None:
    meta = arguments.pop("meta", None)
    if meta is not None and type(meta) is not dict:
        return None
    if meta and not requests.FOLLOWING.strings().isdisjoint(meta):
        return None
    key = (*arguments, *map(id, arguments.values()))
    if key not in _makers:
        # The arguments are kept, so that their ids stay theirs.
        _makers[key] = arguments, requests.maker(Request("data:,", **arguments))
    return _makers[key][1](url, dict(meta) if meta else None)


def self_test() -> bool:
    if not (requests.FOLLOWING_IN_SHORT.is_stock() and requests.FOLLOWING.is_stock()):
        return True
    source = Request("http://a.test/b/c")
    page = HtmlResponse(source.url, body=b"<a href='../d#e'>", encoding="cp1252", request=source)
    links = ("x?y", {"callback": print, "meta": {"a": 1}}), (page.css("a")[0], {"priority": 2})
    pairs = [(page.follow(a, **k), follow(HtmlResponse.follow, page, a, **k)) for a, k in links]
    forget_page()
    return all(getattr(a, name) == getattr(b, name) for a, b in pairs for name in a.attributes)
