"""The parts of a running engine that have no public name."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import scrapy
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

LIMITS_LIVE_RESPONSES = scrapy.version_info >= (2, 20)


def spider_middlewares(crawler: Crawler) -> list[Any]:
    return list(crawler.engine.scraper.spidermw.middlewares)


def pipelines(crawler: Crawler) -> list[Any]:
    manager = crawler.engine.scraper.itemproc
    return [manager, *getattr(manager, "middlewares", ())]


def add_last_input_hook(crawler: Crawler, hook: Callable[[Response], None]) -> None:
    """Call ``hook`` after every spider middleware's ``process_spider_input``.

    An entry in SPIDER_MIDDLEWARES would be lost when a spider replaces that setting in
    ``from_crawler``, and can't be added when the settings are frozen before the spider exists.
    """
    crawler.engine.scraper.spidermw.methods["process_spider_input"].append(hook)


def wait_after_downloads(crawler: Crawler, wait: Callable[[], Awaitable[None]]) -> bool:
    """Before any downloader middleware, since one that retries or redirects skips all the rest."""

    async def process_response(request: Request, response: Response) -> Response:
        await wait()
        return response

    async def process_exception(request: Request, exception: Exception) -> None:
        await wait()

    hooks = crawler.engine.downloader.middleware.methods
    if not hooks.get("process_response"):  # where ours must be
        return False
    hooks["process_response"].appendleft(process_response)
    hooks["process_exception"].appendleft(process_exception)
    return True


def hooks_self_test(crawler: Crawler) -> bool:
    hooks = dict(crawler.engine.scraper.spidermw.methods).get("process_spider_input", deque())
    known = [m for m in spider_middlewares(crawler) if hasattr(m, "process_spider_input")]
    return bool(pipelines(crawler)) and list(hooks) == [m.process_spider_input for m in known]


@contextmanager
def as_download(crawler: Crawler, request: Request, size: int) -> Iterator[None]:
    """Count a page against CONCURRENT_REQUESTS, and not against the scraper's limit on bytes."""
    engine: Any = crawler.engine
    active, holder, limit = engine.downloader.active, engine.scraper.slot, "max_active_size"
    if LIMITS_LIVE_RESPONSES:
        holder, limit = engine.downloader.middleware, "_max_active_size"
    size *= bool(getattr(holder, limit))  # none stays none
    token = copy.copy(request)  # extensions may look at what is in there
    setattr(holder, limit, getattr(holder, limit) + size)
    active.add(token)
    try:
        yield
    finally:
        active.remove(token)
        setattr(holder, limit, getattr(holder, limit) - size)
        # The engine looks again when a response is done with, and a pipeline may hold this one.
        wake(crawler)


def wake(crawler: Crawler) -> None:
    if slot := crawler.engine._slot:
        slot.nextcall.schedule()


def is_halted_by_size(crawler: Crawler) -> bool:
    """Whether nothing is under way, and the responses that are alive keep it so."""
    slot, downloader = crawler.engine._slot, crawler.engine.downloader
    return downloader._exceeds_max_active_size() and slot is not None and not slot.inprogress


def has_at_most(crawler: Crawler, pages: int, counts: Callable[[Request], bool] = bool) -> bool:
    """Being downloaded or scraped, with none in the scheduler."""
    slot: Any = crawler.engine._slot
    counted = (request for request in slot.inprogress if counts(request))
    has_more = any(islice(counted, pages, None))
    return not has_more and not slot.scheduler.has_pending_requests()


def pacing_self_test(crawler: Crawler) -> bool:
    with as_download(crawler, Request("data:,"), 0):
        slot = crawler.engine._slot
        if LIMITS_LIVE_RESPONSES and is_halted_by_size(crawler):
            return False
        return bool(slot and slot.nextcall) and {"inprogress", "scheduler"} <= vars(slot).keys()
