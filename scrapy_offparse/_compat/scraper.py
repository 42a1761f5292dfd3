"""The steps between a callback and the pipelines, and how one crawl's are taken over.

Each is replaced on the crawl's own object. No class is touched.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import scrapy
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.pipelines import ItemPipelineManager
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.spider import iterate_spider_output

Chain = Callable[[Response, Any], Awaitable[Any]]
"""Passes a callback's output to the spider middlewares, and gives theirs."""


# What these do to a request is known. One that a later Scrapy adds counts as anybody's.
_KNOWN_MIDDLEWARES = {
    f"scrapy.spidermiddlewares.{name}"
    for name in ("depth", "httperror", "metacopy", "referer", "start", "urllength")
}


def is_scrapys_hook(hook: Any) -> bool:
    owner, function = (
        getattr(hook, "__self__", None),
        inspect.unwrap(getattr(hook, "__func__", hook)),
    )
    if type(owner).__module__ not in _KNOWN_MIDDLEWARES:
        return False
    home = getattr(function, "__globals__", {}).get("__name__", "")
    return bool(home.startswith("scrapy.spidermiddlewares."))


def output_hooks(crawler: Crawler) -> list[tuple[Any, ...]]:
    """Nearest to the spider first. Older Scrapy has two for some: for plain and async input."""
    entries: Any = crawler.engine.scraper.spidermw.methods["process_spider_output"]
    return [each if type(each) is tuple else (each,) for each in entries if each]


def takes_sync_output(crawler: Crawler) -> bool:
    """Older Scrapy passes a plain generator on as it is, and allows hooks that need one."""
    return any(not inspect.isasyncgenfunction(pair[0]) for pair in output_hooks(crawler))


async def outputs_of(result: Any) -> Any:
    """Of what a callback has returned. Older Scrapy gives a coroutine a task of its own."""
    if inspect.iscoroutine(result) and scrapy.version_info >= (2, 20):
        result = await result
    return await ensure_awaitable(iterate_spider_output(result))


def hook_takes_spider(crawler: Crawler, hook: Any) -> bool:
    return hook in crawler.engine.scraper.spidermw._mw_methods_requiring_spider


def replace_chain(crawler: Crawler, ours: Chain) -> Chain:
    """Returns Scrapy's own."""
    manager: Any = crawler.engine.scraper.spidermw
    stock: Chain = manager._process_callback_output

    async def chain(response: Any, result: Any) -> Any:
        # An errback's output may come this way too, and has no response.
        return await (ours if isinstance(response, Response) else stock)(response, result)

    manager._process_callback_output = chain
    return stock


def recover(crawler: Crawler, response: Response, error: Exception) -> Any:
    """What the spider middlewares give for an error in a callback's call. Or it is raised."""
    return crawler.engine.scraper.spidermw._process_spider_exception(response, error)


def chain_self_test(crawler: Crawler) -> bool:
    manager = crawler.engine.scraper.spidermw
    outer = manager.scrape_response_async.__code__
    codes = filter(inspect.iscode, (outer, *outer.co_consts))  # older Scrapy calls it in a closure
    is_called = any("_process_callback_output" in code.co_names for code in codes)
    hooks = [hook for pair in output_hooks(crawler) for hook in pair]
    return (
        is_called
        and callable(manager._process_spider_exception)
        and inspect.iscoroutinefunction(manager._process_callback_output)
        and all(callable(hook) and type(hook_takes_spider(crawler, hook)) is bool for hook in hooks)
    )


def item_hooks(crawler: Crawler) -> list[Any]:
    """Each pipeline's ``process_item``. Empty if the project has a processor of its own."""
    manager = crawler.engine.scraper.itemproc
    return list(manager.methods["process_item"]) if type(manager) is ItemPipelineManager else []


def pipeline_takes_spider(crawler: Crawler, hook: Any) -> bool:
    return hook in crawler.engine.scraper.itemproc._mw_methods_requiring_spider


def processor_for(crawler: Crawler, hooks: Sequence[Any]) -> Callable[[Any], Awaitable[Any]]:
    """Scrapy's own way through some of the pipelines."""
    manager = copy.copy(crawler.engine.scraper.itemproc)
    vars(manager).pop("process_item_async", None)
    manager.methods = {"process_item": hooks}  # type: ignore[dict-item]
    return manager.process_item_async


def replace_processor(crawler: Crawler, processor: Callable[[Any], Awaitable[Any]]) -> None:
    vars(crawler.engine.scraper.itemproc)["process_item_async"] = processor


READS_AT_ONCE = scrapy.version_info >= (2, 20)
"""Whether output is read in the step that made it, and each item is started a turn later.

Older Scrapy reads it a turn later, and starts on the first items right behind that.
"""


def watch_outputs(crawler: Crawler, see: Callable[[Any], Any]) -> None:
    """Of callbacks, errbacks and start(). ``see`` passes each on, and gets None for any to come."""
    engine, scraper = crawler.engine, crawler.engine.scraper
    engine._start = engine._start and _Seen(see, engine._start)
    earlier = vars(scraper).get("handle_spider_output_async")

    def handle(result: Any, *args: Any) -> Any:
        if not READS_AT_ONCE:
            see(None)
        seen = _Seen(see, result) if isinstance(result, AsyncIterator) else map(see, result)
        return (earlier or partial(type(scraper).handle_spider_output_async, scraper))(seen, *args)

    vars(scraper)["handle_spider_output_async"] = handle


class _Seen(AsyncIterator[Any]):
    """Unlike a generator, it keeps no output alive."""

    def __init__(self, see: Callable[[Any], Any], outputs: AsyncIterator[Any]) -> None:
        self._see, self._outputs = see, aiter(outputs)

    async def __anext__(self) -> Any:
        return self._see(await anext(self._outputs))


def processor_self_test(crawler: Crawler) -> bool:
    scraper = crawler.engine.scraper
    is_called = "process_item_async" in scraper.start_itemproc_async.__code__.co_names
    is_called &= "handle_spider_output_async" in scraper._scrape.__code__.co_names
    is_called &= isinstance(crawler.engine._start, AsyncIterator | None)
    hooks = item_hooks(crawler)
    return is_called and all(type(pipeline_takes_spider(crawler, hook)) is bool for hook in hooks)


def users_hooks(crawler: Crawler) -> list[Any]:
    """The output hooks that aren't Scrapy's own."""
    pairs = (pair for pair in output_hooks(crawler) if not all(map(is_scrapys_hook, pair)))
    return [hook for pair in pairs for hook in pair]
