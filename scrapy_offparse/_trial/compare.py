"""Compare the output of two replays, page by page."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy_offparse._trial.model import DROPPED, FlatOutput, RecordedPage, Replayed


class Difference(NamedTuple):
    page: int
    url: str
    callback: str
    kind: str
    # Counted from 1 among the page's outputs.
    position: int | None
    # None if a whole output or page is missing, extra or of another kind.
    field: str | None
    stock: str | None
    offloaded: str | None

    @property
    def general_field(self) -> tuple[str, str, str]:
        """The same for this field on every page, and at every index of a list."""
        return self.callback, self.kind, re.sub(r"\[\d+\]", "[]", self.field or "")


@dataclass
class Variation:
    """What differs between two stock replays, and so says nothing about a pool."""

    fields: set[tuple[str, str, str]] = field(default_factory=set)
    # Those that don't even yield as many items and requests twice.
    callbacks: set[str] = field(default_factory=set)
    pages: bool = False

    @classmethod
    def between(cls, first: Replayed, second: Replayed) -> Variation:
        variation = cls()
        for difference in _differences(first, second):
            if difference.kind == "page":
                variation.pages = True
            elif difference.field is None:
                variation.callbacks.add(difference.callback)
            else:
                variation.fields.add(difference.general_field)
        variation.fields = {f for f in variation.fields if f[0] not in variation.callbacks}
        return variation

    def explains(self, difference: Difference) -> bool:
        if difference.kind == "page":
            return self.pages or bool(self.callbacks)
        return difference.callback in self.callbacks or difference.general_field in self.fields


def compare(stock: Replayed, offloaded: Replayed, variation: Variation) -> list[Difference]:
    return [d for d in _differences(stock, offloaded) if not variation.explains(d)]


def _differences(stock: Replayed, other: Replayed) -> Iterator[Difference]:
    # Which of two equal items a pipeline drops is a matter of timing, but not how many.
    drops_as_many = _drops(stock) == _drops(other)
    for number in sorted(stock.pages.keys() & other.pages.keys()):
        page, theirs = stock.pages[number], other.pages[number].outputs
        pairs = _pairs(page.outputs, theirs, stock.scheduled - other.scheduled)
        yield from _on_page(number, page, pairs, drops_as_many)
    # Last, because a missing page is usually the effect of a missing request.
    for number in sorted(stock.pages.keys() ^ other.pages.keys()):
        page = stock.pages.get(number) or other.pages[number]
        states = ("crawled", None) if number in stock.pages else (None, "crawled")
        yield Difference(number, page.url, page.callback, "page", None, None, *states)


def _drops(run: Replayed) -> int:
    return sum(DROPPED in output.fields for page in run.pages.values() for output in page.outputs)


def _pairs(stock: list[FlatOutput], other: list[FlatOutput], lost: set[bytes]) -> list[Any]:
    """Each with its position. Stock's requests that a pool has rightly sifted out are skipped."""
    pairs, left, surplus = [], deque(other), len(stock) - len(other)
    for position, ours in enumerate(stock, start=1):
        is_missing = not left or left[0].fingerprint != ours.fingerprint
        if surplus > 0 and is_missing and ours.fingerprint and ours.fingerprint not in lost:
            surplus -= 1
        else:
            pairs.append((position, (ours, left.popleft() if left else None)))
    return [*pairs, *enumerate(((None, extra) for extra in left), start=len(stock) + 1)]


def _on_page(
    number: int, stock: RecordedPage, pairs: list[Any], drops_as_many: bool
) -> Iterator[Difference]:
    where = number, stock.url, stock.callback
    for position, (ours, theirs) in pairs:
        if ours is None or theirs is None or ours.kind != theirs.kind:
            # With the outputs out of step, their fields would differ for no reason of their own.
            kind = (ours or theirs).kind
            yield Difference(*where, kind, position, None, _summary(ours), _summary(theirs))
            return
    for position, (ours, theirs) in pairs:
        if drops_as_many and (DROPPED in ours.fields) != (DROPPED in theirs.fields):
            continue
        for name in ours.fields | theirs.fields:
            values = ours.fields.get(name), theirs.fields.get(name)
            if values[0] != values[1]:
                yield Difference(*where, ours.kind, position, name, *values)


def _summary(output: FlatOutput | None) -> str | None:
    if output is None:
        return None
    if output.kind == "request":
        return f"request for {output.fields['url']}"
    if output.kind == "error":
        return f"{output.fields['(type)']}: {output.fields['message']}"
    fields = (f"{name}={value}" for name, value in output.fields.items() if "(type)" not in name)
    return f"item with {', '.join(fields)}"
