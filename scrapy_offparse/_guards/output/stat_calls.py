"""A job's calls to the stats collector, which wait for the job to be accepted."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from scrapy.statscollectors import DummyStatsCollector, StatsCollector

METHODS = ("inc_value", "set_value", "max_value", "min_value")
StatCall = list[Any]
"""The method, the key, the value or count, and the start of a count."""
BEFORE_SPIDER = {
    **dict.fromkeys((*METHODS, "get_value"), 2),
    "inc_value": 3,
    "set_stats": 1,
    "get_stats": 0,
    "clear_stats": 0,
}
"""How many of each method's arguments come before ``spider``, of which Scrapy warns the caller."""


def outcome(calls: Iterable[StatCall], read: Callable[[Any, Any], Any]) -> dict[Any, Any]:
    """The values that the calls would leave. Raises what one of them would."""
    values: dict[Any, Any] = {}
    for method, key, value, start in calls:
        default = start if method == "inc_value" else value
        old = values[key] if key in values else read(key, default)
        if method == "inc_value":
            value = old + value
        elif method != "set_value":
            value = (max if method == "max_value" else min)(old, value)
        values[key] = value
    return values


def are_known_to_succeed(calls: Iterable[StatCall], stats: Any) -> bool:
    """Under stock Scrapy the caller would see an error, and might handle it."""
    known = (StatsCollector, DummyStatsCollector)
    for name in (*METHODS, "get_value"):
        if not any(getattr(stats.__class__, name) is getattr(cls, name) for cls in known):
            return False
    try:
        outcome(calls, stats.get_value)
    except Exception:  # the run on the reactor meets it
        return False
    return True
