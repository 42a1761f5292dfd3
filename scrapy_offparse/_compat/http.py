"""Every private Scrapy name that the pools rely on. tests/test_scrapy_names.py pins each."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import attrgetter
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from scrapy import Request, Selector, Spider
from scrapy.http import Response, TextResponse
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider
from scrapy.utils import request as request_utils

_CRAWL_STEPS = ("_parse", "_callback", "parse_with_rules", "_requests_to_follow")
_JSON_CACHE = "_cached_decoded_json"
_REQUEST_ATTRIBUTES = len(getattr(Request("data:,"), "__dict__", ()))
# Where Scrapy makes these on first use, the public names would make four objects for every link.
_containers = attrgetter(
    *(
        f"_{name}" if hasattr(Request("data:,"), f"_{name}") else name
        for name in ("cb_kwargs", "headers", "cookies", "flags")
    )
)
_EMPTY_CACHES = {
    name: getattr(TextResponse(""), name)
    for name in ("_cached_benc", "_cached_ubody", "_cached_selector", _JSON_CACHE)
}


def default_callback(spider: Spider) -> Callable[..., Any]:
    return spider._parse


def owner_of_default_callback(spider: Spider) -> type:
    return next(cls for cls in type(spider).__mro__ if "_parse" in vars(cls))


def rule_callback(spider: CrawlSpider) -> Callable[..., Any]:
    """The callback of every request that a rule makes."""
    return spider._callback


def is_sitemap_callback(callback: object) -> bool:
    return getattr(callback, "__func__", None) is SitemapSpider._parse_sitemap


def rules(spider: CrawlSpider) -> Sequence[Rule]:
    return spider._rules


def follows_links(spider: CrawlSpider) -> bool:
    return getattr(spider, "_follow_links", False)


def crawls_as_stock(spider: CrawlSpider) -> bool:
    """Whether the way from a response to its links is still CrawlSpider's own."""
    return all(
        getattr(getattr(spider, step), "__func__", None) is getattr(CrawlSpider, step)
        for step in _CRAWL_STEPS
    )


def requests_to_follow(
    spider: CrawlSpider, response: Response, links: Sequence[list[Link]] | None = None
) -> Iterable[Request | None]:
    """CrawlSpider's requests for a page, from each rule's links if they are extracted already."""
    if links is None:
        return spider._requests_to_follow(response)
    ready = [copy.copy(rule) for rule in spider._rules]
    for rule, found in zip(ready, links, strict=True):
        extractor: Any = SimpleNamespace(extract_links=lambda _, found=found: found)
        rule.link_extractor = extractor
    view: Any = SimpleNamespace(_rules=ready, _build_request=spider._build_request)
    return CrawlSpider._requests_to_follow(view, response)


def process_value(extractor: Any) -> Any:
    """The user's ``process_value`` function in one of Scrapy's link extractors, if any."""
    function = extractor.link_extractor.process_attr
    return None if getattr(function, "__module__", "") == LinkExtractor.__module__ else function


def cached_selector(response: object) -> Selector | None:
    return getattr(response, "_cached_selector", None)


def cache_selector(response: TextResponse, selector: Selector | None) -> None:
    response._cached_selector = selector


def is_decoded(response: Response) -> bool:
    return getattr(response, "_cached_ubody", None) is not None


def response_fields(response: Response) -> dict[str, Any]:
    """A response's attributes, a subclass's included, without the body and what derives from it."""
    # Reading these creates them, which must not look like a change later.
    _ = response.headers, response.flags
    fields = _fields(response)
    del fields["_body"]
    for name, empty in _EMPTY_CACHES.items():
        # A middleware may have edited the decoded JSON, so it can't be derived again.
        if name != _JSON_CACHE or fields.get(name) is empty:
            fields.pop(name, None)
    return fields


def changed_field(response: Response, fields: dict[str, Any]) -> str | None:
    """The name of an attribute that was assigned since ``fields`` was taken."""
    for name, value in response_fields(response).items():
        if name != _JSON_CACHE and (name not in fields or fields[name] is not value):
            return name
    return None


def rebuild_response(cls: type[Response], fields: dict[str, Any], body: bytes) -> Response:
    response = cls.__new__(cls)
    caches = _EMPTY_CACHES if issubclass(cls, TextResponse) else {}
    for name, value in {**caches, **fields, "_body": body}.items():
        object.__setattr__(response, name, value)
    return response


def _fields(instance: object) -> dict[str, Any]:
    cls: type = type(instance)
    fields = {name: getattr(instance, name) for name in _slots(cls) if hasattr(instance, name)}
    fields.update(getattr(instance, "__dict__", ()))
    return fields


@cache
def _slots(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def is_bare_request(request: Request) -> bool:
    """Whether it is a plain Request that holds no container but its meta."""
    if type(request) is not Request or type(request.url) is not str:
        return False
    if len(getattr(request, "__dict__", ())) != _REQUEST_ATTRIBUTES:
        return False
    return not any(_containers(request))


def request_maker(model: Request) -> Callable[[str, dict[str, Any]], Request]:
    """Makes copies of a bare request, each with a URL that is not normalised again."""
    fields = _fields(model)
    fresh = [(name, value) for name, value in fields.items() if isinstance(value, dict | list)]

    def make(url: str, meta: dict[str, Any]) -> Request:
        request = Request.__new__(Request)
        for name, value in fields.items():
            setattr(request, name, value)
        for name, value in fresh:
            setattr(request, name, copy.copy(value))
        request._url, request._meta = url, meta
        return request

    return make


def cache_fingerprint(request: Request, fingerprint: bytes) -> None:
    """Tell the default fingerprinter its answer for a request."""
    request_utils._fingerprint_cache[request] = {_fingerprint_key(): fingerprint}


@cache
def _fingerprint_key() -> Any:
    probe = Request("data:,")
    request_utils.fingerprint(probe)
    (key,) = request_utils._fingerprint_cache[probe]
    return key
