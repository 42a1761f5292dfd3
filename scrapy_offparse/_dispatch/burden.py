"""Guesses what a callback's state would cost to lend, before the first trip has paid for it."""

from __future__ import annotations

import time
from types import FunctionType
from typing import NamedTuple

from scrapy_offparse._state import mentions, sizes, tables
from scrapy_offparse._state.sites import Use

# Several times what copying an entry costs, since nobody knows how much of the crawl is left.
_TO_COPY = 10e-6
# As for a flat list. Objects cost up to five times as much, which the first trips then show.
_TO_COMPARE = 0.1e-6


class Burden(NamedTuple):
    once: float = 0.0
    """The seconds that a callback must have been able to save before its state is copied."""
    per_job: float = 0.0
    """The seconds for comparing what can't be checked entry by entry."""
    expires: float = 0.0


def burden_of(function: FunctionType, spider: object, last: Burden) -> Burden:
    """State is loaded and grows as a crawl runs. The longer sizing takes, the rarer it is."""
    if time.monotonic() < last.expires:
        return last
    named = list(mentions.values_named_by(function, spider))
    start = time.thread_time()
    mirrored: list[object] = []
    whole: list[object] = []
    for value, use in named:
        is_by_entry = tables.is_used_by_entry(value, use)
        if not is_by_entry or Use.LOOK in use:  # what is only added to stays behind
            (mirrored if is_by_entry and sizes.seems_plain(value) else whole).append(value)
    compared = sizes.entries_in(whole, skip=[spider])
    copied = compared + sizes.entries_in(mirrored, skip=[spider, *whole])
    expires = time.monotonic() + 0.05 + 100 * (time.thread_time() - start)
    return Burden(copied * _TO_COPY, compared * _TO_COMPARE, expires)
