"""Brings requests back cheaply: fingerprinted, and the plain ones as rows of a table.

A page may yield thousands, most of which the duplicate filter drops. Unpickled all at once, they
live long enough to burden the reactor's collector. Built from rows as they are needed, they don't.
"""

from __future__ import annotations

import marshal
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from lxml import etree
from scrapy import Request
from scrapy.utils.request import fingerprint

from scrapy_offparse._compat import http as _scrapy
from scrapy_offparse._output.recording import Recording
from scrapy_offparse._process.wire.pickling import References
from scrapy_offparse._state.watch import ATOMS

_SHARED = ("callback", "errback", "method", "body", "encoding", "priority", "dont_filter")
_shared_of = attrgetter(*_SHARED)
_LinkText = etree._ElementUnicodeResult
_WORTH_A_TABLE = 8
_FINGERPRINTS_KEPT = 20_000
_LONGEST_URL_KEPT = 512


class Table(NamedTuple):
    kinds: list[tuple[Any, ...]]
    """What many requests have in common."""
    rows: bytes
    """By index among the outputs: kind, URL, meta, and the keys whose text is lxml's."""
    fingerprints: dict[int, bytes]
    """Of the requests that are not rows."""

    def restore(self, recording: Recording) -> None:
        for index, digest in self.fingerprints.items():
            _scrapy.cache_fingerprint(recording.outputs[index], digest)
        makers: dict[int, Any] = {}

        def build(row: Any) -> Request:
            kind, url, meta, link_texts, digest = row
            if kind not in makers:
                model = Request("data:,", **dict(zip(_SHARED, self.kinds[kind], strict=True)))
                makers[kind] = _scrapy.request_maker(model)
            for key in link_texts:
                meta[key] = _LinkText(meta[key])
            request: Request = makers[kind](url, meta)
            if digest:
                _scrapy.cache_fingerprint(request, digest)
            return request

        recording.rows, recording.build = marshal.loads(self.rows), build


class Tabulator:
    def __init__(self) -> None:
        self._fingerprints: dict[tuple[str, str], bytes] = {}

    def tabulate(
        self, outputs: list[Any], lent: References | None, fingerprints: bool
    ) -> tuple[list[Any], Table, set[int]]:
        """The outputs with None for each row, the table, and the ids of the requests in it.

        ``lent`` is None if every request has to travel as an object.
        """
        rest, rows, digests, moved = list(outputs), {}, {}, set()
        kinds: dict[tuple[Any, ...], tuple[int, tuple[Any, ...]]] = {}
        for index, output in enumerate(outputs):
            if not isinstance(output, Request):
                continue
            digest = self._fingerprint(output) if fingerprints else None
            is_own = lent is not None and id(output) not in lent and id(output) not in moved
            if is_own and len(outputs) >= _WORTH_A_TABLE and (meta := _plain_meta(output)):
                shared = _shared_of(output)
                key = (id(shared[0]), id(shared[1]), *shared[2:])
                kind = kinds.setdefault(key, (len(kinds), shared))[0]
                rest[index], rows[index] = None, (kind, output.url, *meta, digest)
                moved.add(id(output))
            elif digest:
                digests[index] = digest
        table = Table([shared for _, shared in kinds.values()], marshal.dumps(rows), digests)
        return rest, table, moved

    def _fingerprint(self, request: Request) -> bytes | None:
        if request.dont_filter or "verbatim_url" in request.meta:
            return None
        with suppress(Exception):  # the scheduler meets the same error
            if request.body or len(request.url) > _LONGEST_URL_KEPT:
                return fingerprint(request)
            # Most links on a site were seen before, and a fingerprint ignores the fragment.
            key = (request.method, request.url.partition("#")[0])
            if key not in self._fingerprints:
                if len(self._fingerprints) >= _FINGERPRINTS_KEPT:
                    self._fingerprints.clear()
                self._fingerprints[key] = fingerprint(request)
            return self._fingerprints[key]
        return None


def _plain_meta(request: Request) -> tuple[dict[str, Any], tuple[str, ...]] | None:
    """A request's meta and its keys for link texts, if a row can hold all there is to it."""
    if not _scrapy.is_bare_request(request):
        return None
    meta, link_texts = {}, []
    for key, value in request.meta.items():
        if type(value) is _LinkText:
            link_texts.append(key)
            value = str(value)
        if type(key) is not str or type(value) not in ATOMS:
            return None
        meta[key] = value
    return meta, tuple(link_texts)
