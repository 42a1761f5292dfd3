"""From bytes to the tree that parsel would build, and from that tree to ``response.selector``."""

from __future__ import annotations

import hashlib
import time
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, TypeGuard

import parsel
from lxml import etree
from scrapy import Request, Selector
from scrapy.http import HtmlResponse, Response, TextResponse, XmlResponse
from scrapy.utils.response import get_base_url

from scrapy_offparse._compat import http
from scrapy_offparse._stats import logger

_SOURCES = ("selector", "text", "encoding", "body", "url")
_EDGE = 256
_UNUSED_IN_A_ROW = 8
_LARGEST_LEFT_TO_THE_POOL = 1 << 20  # the next parse may be long in coming


def is_markup(response: Response) -> TypeGuard[TextResponse]:
    """Whether the response has a tree, made in Scrapy's usual way."""
    cls = type(response)
    return isinstance(response, HtmlResponse | XmlResponse) and all(
        getattr(cls, name) is getattr(TextResponse, name) for name in _SOURCES
    )


def source_of(response: TextResponse) -> TextResponse:
    """What a thread may parse. Decoding fixes the encoding, so until then it gets a copy."""
    if http.is_decoded(response):
        return response
    fields = {**http.response_fields(response), "request": None}
    copy: Any = http.rebuild_response(type(response), fields, response.body)
    copy.headers = response.headers.copy()
    return copy  # type: ignore[no-any-return]


def parse(response: TextResponse) -> Any:
    """The root element, or None if the page is best left to ``response.selector`` itself.

    parsel makes the parser, in the calling thread, and no other thread or page ever uses it.
    """
    kind = _kind(response)
    try:
        text, base_url = response.text, get_base_url(response)
        if not http.PARSING.is_stock():
            return None
        # scrapy.Selector would add itself to trackref, which the reactor may be listing.
        if body := _as_parsel_encodes(response, text):
            selector = parsel.Selector(body=body, type=kind, base_url=base_url)
        else:
            selector = parsel.Selector(text=text, type=kind, base_url=base_url)
    except Exception:  # the callback meets the same error when it asks for the tree
        logger.debug("Parsing %s in a thread failed.", response, exc_info=True)
        return None
    return selector.root if selector.type == kind else None


def _kind(response: TextResponse) -> Any:
    return "xml" if isinstance(response, XmlResponse) else "html"


def _as_parsel_encodes(response: TextResponse, text: str) -> bytes | None:
    """The body, if stripping and encoding the text again would only give the same bytes back."""
    body = response.body
    # Invalid bytes leave U+FFFD in the text. A BOM fails the test for "<".
    if response.encoding != "utf-8" or "\ufffd" in text or b"\0" in body:
        return None
    if body[:_EDGE].lstrip()[:1] == b"<" and body[-_EDGE:].rstrip()[-1:] == b">":
        return body
    return None


class TreeUsage:
    """Learns whether a callback uses the trees that are built for it."""

    def __init__(self, spent: deque[Any]) -> None:
        self.spent = spent
        """Trees that are done with, for the next parse to free.

        Freeing touches every node, and so does reusing the memory. Both cost far less on the core
        that built the tree than back and forth with the reactor's.
        """
        self.unused_in_a_row = 0
        self._skipped: deque[weakref.ref[Response]] = deque(maxlen=32)

    def wants_tree(self, response: Response) -> bool:
        # A response that parsed by itself is in a reference cycle, so it lingers to be seen here.
        if any(http.cached_selector(skipped()) is not None for skipped in self._skipped):
            self._skipped.clear()
            self.unused_in_a_row = 0
        if self.unused_in_a_row < _UNUSED_IN_A_ROW:
            return True
        self._skipped.append(weakref.ref(response))
        return False


