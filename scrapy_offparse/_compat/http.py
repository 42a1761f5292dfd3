"""A response's private fields and caches."""

from __future__ import annotations

import gc
from functools import cache
from types import MemberDescriptorType
from typing import Any, NamedTuple

from scrapy import Request, Selector
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.utils.response import get_base_url
from w3lib.encoding import resolve_encoding

from scrapy_offparse._compat.patches import Route

PARSING = Route(
    "scrapy.http:HtmlResponse selector",
    "scrapy.http:XmlResponse selector",
    "scrapy Selector",
    "scrapy.selector:Selector __init__",
    "parsel Selector",
    "parsel.selector:SafeXMLParser __init__",
    "lxml.html:HTMLParser __init__",
    "scrapy.http:HtmlResponse base_url",
    "scrapy.utils.response get_base_url",
    through=("scrapy", "parsel", "w3lib.encoding"),
)
"""From a response to its tree."""

_JSON_CACHE = "_cached_decoded_json"
_CACHES = ("_cached_benc", "_cached_ubody", "_cached_selector", _JSON_CACHE)
_FROM_THE_HEAD = ("_base_url", "_meta_refresh")
"""From Scrapy 2.20 on. They are read from the body on first use, unless they were assigned."""
HAS_BASE_URL = hasattr(TextResponse, "base_url")


def base_url(response: TextResponse) -> str:
    return response.base_url if HAS_BASE_URL else get_base_url(response)


def size_of(response: Response | None) -> int:
    """A response whose body went to a file has none."""
    return len(getattr(response, "body", b""))


def cached_selector(response: object) -> Selector | None:
    return getattr(response, "_cached_selector", None)


def cache_selector(response: TextResponse, selector: Selector | None) -> None:
    response._cached_selector = selector


def is_decoded(response: Response) -> bool:
    return getattr(response, "_cached_ubody", None) is not None


def has_fixed_encoding(response: Response) -> bool:
    return is_decoded(response) or getattr(response, "_base_url", None) is not None


def is_parsed_from_bytes(response: TextResponse) -> bool:
    """Whether its selector would now be made from the body, and not from the text."""
    if not parses_bytes() or is_decoded(response) or not response.body:
        return False
    return resolve_encoding(response.encoding) == "utf-8"


def parses_bytes() -> bool:
    return _sample().parses_bytes


def selector_outlives_response() -> bool:
    """Whether ``response.selector`` keeps its response alive."""
    return _sample().keeps_response


class _Habits(NamedTuple):
    parses_bytes: bool
    keeps_response: bool


@cache
def _sample() -> _Habits:
    page = HtmlResponse("http://a.test/", body=b"<p>", encoding="utf-8")
    selector = page.selector
    return _Habits(not is_decoded(page), page in gc.get_referents(selector))


def response_fields(response: Response) -> dict[str, Any]:
    """A response's attributes, a subclass's included, without the body and what derives from it."""
    # Reading these creates them, which must not look like a change later.
    _ = response.headers, response.flags
    fields = fields_of(response)
    del fields["_body"]
    for name, empty in _empty_caches().items():
        # A middleware may have edited the decoded JSON, so it can't be derived again.
        if name != _JSON_CACHE or fields.get(name) is empty:
            fields.pop(name, None)
    return fields


def changed_field(response: Response, fields: dict[str, Any]) -> str | None:
    """The name of an attribute that was assigned since ``fields`` was taken."""
    for name, value in response_fields(response).items():
        if name == _JSON_CACHE or (name in fields and fields[name] is value):
            continue
        if name not in _FROM_THE_HEAD:
            return name
        if value != getattr(rebuild_response(type(response), fields, response.body), name[1:]):
            return name[1:]
    return None


def rebuild_response(cls: type[Response], fields: dict[str, Any], body: bytes) -> Response:
    response = cls.__new__(cls)
    caches = _empty_caches() if issubclass(cls, TextResponse) else {}
    for name, value in {**caches, **fields, "_body": body}.items():
        object.__setattr__(response, name, value)
    return response


@cache
def _empty_caches() -> dict[str, Any]:
    return {name: getattr(TextResponse(""), name) for name in _CACHES}


def fields_of(instance: object) -> dict[str, Any]:
    """What an object keeps in its slots and its ``__dict__``."""
    cls: type = type(instance)
    fields = {}
    for name, slot in slots_of(cls).items():
        try:
            fields[name] = slot.__get__(instance)
        except AttributeError:
            continue
    if cls.__dictoffset__:
        fields.update(object.__getattribute__(instance, "__dict__"))
    return fields


@cache
def slots_of(cls: type) -> dict[str, Any]:
    members = (item for base in reversed(cls.__mro__) for item in vars(base).items())
    return {
        name: member
        for name, member in members
        if isinstance(member, MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    }


def self_test() -> bool:
    url = "http://a.test/"
    page = HtmlResponse(url, body=b'{"a": 1}', encoding="utf-8", request=Request(url))
    fields = response_fields(page)
    if cached_selector(page) is not None or is_decoded(page) or page.json() != {"a": 1}:
        return False
    if page.selector is not cached_selector(page) or not page.text or not is_decoded(page):
        return False
    if HAS_BASE_URL and not all(hasattr(page, name) for name in _FROM_THE_HEAD):
        return False
    copy: Any = rebuild_response(HtmlResponse, fields, page.body)
    same = all(getattr(copy, name) == getattr(page, name) for name in page.attributes)
    cache_selector(copy, page.selector)
    return same and copy.selector is page.selector and not changed_field(page, fields)
