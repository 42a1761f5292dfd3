"""The downloads of one crawl, and how a later crawl's requests are matched to them.

A URL can't identify a page: it may hold a port or a timestamp, and which of several links to it
gets past the duplicate filter depends on timing. So each request that a spider yields is given a
number, kept in its meta through redirects and retries, and filed under the page that yielded it.
"""

from __future__ import annotations

import pickle
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.http import Response

from scrapy_offparse._compat.http import rebuild_response, response_fields

NUMBER = "offparse_trial_page"

# Parents of the requests that come from no page.
START = -1
SCHEDULED = -2  # by engine.crawl(), or by an errback after a failed download
INLINE = -3  # by engine.download_async()
# The number of a request that the recording doesn't have.
UNKNOWN = -4

Signature = tuple[str, str, bytes]


def signature(request: Request) -> Signature:
    return request.method, request.url, request.body


@dataclass
class Exchange:
    """One trip to the downloader."""

    signature: Signature
    # A middleware answered, perhaps over a connection of its own, before the downloader could.
    intercepted: bool
    # What the downloader added, such as download_latency.
    meta: dict[str, Any]
    outcome: type[Response] | type[BaseException]
    # Pickled at once, because middlewares go on to change the originals, in each lap too.
    fields: bytes
    body: bytes

    @classmethod
    def of(
        cls, request: Request, outcome: Response | BaseException, meta_before: set[str] | None
    ) -> Exchange:
        added = request.meta.keys() - meta_before if meta_before is not None else ()
        kind = next(kind for kind in type(outcome).__mro__ if _pickles(kind))
        if isinstance(outcome, Response):
            fields, body = _detached(response_fields(outcome), kind), outcome.body
        else:
            fields, body = _error_fields(outcome), b""
        return cls(
            signature(request),
            intercepted=meta_before is None,
            meta=_portable({key: request.meta[key] for key in added}),
            outcome=kind,
            fields=pickle.dumps(fields),
            body=body,
        )

    def play(self, request: Request) -> Response:
        request.meta.update(self.meta)
        fields = pickle.loads(self.fields)
        if issubclass(self.outcome, Response):
            # It keeps its recorded URL, so relative links lead to recorded pages.
            return rebuild_response(self.outcome, fields, self.body)
        # Exception constructors follow no convention.
        error = self.outcome.__new__(self.outcome)
        for name, value in fields.items():
            setattr(error, name, value)
        raise error


@dataclass
class Downloads:
    # A request's number is its index here.
    requests: list[Signature] = field(default_factory=list)
    fingerprints: list[bytes] = field(default_factory=list)
    children: dict[int, list[int]] = field(default_factory=dict)
    exchanges: dict[int, list[Exchange]] = field(default_factory=dict)

    def add(self, request: Request, parent: int, fingerprint: bytes) -> int:
        number = len(self.requests)
        self.requests.append(signature(request))
        self.fingerprints.append(fingerprint)
        self.children.setdefault(parent, []).append(number)
        return number


class Player:
    """Hands out each recorded page once, until it is rewound."""

    def __init__(self, recording: Downloads) -> None:
        self._recording = recording
        self._known = set(recording.requests)
        self._downloaded = {recording.requests[number]: number for number in recording.exchanges}
        self._winners = {recording.fingerprints[number]: number for number in recording.exchanges}
        self._copies = Counter(recording.fingerprints)
        self._by_parent: dict[tuple[int, Signature], list[int]] = {}
        for parent, numbers in recording.children.items():
            for number in numbers:
                self._by_parent.setdefault((parent, recording.requests[number]), []).append(number)
        self.rewind()

    def rewind(self) -> None:
        self.claimed: set[int] = set()
        self.admitted: set[int] = set()
        self._latest: dict[int, int] = {}
        self._left = {number: list(trips) for number, trips in self._recording.exchanges.items()}

    def claim(self, request: Request, parent: int) -> int:
        """Return the number that this request had in the recording."""
        for number in self._candidates(signature(request), parent):
            if number not in self.claimed:
                self.claimed.add(number)
                self._latest[parent] = number
                return number
        return UNKNOWN

    def is_early(self, number: int) -> bool:
        """Whether a duplicate would now get past the filter in place of the recorded request."""
        if number < 0 or number in self._recording.exchanges:
            return False
        winner = self._winners.get(self._recording.fingerprints[number])
        return winner is not None and winner not in self.admitted

    def _candidates(self, wanted: Signature, parent: int) -> list[int]:
        if same := self._by_parent.get((parent, wanted)):
            return same
        if wanted in self._known:
            # A spider that filters duplicates itself found the link on another page this time.
            return [self._downloaded[wanted]] if wanted in self._downloaded else []
        # The URL or the body changes from run to run.
        recording, host = self._recording, urlsplit(wanted[1]).netloc
        later = [n for n in recording.children.get(parent, []) if n > self._latest.get(parent, -1)]
        # Duplicates and offsite requests before it may have been sifted out.
        likely = (
            n
            for n in later
            if (n in recording.exchanges or self._copies[recording.fingerprints[n]] == 1)
            and urlsplit(recording.requests[n][1]).netloc == host
        )
        return [next(likely, later[0])] if later else []

    def peek(self, request: Request) -> Exchange | None:
        left = self._left.get(request.meta[NUMBER])
        if not left:
            return None
        wanted = signature(request)
        return next((trip for trip in left if trip.signature == wanted), left[0])

    def play(self, request: Request, exchange: Exchange) -> Response:
        self._left[request.meta[NUMBER]].remove(exchange)
        response = exchange.play(request)
        # The recording, and not the order of this lap, says whether a redirect is a duplicate.
        request.dont_filter |= 300 <= response.status < 400 or bool(self.peek(request))
        return response


def _detached(fields: dict[str, Any], kind: type) -> dict[str, Any]:
    """A response's fields, with None for the request and for whatever else is live."""
    return {
        name: value if name != "request" and _pickles(value) else None
        for name, value in fields.items()
        # A base that stands in for a class that doesn't pickle may have only its own slots.
        if kind.__dictoffset__ or hasattr(kind, name)
    }


def _error_fields(error: BaseException) -> dict[str, Any]:
    return {"args": (str(error),), **_portable({"args": error.args, **vars(error)})}


def _portable(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if _pickles(value)}


def _pickles(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:  # pickling runs the value's own code, which may raise anything
        return False
    return True
