"""How the scraper takes a response's output, and how one crawl's way of doing so is replaced."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import partial
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.core import scraper as scraper_module
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.signalmanager import SignalManager
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.defer import aiter_errback, ensure_awaitable, iter_errback
from scrapy.utils.python import global_object_name

from scrapy_offparse._compat.patches import Route
from scrapy_offparse._compat.scheduling import receivers_self_test
from scrapy_offparse._compat.scraper import item_hooks

Handler = Callable[[Any, Request, Any], Awaitable[None]]

ROUTE = Route(
    "scrapy.core.scraper:Scraper handle_spider_output_async",
    "scrapy.core.scraper _parallel_asyncio",
    "scrapy.signalmanager:SignalManager send_catch_log_async",
    "scrapy.utils.signal send_catch_log_async _send_catch_log_asyncio robustApply",
)


def replace_handler(crawler: Crawler, handler: Handler, signals: Any) -> Handler:
    """Returns Scrapy's own."""
    scraper: Any = crawler.engine.scraper
    vars(scraper).update(handle_spider_output_async=handler, signals=signals)
    return lambda *args: type(scraper).handle_spider_output_async(scraper, *args)


def item_tasks(crawler: Crawler) -> int:
    return crawler.engine.scraper.concurrent_items


def steps(
    crawler: Crawler, result: Any, request: Request, response: Response
) -> tuple[AsyncIterator[Any], Callable[[Any], Coroutine[Any, Any, None]]]:
    """The outputs, whose errors Scrapy has dealt with, and what is done with each."""
    scraper = crawler.engine.scraper
    on_error = scraper.handle_spider_error, request, response
    handle = partial(scraper._process_spidermw_output_async, response=response)
    if isinstance(result, AsyncIterator):
        return aiter_errback(result, *on_error), handle
    return as_async_generator(iter_errback(result, *on_error)), handle


def awaitable(result: Any, receiver: Any) -> Awaitable[Any]:
    return ensure_awaitable(result, _warn=global_object_name(receiver))


def is_replaceable(crawler: Crawler) -> bool:
    """Not if the project has its own way."""
    scraper = crawler.engine.scraper
    is_scrapys = type(scraper) is scraper_module.Scraper and type(crawler.signals) is SignalManager
    is_untouched = "handle_spider_output_async" not in vars(scraper)
    return is_scrapys and is_untouched and ROUTE.is_stock() and _tasks_started(3) == 1 + 3


def starts_tasks_on_demand() -> bool:
    """From 2.20 on, Scrapy has no idle tasks to spare."""
    return not _tasks_started(3)


def _tasks_started(count: int) -> int:
    before = asyncio.all_tasks()
    run = vars(scraper_module)["_parallel_asyncio"]((), count, print)
    next(run.__await__(), None)
    run.close()
    return len(asyncio.all_tasks() - before)


class Intake(NamedTuple):
    """How Scrapy takes a page's output to the pipelines."""

    at_once: int
    read_ahead: int
    """How many outputs it reads before it takes the first."""

    @property
    def refills_singly(self) -> bool:
        """Whether it reads on as soon as any output is through. A request is, before an item."""
        return self.read_ahead == self.at_once + 1


async def intake(crawler: Crawler) -> Intake | None:
    """None unless it is one of the two ways that we know."""
    steps: list[str] = []

    def outputs() -> Iterator[int]:
        for number in range(8):
            steps.append("read")
            yield number

    async def take(number: int) -> None:
        steps.append("take")
        await asyncio.sleep(0)

    try:
        await vars(scraper_module)["_parallel_asyncio"](outputs(), 2, take)
    except Exception:  # a renamed or reshaped name can fail in any way
        return None
    count = crawler.settings.getint("CONCURRENT_ITEMS")
    count, room = (max(1, count), 1) if starts_tasks_on_demand() else (count, 2)
    expected = ["read"] * (2 * room + 1) + ["take"] * 2 + ["read"]
    return Intake(count, room * count + 1) if steps[: len(expected)] == expected else None


def self_test(crawler: Crawler) -> bool:
    scraper = crawler.engine.scraper
    return (
        isinstance(item_tasks(crawler), int)
        and receivers_self_test(crawler)
        and scraper.signals.sender is crawler.signals.sender
        and isinstance(item_hooks(crawler), list)
        and all(steps(crawler, (), Request("data:,"), Response("data:,")))
        and "handle_spider_output_async" in scraper._scrape.__code__.co_names
        and "_warn" in ensure_awaitable.__code__.co_varnames
    )
