"""From bytes to the tree that parsel would build, and from that tree to ``response.selector``."""

from __future__ import annotations

import hashlib
import time
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple, TypeGuard

import parsel
from lxml import etree
from scrapy import Request, Selector
from scrapy.http import HtmlResponse, Response, TextResponse, XmlResponse

from scrapy_offparse._compat import http
from scrapy_offparse._stats import logger

_SOURCES = ("selector", "text", "encoding", "body", "url", "base_url")
_EDGE = 256
_UNUSED_IN_A_ROW, _TRIED_ONE_IN = 8, 16
_LARGEST_LEFT_TO_THE_POOL = 1 << 20  # the next parse may be long in coming


def is_markup(response: Response) -> TypeGuard[TextResponse]:
    """Whether the response has a tree, made in Scrapy's usual way."""
    cls = type(response)
    return isinstance(response, HtmlResponse | XmlResponse) and all(
        getattr(cls, name, None) is getattr(TextResponse, name, None) for name in _SOURCES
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
        is_from_bytes = http.is_parsed_from_bytes(response)
        text, base_url = response.text, http.base_url(response)
        if not http.PARSING.is_stock():
            return None
        # scrapy.Selector would add itself to trackref, which the reactor may be listing.
        if is_from_bytes or _parses_alike(response):
            selector = parsel.Selector(body=response.body, type=kind, base_url=base_url)
        else:
            selector = parsel.Selector(text=text, type=kind, base_url=base_url)
    except Exception:  # the callback meets the same error when it asks for the tree
        logger.debug("Parsing %s in a thread failed.", response, exc_info=True)
        return None
    return selector.root if selector.type == kind else None


def _kind(response: TextResponse) -> Any:
    return "xml" if isinstance(response, XmlResponse) else "html"


def _parses_alike(response: TextResponse) -> bool:
    """Whether stripping and encoding the text again would only give the body back."""
    body = response.body
    # Invalid bytes leave U+FFFD in the text. A BOM fails the test for "<".
    if response.encoding != "utf-8" or "\ufffd" in response.text or b"\0" in body:
        return False
    return body[:_EDGE].lstrip()[:1] == b"<" and body[-_EDGE:].rstrip()[-1:] == b">"


class _Basis(NamedTuple):
    """What a tree depends on."""

    body: bytes
    encoding: str
    base_url: str
    needs_bytes: bool
    """Whether it may be from the bytes, and the text would have given another."""

    def holds_for(self, response: TextResponse) -> bool:
        """This fixes the response's encoding, as asking for its selector does in Scrapy."""
        if response.body is not self.body:
            return False
        if self.needs_bytes and http.is_decoded(response) and http.parses_bytes():
            return False
        return http.base_url(response) == self.base_url and response.encoding == self.encoding


class TreeUsage:
    """Learns whether a callback uses the trees that are built for it."""

    def __init__(self, spent: deque[Any]) -> None:
        self.spent = spent
        """Trees that are done with, for the next parse to free.

        Freeing touches every node, and so does reusing the memory. Both cost far less on the core
        that built the tree than back and forth with the reactor's.
        """
        self.unused_in_a_row = 0
        self.was_ever_used = False
        self._skipped = 0

    def wants_large_tree(self, response: Response) -> bool:
        """It takes ten times the body or more, and large XML is mostly read as a stream."""
        is_likely = self.was_ever_used or not isinstance(response, XmlResponse)
        return is_likely and not self.unused_in_a_row

    def wants_tree(self) -> bool:
        """Now and then in any case, to notice a callback that has begun to use them."""
        self._skipped += self.unused_in_a_row >= _UNUSED_IN_A_ROW
        return self.unused_in_a_row < _UNUSED_IN_A_ROW or not self._skipped % _TRIED_ONE_IN


class _Prebuilt(Selector):
    """A selector that notices its first use, and holds its response weakly.

    Before Scrapy 2.20 its own makes a cycle with the response, which waits for the collector.
    """

    __slots__ = (
        "_basis",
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
            self._usage.unused_in_a_row, self._usage.was_ever_used = 0, True
            response = self._owner()
            if response and not http.PARSING.is_stock():  # patched since the tree was built
                http.cache_selector(response, None)
                own = response.selector
                self._root, self.type, self.namespaces = own.root, own.type, own.namespaces
            elif response and not self._basis.holds_for(response):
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

    _basis: _Basis
    _is_small: bool
    seconds: float
    _usage: TreeUsage
    used: bool


_Prebuilt.__name__ = Selector.__name__  # for repr()


def build(
    response: TextResponse, source: TextResponse, request: Request | None, usage: TreeUsage
) -> float | None:
    """Give the response its tree, in a pool thread. Returns the CPU time, or None on failure."""
    with suppress(IndexError):
        while True:  # one at a time, so that the reactor can have the GIL in between
            usage.spent.pop()
    start = time.thread_time()
    was_decoded = http.is_decoded(source)
    if (root := parse(source)) is None:
        return None
    seconds = time.thread_time() - start
    # Someone on the reactor may have asked for the selector meanwhile.
    if http.cached_selector(response) is None:
        needs_bytes = not was_decoded and not _parses_alike(source)
        basis = _Basis(source.body, source.encoding, http.base_url(source), needs_bytes)
        _attach(response, request, root, usage, basis, seconds)
    return seconds


def _attach(
    response: TextResponse,
    request: Request | None,
    root: Any,
    usage: TreeUsage,
    basis: _Basis,
    seconds: float,
) -> None:
    selector = object.__new__(_Prebuilt)
    selector._basis, selector.seconds = basis, seconds
    selector._usage, selector.used = usage, False
    selector._is_small = len(response.body) <= _LARGEST_LEFT_TO_THE_POOL
    Selector.__init__(selector, root=root, type=_kind(response))
    selector._owner, selector._remains = weakref.ref(response), ()
    if http.selector_outlives_response():
        fields = {**http.response_fields(response), "request": response.request or request}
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
