"""What the command and the processes of its crawls tell each other, and how two crawls compare."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

DOWNLOAD, STOCK, THREAD, AUTO = "download", "stock", "thread", "auto"
# With fewer pages, a few odd ones decide the figures.
ENOUGH_PAGES = 20
MAKES_REQUESTS = "makes requests of its own"
DROPPED = "(dropped)"

# What a share of the reactor's time goes to: its kind and name.
Part = tuple[str, str]
DOWNLOADS: Part = "downloads", "Downloads"


class TrialError(Exception):
    """The trial can't go on, for a reason that the user should read."""


class CrawlSpec(NamedTuple):
    spider: str
    pages: int
    arguments: dict[str, str]
    settings: dict[str, str]
    # The pipelines that earlier replays were stopped for, with the reason.
    unsafe: dict[str, str]
    tape: bytes = b""
    mode: str = DOWNLOAD
    # Replay only these pages. Under stock Scrapy, take them one at a time in this order.
    only: tuple[int, ...] = ()


class PageOutput(NamedTuple):
    url: str
    callback: str
    # Each "item", "request" and "error", as text by field.
    outputs: dict[str, list[dict[str, str]]]


class Timing(NamedTuple):
    """Of a crawl after its warm-up. The first five are seconds for each page."""

    elapsed: float
    idle: float
    reactor_cpu: float
    other_cpu: float
    parts: dict[Part, float]
    worst_stall: float
    warm_up: float
    memory: float
    other_load: float


@dataclass
class Crawled:
    # By number, in the order in which their callbacks finished.
    pages: dict[int, PageOutput] = field(default_factory=dict)
    # For each response that reached a callback: that callback's name.
    calls: list[str] = field(default_factory=list)
    size: int = 0
    # The responses that had hardly any other page beside them.
    alone: int = 0
    requests: int = 0
    timing: Timing | None = None
    left_out: list[dict[str, str]] = field(default_factory=list)
    was_cut_short: bool = False
    # Only a pool has these: where each callback ran, and why each part stayed.
    placement: dict[str, dict[str, Any]] = field(default_factory=dict)
    stays: dict[str, dict[str, Any]] = field(default_factory=dict)
    stats: dict[str, Any] = field(default_factory=dict)
    workers: int = 1
    # Only the download has these: the recording, and the lines that the project lacks for a pool.
    tape: bytes = b""
    paste: dict[str, list[str]] = field(default_factory=dict)

    def all(self, kind: str) -> list[dict[str, str]]:
        return [output for page in self.pages.values() for output in page.outputs[kind]]


class Difference(NamedTuple):
    url: str
    callback: str
    kind: str
    # Counted from 1 among the page's outputs of that kind.
    position: int | None
    # None if a whole output or page is missing or extra.
    field: str | None
    stock: str | None
    offloaded: str | None

    @property
    def topic(self) -> tuple[str, str, str]:
        """The same for this field on every page, and at every index of a list."""
        return self.callback, self.kind, re.sub(r"\[\d+\]", "[]", self.field or "")


def compare(stock: Crawled, other: Crawled) -> Iterator[Difference]:
    # Which of two equal items a pipeline drops is a matter of timing, but not how many.
    drops = {sum(DROPPED in item for item in run.all("item")) for run in (stock, other)}
    for number in sorted(stock.pages.keys() & other.pages.keys()):
        page, theirs = stock.pages[number], other.pages[number].outputs
        for kind in ("error", "item", "request"):
            where = page.url, page.callback, kind
            for position, (a, b) in enumerate(zip_longest(page.outputs[kind], theirs[kind]), 1):
                if a is None or b is None:
                    texts = (None if output is None else str(output) for output in (a, b))
                    yield Difference(*where, position, None, *texts)
                elif len(drops) > 1 or (DROPPED in a) == (DROPPED in b):
                    for name in (name for name in a | b if a.get(name) != b.get(name)):
                        yield Difference(*where, position, name, a.get(name), b.get(name))
    # Last, because a missing page is usually the effect of a missing request.
    for number in sorted(stock.pages.keys() ^ other.pages.keys()):
        page = stock.pages.get(number) or other.pages[number]
        states = ("crawled", None) if number in stock.pages else (None, "crawled")
        yield Difference(page.url, page.callback, "page", None, None, *states)
