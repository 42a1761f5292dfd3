"""Subclasses that a worker puts in place of Scrapy's own: the same results, with less work.

Only ``type()`` tells them apart, so they aren't used for code that looks at types.
"""

from __future__ import annotations

from typing import Any

from scrapy import Request, Selector
from scrapy.http import HtmlResponse, TextResponse
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor

from scrapy_offparse._compat import http, requests
from scrapy_offparse._links.extraction import extract_links
from scrapy_offparse._links.urls import PageUrls
from scrapy_offparse._trees import parsing

_PLAIN_ARGUMENTS = frozenset({"callback", "errback", "meta", "encoding", "priority", "dont_filter"})


def _disguised(cls: Any) -> Any:
    (base,) = cls.__bases__
    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(cls, name, getattr(base, name))
    return cls


@_disguised
class QuickExtractor(LinkExtractor):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return LinkExtractor

    def extract_links(self, response: TextResponse) -> list[Link]:
        return extract_links(self, response, super().extract_links)


@_disguised
class QuickResponse(HtmlResponse):
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return HtmlResponse

    @property
    def selector(self) -> Selector:
        # From the bytes, where that gives the same tree, as Scrapy itself does from 2.20 on.
        is_due = http.cached_selector(self) is None and http.selector_outlives_response()
        if is_due and (root := parsing.parse(self)) is not None:
            selector: Any = Selector(root=root, type="html")
            selector.response = self
            http.cache_selector(self, selector)
        return super().selector

    def urljoin(self, url: str) -> str:
        urls = _urls_of(self) if type(url) is str else None
        return (urls and urls.join_plain(url)) or super().urljoin(url)

    def follow(self, url: Any = None, *args: Any, **kwargs: Any) -> Request:
        address = _address_in(url)
        urls = _urls_of(self) if address and len(args) < 2 else None
        if urls and (address := urls.join_plain(address)):
            # follow_all() passes every default on.
            given = {k: v for k, v in kwargs.items() if (k, v) not in _DEFAULTS}
            is_simple = _PLAIN_ARGUMENTS.issuperset(given) and not (args and "callback" in kwargs)
            if is_simple and given.setdefault("encoding", urls.encoding) == urls.encoding:
                given.update(zip(("callback",), args, strict=False))
                if parent := requests.id_of(self.request):
                    given["parent_id"] = parent
                if request := _plain_request(address, given):
                    return request
        return super().follow(url, *args, **kwargs)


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
    stock, quick = (
        cls(source.url, body=b"<a href='../d#e'>D</a>", encoding="cp1252", request=source)
        for cls in (HtmlResponse, QuickResponse)
    )

    def follow(page: HtmlResponse) -> list[dict[str, Any]]:
        made = [page.follow("x?y", print, meta={"a": 1}), *page.follow_all(css="a", priority=2)]
        return [{name: getattr(each, name) for name in each.attributes} for each in made]

    try:
        return follow(stock) == follow(quick)
    finally:
        forget_page()
