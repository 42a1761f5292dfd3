"""The downloads of one crawl, and how a later crawl's requests are matched to them.

A URL can't identify a page: it may hold a port or a timestamp, and which of several links to it
gets past the duplicate filter depends on timing. So each request that a spider yields is given a
number, kept in its meta through redirects and retries, and filed under the page that yielded it.
"""

from __future__ import annotations

import copy
import pickle
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from scrapy import Request
from scrapy.http import Response, TextResponse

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
    fields: dict[str, Any]

    @classmethod
    def of(
        cls, request: Request, outcome: Response | BaseException, meta_before: set[str] | None
    ) -> Exchange:
        added = request.meta.keys() - meta_before if meta_before is not None else ()
        return cls(
            signature(request),
            intercepted=meta_before is None,
            meta=_portable({key: request.meta[key] for key in added}),
            outcome=next(kind for kind in type(outcome).__mro__ if _pickles(kind)),
            fields=_response_fields(outcome)
            if isinstance(outcome, Response)
            else _error_fields(outcome),
        )

    def play(self, request: Request) -> Response:
        request.meta.update(self.meta)
        if issubclass(self.outcome, Response):
            # It keeps its recorded URL, so relative links lead to recorded pages.
            return self.outcome(**copy.deepcopy(self.fields))
        # Exception constructors follow no convention.
        error = self.outcome.__new__(self.outcome)
        for name, value in self.fields.items():
            setattr(error, name, value)
        raise error


@dataclass
class Downloads:
    # A request's number is its index here.
    requests: list[Signature] = field(default_factory=list)
    children: dict[int, list[int]] = field(default_factory=dict)
    exchanges: dict[int, list[Exchange]] = field(default_factory=dict)

    def add(self, request: Request, parent: int) -> int:
        number = len(self.requests)
        self.requests.append(signature(request))
        self.children.setdefault(parent, []).append(number)
        return number


class Player:
    """Hands out each recorded page once, until it is rewound."""

    def __init__(self, recording: Downloads) -> None:
        self._recording = recording
        self._known = set(recording.requests)
        self._downloaded = {recording.requests[number]: number for number in recording.exchanges}
        self._by_parent: dict[tuple[int, Signature], list[int]] = {}
        for parent, numbers in recording.children.items():
            for number in numbers:
                self._by_parent.setdefault((parent, recording.requests[number]), []).append(number)
        self.rewind()

    def rewind(self) -> None:
        self.claimed: set[int] = set()
        self._yielded: Counter[int] = Counter()
        self._left = {number: list(trips) for number, trips in self._recording.exchanges.items()}

    def claim(self, request: Request, parent: int) -> int:
        """Return the number that this request had in the recording."""
        position = self._yielded[parent]
        self._yielded[parent] += 1
        for number in self._candidates(signature(request), parent, position):
            if number not in self.claimed:
                self.claimed.add(number)
                return number
        return UNKNOWN

    def _candidates(self, wanted: Signature, parent: int, position: int) -> list[int]:
        if same := self._by_parent.get((parent, wanted)):
            return same
        if wanted in self._known:
            # A spider that filters duplicates itself found the link on another page this time.
            return [self._downloaded[wanted]] if wanted in self._downloaded else []
        # The URL or the body changes from run to run.
        return self._recording.children.get(parent, [])[position : position + 1]

    def peek(self, request: Request) -> Exchange | None:
        left = self._left.get(request.meta[NUMBER])
        if not left:
            return None
        wanted = signature(request)
        return next((trip for trip in left if trip.signature == wanted), left[0])

    def play(self, request: Request, exchange: Exchange) -> Response:
        self._left[request.meta[NUMBER]].remove(exchange)
        return exchange.play(request)


def _response_fields(response: Response) -> dict[str, Any]:
    names = set(response.attributes) - {"request", "certificate", "encoding", "headers", "flags"}
    fields = _portable({name: getattr(response, name) for name in names})
    # Copies, because middlewares go on to change the originals.
    fields["headers"] = {name: list(response.headers.getlist(name)) for name in response.headers}
    fields["flags"] = list(response.flags)
    if isinstance(response, TextResponse) and b"Content-Encoding" not in response.headers:
        # Working the encoding out is part of a page's cost, so keep only one that was imposed.
        plain = TextResponse(response.url, headers=response.headers, body=response.body)
        if plain.encoding != response.encoding:
            fields["encoding"] = response.encoding
    return fields


def _error_fields(error: BaseException) -> dict[str, Any]:
    return {"args": (str(error),), **_portable({"args": error.args, **vars(error)})}


def _portable(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if _pickles(value)}


def _pickles(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True
