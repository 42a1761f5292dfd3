"""Making a request without its constructor, and handing the fingerprinter its answer."""

from __future__ import annotations

import copy
import hashlib
import inspect
import itertools
import secrets
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from operator import attrgetter
from typing import Any

from lxml import etree
from scrapy import Request
from scrapy.http import Headers
from scrapy.utils import request as request_utils

from scrapy_offparse._compat.http import fields_of
from scrapy_offparse._compat.patches import Route

_STEPS = (
    "scrapy:Request __new__ __init__ _set_url",
    "scrapy.http.request safe_url_string",
    "scrapy.http:HtmlResponse follow urljoin base_url",
    "scrapy.http.response Request",
    "scrapy.http.response.text get_base_url urljoin",
)
FOLLOWING = Route(
    *_STEPS,
    "scrapy.utils.response get_base_url",
    "urllib.parse urljoin",
    through=("scrapy", "w3lib.url", "w3lib._url", "urllib"),
)
"""From a link to its request."""
FOLLOWING_IN_SHORT = Route(*_STEPS, "scrapy.spiders:CrawlSpider _build_request _requests_to_follow")
"""The usual places for a patch, few enough to check for each link."""
FINGERPRINTING = Route(
    "scrapy.utils.request:RequestFingerprinter",
    "scrapy.utils.request fingerprint",
    "w3lib.url canonicalize_url",
    through=("scrapy", "w3lib.url"),
)

_CONTAINERS = ("headers", "cb_kwargs", "cookies", "flags")
HAVE_IDS = "parent_id" in Request.attributes
"""From Scrapy 2.20 on, a request has an id, and names the request that it came from."""
_VALUES = ("method", "body", "encoding", "priority", "dont_filter", *["parent_id"] * HAVE_IDS)
_HOME = vars(sys.modules[Request.__module__])
_PROCESS_BITS, _COUNT_BITS = 48, 40
_values = attrgetter(*_VALUES)
_OF_EACH = ("_url", "_meta", "_id")
_HASHABLE = frozenset({str, bytes, int, float, bool, type(None)})

LINK_TEXT: Any = type(etree.XPath("string()")(etree.Element("a")))
"""The kind of text that lxml's own xpath() gives, which also points at its element."""

Maker = Callable[[str, dict[str, Any] | None], Request]


@cache
def _layout() -> tuple[int, Callable[[Request], tuple[Any, ...]]]:
    probe = Request("data:,")
    # Where Scrapy makes these on first use, the public names would make four objects for a link.
    names = (f"_{name}" if hasattr(probe, f"_{name}") else name for name in _CONTAINERS)
    return len(getattr(probe, "__dict__", ())), attrgetter(*names)


def shape(request: Request) -> tuple[Any, ...] | None:
    """Equal for two requests that differ only in URL and meta. None unless the request is bare:
    a plain Request that holds no container but its meta, and no header but its referrer.

    It holds only while `FOLLOWING_IN_SHORT` is stock.
    """
    attributes, containers = _layout()
    if type(request) is not Request or len(getattr(request, "__dict__", ())) != attributes:
        return None
    empty, values = containers(request), _values(request)
    referrer = _only_referrer(empty[0]) if empty[0] else ()
    if referrer is None or any(empty[1:]) or type(request.url) is not str:
        return None
    kinds = tuple(map(type, values))
    if not _HASHABLE.issuperset(kinds):
        return None
    callbacks = id(request.callback), id(request.errback)
    return callbacks, values, kinds, tuple(map(type, empty)), referrer


def _only_referrer(headers: Any) -> tuple[Any, ...] | None:
    values: Any = dict.get(headers, b"Referer") if type(headers) is Headers else None
    is_plain = type(values) is list and len(headers) == len(values) == 1
    return (values[0], headers.encoding) if is_plain and type(values[0]) is bytes else None


def maker(model: Request) -> Maker:
    """Makes copies of a bare request, each with a URL that is not normalised again."""
    fields = [item for item in fields_of(model).items() if item[0] not in _OF_EACH]
    fresh = [(name, value) for name, value in fields if isinstance(value, dict | list)]

    def make(url: str, meta: dict[str, Any] | None) -> Request:
        request = Request.__new__(Request)
        for name, value in fields:
            setattr(request, name, value)
        for name, value in fresh:
            setattr(request, name, copy.copy(value))
        request._url, request._meta = url, meta
        if HAVE_IDS:
            request._id = next(_HOME["_request_ids"])
        return request

    return make


def id_of(request: Request | None) -> int | None:
    return request.id if HAVE_IDS and request else None


def restore_id(request: Request, number: int) -> None:
    request._id = number


def with_parent(parent: int | None, output: Any) -> Any:
    """What Scrapy does to each of a callback's outputs, before any middleware sees it."""
    if isinstance(output, Request) and parent is not None and output.parent_id is None:
        output.parent_id = parent
    return output


def part_from_the_crawl(crawler: object) -> None:
    """In a worker, which would repeat the crawl's ids. Awaiting a request meets ``crawler``."""
    if HAVE_IDS:
        start = next(_HOME["_request_ids"]) ^ secrets.randbits(_PROCESS_BITS) << _COUNT_BITS
        _HOME["_request_ids"] = itertools.count(start)
        _HOME["_active_crawler"].set(crawler)


def is_awaitable(value: object) -> bool:
    """A request that a callback returns is its output, though it could be awaited."""
    return inspect.isawaitable(value) and not isinstance(value, Request)


def fingerprint_of_get(canonical_url: str) -> bytes:
    """The default fingerprint of a GET without a body, for a URL that JSON needn't escape."""
    text = f'{{"body": "", "headers": {{}}, "method": "GET", "url": "{canonical_url}"}}'
    return hashlib.sha1(text.encode()).digest()


def cache_fingerprint(request: Request, fingerprint: bytes) -> None:
    """Tell the default fingerprinter its answer for a request, which was found without meta."""
    if FINGERPRINTING.was_always_stock() and FINGERPRINTING.strings().isdisjoint(request.meta):
        request_utils._fingerprint_cache[request] = {_fingerprint_key(): fingerprint}


@cache
def _fingerprint_key() -> Any:
    probe = Request("data:,")
    request_utils.fingerprint(probe)
    (key,) = request_utils._fingerprint_cache[probe]
    return key


def ids_self_test() -> bool:
    if not HAVE_IDS:
        return True
    request = Request("data:,")
    is_counted = next(_HOME["_request_ids"]) > request.id == request._id
    return is_counted and isinstance(_HOME["_active_crawler"], ContextVar)


def self_test() -> bool:
    """Patched code is not bypassed, and so needn't act as we expect."""
    if not FOLLOWING_IN_SHORT.is_stock():
        return True
    url, fingerprint = "http://a.test/", request_utils.RequestFingerprinter().fingerprint
    make = maker(Request("data:,", priority=2))
    made, built = make(url, {"a": 1}), Request(url, priority=2, meta={"a": 1})
    dressed = Request(url + "#part", headers={"A": "b"}, meta={"c": 1}, cookies={"d": "e"})
    if set(Request.attributes) != {"url", "meta", "callback", "errback", *_VALUES, *_CONTAINERS}:
        return False
    if number := id_of(built):
        restore_id(made, number)
    if not shape(made) or fields_of(made) != fields_of(built) or make(url, None).meta != {}:
        return False
    cache_fingerprint(made, b"ours")
    return not shape(dressed) and (
        not FINGERPRINTING.was_always_stock()
        or (
            fingerprint(made) == b"ours"
            and fingerprint(dressed) == fingerprint(built) == fingerprint_of_get(url)
        )
    )
