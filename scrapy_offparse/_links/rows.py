"""Brings requests back cheaply: fingerprinted, and the plain ones as rows of a table.

A page may yield thousands, most of which the duplicate filter drops. A row can be dropped before
it is ever made into a request.
"""

from __future__ import annotations

import marshal
import math
from collections.abc import Container
from typing import Any, NamedTuple
from urllib.parse import urlparse

from scrapy import Request
from scrapy.utils.request import fingerprint

from scrapy_offparse._compat import requests
from scrapy_offparse._guards.code.kinds import ATOMS, has_identity
from scrapy_offparse._links.following import Draft
from scrapy_offparse._links.urls import host_if_canonical
from scrapy_offparse._recording import Recording, Row

_FINGERPRINTS_KEPT = 20_000
_LONGEST_URL_KEPT = 512
_UNKNOWN = (None, None)


class Rows(NamedTuple):
    models: list[Request]
    data: bytes
    fingerprints: dict[int, bytes]
    """Of the requests that are not rows, by index among the outputs."""

    def restore(self, recording: Recording, *, fingerprints: bool) -> None:
        for index, digest in self.fingerprints.items() if fingerprints else ():
            requests.cache_fingerprint(recording.outputs[index], digest)
        makers = [requests.maker(model) for model in self.models]
        shared = [{k: v for k, v in m.meta.items() if v is not None} for m in self.models]

        def build(row: Row) -> Request:
            model, url, meta, link_texts, digest, _, number = row
            meta.update(shared[model])
            for key in link_texts:
                meta[key] = requests.LINK_TEXT(meta[key])
            request = makers[model](url, meta)
            if number:
                requests.restore_id(request, number)
            if digest and fingerprints:
                requests.cache_fingerprint(request, digest)
            return request

        recording.rows, recording.models = marshal.loads(self.data), self.models
        recording.build = build


class Tabulator:
    def __init__(self) -> None:
        self._known: dict[tuple[str, str], tuple[bytes | None, str | None]] = {}

    def tabulate(
        self, outputs: list[Any], sent: Container[int] | None, fingerprints: bool
    ) -> tuple[list[Any], Rows, set[int]]:
        """The outputs with None for each row, the rows, and the ids of what went into them.

        ``sent`` is None if every request has to travel as an object.
        """
        rest, digests = list(outputs), {}
        moved: set[int] = set()
        rows: dict[int, Row] = {}
        models: list[Request] = []
        shapes: dict[object, int] = {}
        is_stock = requests.FOLLOWING_IN_SHORT.is_stock()

        def model_of(
            key: object, request: Request, meta: dict[str, Any], new: tuple[str, ...]
        ) -> int:
            # A row would hold a copy of a value that came from the other side; a model needn't.
            shared = {
                name: value
                for name, value in meta.items()
                if name not in new and has_identity(value) and _is_shared(value, sent)
            }
            key = key, *shared, *map(id, shared.values())
            if key not in shapes:
                shapes[key] = len(models)
                models.append(requests.maker(request)("data:,", dict.fromkeys(meta) | shared))
            return shapes[key]

        for index, output in enumerate(outputs):
            if type(output) is Draft and sent is not None and (meta := _plain(output.meta)):
                url, request = output.url, output.model
                identity = self._identify(request, url) if fingerprints else _UNKNOWN
                model = model_of(request, request, *meta)
                rest[index], rows[index] = None, (model, url, *meta, *identity, None)
                continue
            if type(output) is Draft:
                output = rest[index] = output.request()
            if not isinstance(output, Request):
                continue
            is_filtered = fingerprints and _is_filtered_plainly(output)
            digest, host = self._identify(output, output.url) if is_filtered else _UNKNOWN
            is_own = sent is not None and id(output) not in sent and id(output) not in moved
            if (
                is_own
                and is_stock
                and (shape := requests.shape(output))
                and (meta := _plain(output.meta))
            ):
                model = model_of((shape, *meta[0]), output, *meta)
                row = model, output.url, *meta, digest, host, requests.id_of(output)
                rest[index], rows[index] = None, row
                moved.update((id(output), id(output.meta)))
                if shape[-1]:
                    moved.add(id(output.headers))
            elif digest:
                digests[index] = digest
        return rest, Rows(models, marshal.dumps(rows), digests), moved

    def _identify(self, request: Request, url: str) -> tuple[bytes | None, str | None]:
        """The fingerprint and host of a request like this one, for that URL."""
        if request.body or len(url) > _LONGEST_URL_KEPT:
            return _identify(request, url)
        # Most links on a site were seen before, and a fingerprint ignores the fragment.
        key = method, address = request.method, url.partition("#")[0]
        if not (identity := self._known.get(key)):
            if len(self._known) >= _FINGERPRINTS_KEPT:
                self._known.clear()
            if method == "GET" and (host := host_if_canonical(address)):
                identity = requests.fingerprint_of_get(address), host
            self._known[key] = identity = identity or _identify(request, url)
        return identity


def _is_shared(atom: object, sent: Container[int] | None) -> bool:
    return id(atom) in (sent or ()) or (type(atom) is float and not math.isfinite(atom))


def _is_filtered_plainly(request: Request) -> bool:
    is_odd = type(request.method) is not str or "verbatim_url" in request.meta
    return not request.dont_filter and not is_odd


def _identify(request: Request, url: str) -> tuple[bytes | None, str | None]:
    try:
        parts = urlparse(url)
        # A copy, since the callback may have fingerprinted the request and then changed it.
        fresh = requests.maker(request)(url, None)
        return fingerprint(fresh), parts.hostname if parts.port != 0 else None
    except (AttributeError, TypeError, ValueError):  # Scrapy meets the same error
        return _UNKNOWN


def _plain(meta: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]] | None:
    """A request's meta and its keys for link texts, if a row can hold all there is to it."""
    plain, link_texts = {}, []
    for key, value in meta.items():
        if type(value) is requests.LINK_TEXT:
            link_texts.append(key)
            value = str(value)
        if type(key) is not str or type(value) not in ATOMS:
            return None
        plain[key] = value
    return plain, tuple(link_texts)