class _Prebuilt(Selector):
    """A selector that notices its first use, and holds its response weakly.

    Scrapy's own makes a cycle with the response, so each tree waits for the cycle collector.
    """

    __slots__ = (
        "_encoding",
        "_is_small",
        "_owner",
        "_remains",
        "_root",
        "_usage",
        "seconds",
        "used",
    )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # parsel makes the results of a query with self.__class__.
        return Selector

    @property
    def root(self) -> Any:
        if not self.used:
            self.used = True
            self._usage.unused_in_a_row = 0
            response = self._owner()
            if response and not http.PARSING.is_stock():  # patched since the tree was built
                http.cache_selector(response, None)
                own = response.selector
                self._root, self.type, self.namespaces = own.root, own.type, own.namespaces
            # This decodes the response, as asking for its selector does under stock Scrapy.
            elif response and self._encoding and _encoding_once_decoded(response) != self._encoding:
                self._root = Selector(response).root
        return self._root

    @root.setter
    def root(self, root: Any) -> None:
        self._root = root

    @property
    def response(self) -> Any:
        response = self._owner()
        if response is None and self._remains:
            self.response = response = http.rebuild_response(*self._remains)
            http.cache_selector(response, self)  # type: ignore[arg-type]
        return response

    @response.setter
    def response(self, response: Any) -> None:
        self._owner: Any = lambda: response
        self._remains: tuple[Any, ...] = ()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Under stock Scrapy, a response has no selector to copy until one is asked for."""
        return super().__reduce_ex__(protocol) if self.used else (type(None), ())

    def __del__(self) -> None:
        if not self.used:
            self._usage.unused_in_a_row += 1
        if self._is_small:
            self._usage.spent.append(self._root)

    _encoding: str | None
    _is_small: bool
    seconds: float
    _usage: TreeUsage
    used: bool


_Prebuilt.__name__ = Selector.__name__  # for repr()


def _encoding_once_decoded(response: TextResponse) -> str:
    get_base_url(response)
    return response.encoding


def build(
    response: TextResponse, source: TextResponse, request: Request | None, usage: TreeUsage
) -> float | None:
    """Give the response its tree, in a pool thread. Returns the CPU time, or None on failure."""
    with suppress(IndexError):
        while True:  # one at a time, so that the reactor can have the GIL in between
            usage.spent.pop()
    start = time.thread_time()
    root = parse(source)
    seconds = time.thread_time() - start
    # Someone on the reactor may have asked for the selector meanwhile.
    if root is not None and http.cached_selector(response) is None:
        _attach(
            response, request, root, usage, None if source is response else source.encoding, seconds
        )
    return None if root is None else seconds


def _attach(
    response: TextResponse,
    request: Request | None,
    root: Any,
    usage: TreeUsage,
    encoding: str | None,
    seconds: float,
) -> None:
    selector = object.__new__(_Prebuilt)
    selector._encoding, selector.seconds = encoding, seconds
    selector._usage, selector.used = usage, False
    selector._is_small = len(response.body) <= _LARGEST_LEFT_TO_THE_POOL
    Selector.__init__(selector, root=root, type=_kind(response))
    fields = http.response_fields(response)
    fields["request"] = response.request or request
    selector._owner = weakref.ref(response)
    selector._remains = (type(response), fields, response.body)
    http.cache_selector(response, selector)


def was_used(response: Response) -> bool:
    """Whether any code has had the response's tree, and so may have edited it."""
    selector = http.cached_selector(response)
    if type(selector) is _Prebuilt:
        return selector.used or selector.namespaces != Selector(root=None).namespaces
    return selector is not None


def seconds_saved(response: Response) -> float:
    """The time of a parse that a thread did for code that went on to use the tree."""
    selector = http.cached_selector(response)
    return selector.seconds if type(selector) is _Prebuilt and selector.used else 0.0


def digest(response: TextResponse) -> bytes:
    """Equal for two responses only if their selectors answer every query alike."""
    selector = response.selector
    if selector.type in ("html", "xml"):
        content = etree.tostring(selector.root.getroottree(), encoding="utf-8")
    else:
        content = ascii(selector.root).encode()
    checksum = hashlib.sha256(content)
    checksum.update(ascii((selector.type, selector.namespaces)).encode())
    return checksum.digest()
