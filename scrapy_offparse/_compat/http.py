"""A response's private fields and caches."""

from __future__ import annotations

from functools import cache
from types import MemberDescriptorType
from typing import Any

from scrapy import Request, Selector
from scrapy.http import HtmlResponse, Response, TextResponse

from scrapy_offparse._compat.patches import Route

PARSING = Route(
    "scrapy.http:HtmlResponse selector",
    "scrapy.http:XmlResponse selector",
    "scrapy Selector",
    "scrapy.selector:Selector __init__",
    "parsel Selector",
    "parsel.selector:SafeXMLParser __init__",
    "lxml.html:HTMLParser __init__",
    "scrapy.utils.response get_base_url",
    through=("scrapy", "parsel", "w3lib.encoding"),
)
"""From a response to its tree."""

_JSON_CACHE = "_cached_decoded_json"
_CACHES = ("_cached_benc", "_cached_ubody", "_cached_selector", _JSON_CACHE)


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
        if name != _JSON_CACHE and (name not in fields or fields[name] is not value):
            return name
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
    if page.selector is not cached_selector(page) or not is_decoded(page):
        return False
    copy: Any = rebuild_response(HtmlResponse, fields, page.body)
    same = all(getattr(copy, name) == getattr(page, name) for name in page.attributes)
    cache_selector(copy, page.selector)
    return same and copy.selector is page.selector and not changed_field(page, fields)
