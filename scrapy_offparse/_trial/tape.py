"""The downloads of one crawl, and how a later crawl's requests are matched to them.

A URL can't identify a page, since it may hold a timestamp. So each request that reaches the queue
gets a number, kept in its meta through redirects and retries, and filed under its parent page.
"""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.http import Response

from scrapy_offparse._compat.http import rebuild_response, response_fields

NUMBER, PARENT = "offparse_trial_page", "offparse_trial_parent"
# A request's parent, then its method, URL and body.
Origin = tuple[int | None, tuple[str, str, bytes]]


def origin(request: Request) -> Origin:
    return request.meta.get(PARENT), (request.method, request.url, request.body)


class Exchange(NamedTuple):
    """One trip to the downloader."""

    # A middleware answered, perhaps over a connection of its own, before the downloader could.
    intercepted: bool
    # For what the downloader added, such as download_latency.
    meta: dict[str, Any]
    kind: Any
    # Pickled at once, because middlewares go on to change the originals.
    fields: bytes
    body: bytes

    @classmethod
    def of(cls, request: Request, outcome: Response | Exception, intercepted: bool) -> Exchange:
        kind = next(kind for kind in type(outcome).__mro__ if _pickles(kind))
        if isinstance(outcome, Response):
            fields = {**response_fields(outcome), "request": None}
        else:
            fields = {"args": outcome.args if _pickles(outcome.args) else (), **vars(outcome)}
        # A base that stands in for a class that doesn't pickle may have only its own slots.
        names = (name for name in fields if kind.__dictoffset__ or hasattr(kind, name))
        kept = pickle.dumps(
            {name: fields[name] if _pickles(fields[name]) else None for name in names}
        )
        meta = {key: value for key, value in request.meta.items() if type(value) in (str, float)}
        return cls(intercepted, meta, kind, kept, getattr(outcome, "body", b""))

    def play(self, request: Request) -> Response:
        request.meta.update(self.meta | request.meta)
        if issubclass(self.kind, Response):
            # It keeps its recorded URL, so relative links lead to recorded pages.
            return rebuild_response(self.kind, pickle.loads(self.fields), self.body)
        # Exception constructors follow no convention.
        error = self.kind.__new__(self.kind)
        error.__setstate__(pickle.loads(self.fields))
        raise error


class Tape:
    def __init__(self) -> None:
        self.requests = 0
        # In the order of the download.
        self.exchanges: dict[int, list[Exchange]] = {}
        # The fingerprint of each request that the duplicate filter dropped.
        self.duplicates: dict[Origin, bytes] = {}
        # By origin, by method, URL and body alone, and by parent alone.
        self.numbers: dict[object, list[int]] = {}
        self._claimed: set[int] = set()

    def add(self, request: Request) -> int:
        parent, signature = key = origin(request)
        is_robots = request.meta.get("dont_obey_robotstxt") and "/robots.txt" in request.url
        for each in (key, signature, parent) if not is_robots else ():
            self.numbers.setdefault(each, []).append(self.requests)
        self.requests += 1
        return self.requests - 1

    def claim(self, request: Request) -> int:
        """Return the number that this request had in the recording, or -1."""
        parent, signature = key = origin(request)
        # A spider that filters duplicates itself may find a link on another page this time. If
        # the URL or the body changes from run to run, the page's next request stands in.
        numbers = next(filter(None, map(self.numbers.get, (key, signature, parent))), [])
        self._claimed.add(number := next((n for n in numbers if n not in self._claimed), -1))
        return number


def _pickles(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:  # pickling runs the value's own code, which may raise anything
        return False
    return True
