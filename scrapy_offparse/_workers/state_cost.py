"""Guesses what a callback's state would cost to send, before the first trip has paid for it."""

from __future__ import annotations

import time
from types import FunctionType
from typing import NamedTuple

from scrapy_offparse import _tuning
from scrapy_offparse._guards.code import mentions
from scrapy_offparse._guards.code.sites import Use
from scrapy_offparse._guards.state import sizes, tables


class StateCost(NamedTuple):
    once: float = 0.0
    """The seconds that a callback must have been able to save before its state is copied."""
    per_job: float = 0.0
    """The seconds for comparing what can't be checked entry by entry."""
    expires: float = 0.0


def state_cost_of(function: FunctionType, spider: object, last: StateCost) -> StateCost:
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
    expires = (
        time.monotonic()
        + _tuning.RESIZE_STATE
        + _tuning.REMEASURE_FACTOR * (time.thread_time() - start)
    )
    return StateCost(
        copied * _tuning.scaled(_tuning.COPY_PER_ENTRY),
        compared * _tuning.scaled(_tuning.COMPARE_PER_ENTRY),
        expires,
    )
