"""The project's stages in a replay: their names, where they ran, and how to move one that stays."""

from __future__ import annotations

from typing import Any

from scrapy.crawler import Crawler

from scrapy_offparse._compat import scraper
from scrapy_offparse._compat.scraper import is_scrapys_hook
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trial.model import CALLBACK, HOOK, PIPELINE, Part, Stay
from scrapy_offparse._trial.stores import LeftOutPipeline

_HOOK_METHODS = (
    *("process_spider_input", "process_spider_output", "process_spider_output_async"),
    *("get_processed_request", "get_processed_item"),
)
_NO_NEED = "Nothing to do: moving it would gain nothing."
_PASSING = "Nothing to do: this holds for a few pages only."
_WAYS_OUT = {
    Cause.OPTED_OUT: "Take that key out of the request's meta.",
    Cause.DEBUGGING: "Run it without the debugger or checker.",
    **dict.fromkeys((Cause.MARKED, Cause.CALLS_MARKED), "Remove @on_reactor, if it can move."),
    Cause.THREAD_POOL: 'Use the "auto" pool, or mark it @in_worker if it is thread-safe.',
    **dict.fromkeys((Cause.ASYNC, Cause.WAITS), "Do the heavy work in a stage that doesn't wait."),
    Cause.SMALL: "Lower OFFPARSE_MIN_SIZE.",
    Cause.CHEAP: _NO_NEED,
    **dict.fromkeys((Cause.FIRST_RUN, Cause.STARTING, Cause.CHECKED, Cause.FIRST_USE), _PASSING),
    **dict.fromkeys((Cause.CONFLICT, Cause.PAUSED), "Share less state between pages."),
}
_OTHERWISE = "Move that step into a later stage of its own."
_OR_MARK = " Or mark it @in_worker, if several processes may do that at once."


def methods_of(crawler: Crawler) -> list[tuple[Part, Any]]:
    """Of the project's spider middlewares and pipelines, in the order in which output passes."""
    found = []
    for pair in scraper.output_hooks(crawler):
        if not all(map(is_scrapys_hook, pair)):
            owner = getattr(pair[0], "__self__", None)
            methods = [*pair, *(getattr(owner, name, None) for name in _HOOK_METHODS)]
            found += [(Part(HOOK, type(owner).__name__), method) for method in methods]
    for method in scraper.item_hooks(crawler):
        owner = getattr(method, "__self__", None)
        kind = "left_out" if isinstance(owner, LeftOutPipeline) else PIPELINE
        found.append((Part(kind, type(owner).__name__), method))
    return found


def moved(reporter: Reporter) -> dict[str, int]:
    """For each stage, the pages so far for which it ran in the pool."""
    pages = {name.partition(".")[0]: count for name, count in reporter.stages_moved.items()}
    return pages | {row["callback"]: row["thread"] + row["process"] for row in reporter.report()}


def stays(parts: list[Part], reporter: Reporter, away: dict[str, int]) -> dict[Part, Stay]:
    """``away`` holds the pages for which each stage has lately run in the pool."""
    reasons = {name.partition(".")[0]: why for name, why in reporter.stages_staying.items()}
    reasons |= reporter.reasons
    found, first = {}, None
    for part in parts:
        reason, pages = reasons.get(part.name), away.get(part.name, 0)
        if part.kind == "left_out":
            first = first or part
        elif reason and (reason.needs_reactor or not pages):
            found[part] = Stay(pages, str(reason), _way_out(part, reason))
            if part.kind != CALLBACK and not pages and reason.cause is not Cause.CHEAP:
                first = first or part
        elif pages or part.kind == CALLBACK:
            found[part] = Stay(pages)
        elif first:
            way_out = f"Put it before {first.name}, if their order is free."
            found[part] = Stay(0, f"comes after {first.name}, which stays", way_out)
        elif any(why.cause is Cause.CHEAP for why in reporter.stages_staying.values()):
            found[part] = Stay(0, str(Reason(Cause.CHEAP)), _NO_NEED)
        else:
            way_out = "It can follow once a callback runs in a worker process."
            found[part] = Stay(0, "gets its input on the reactor", way_out)
    return found


def _way_out(part: Part, reason: Reason) -> str:
    can_mark = reason.cause is Cause.EFFECT and part.kind != HOOK
    return _WAYS_OUT.get(reason.cause, _OTHERWISE) + _OR_MARK * can_mark
