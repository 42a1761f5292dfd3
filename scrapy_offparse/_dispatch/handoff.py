"""Takes a callback over at the last moment, when every spider middleware has had its say.

The real request is never touched: it is what JOBDIR and scrapy-redis serialise.
"""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Hashable
from functools import partial
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.utils.misc import warn_on_generator_with_return_value

from scrapy_offparse._compat import engine
from scrapy_offparse._dispatch.callbacks import Callback, find
from scrapy_offparse._dispatch.delivery import Delivery
from scrapy_offparse._dispatch.offloader import Offloader
from scrapy_offparse._dispatch.placement import REACTOR, Decision
from scrapy_offparse._dispatch.runs import Runs
from scrapy_offparse._dispatch.turns import Turns


class HandOff:
    def __init__(self, offloader: Offloader, spider: Spider) -> None:
        self._placement = offloader.placement
        self._spider = spider
        delivery = Delivery(spider.crawler, offloader.ledger, offloader.workers)
        self._runs = Runs(offloader, spider, delivery)
        others = engine.spider_middlewares(spider.crawler)
        self._sets_depth = any(isinstance(each, DepthMiddleware) for each in others)
        self._needs_sync_output = any(map(_is_sync_only, others))
        self._has_unknown_output_hook = bool(delivery.audience.hooks)
        self._turns = Turns()
        self._checked: set[Hashable] = set()
        engine.add_last_input_hook(spider.crawler, self._take_over)

    def _take_over(self, response: Response) -> None:
        request = response.request
        if request is None:
            return
        callback = find(self._spider, request)
        decision = self._placement.decide(callback, request, len(response.body))
        is_plain = decision.where == REACTOR and not decision.is_measured
        if is_plain and not self._runs.can_help(callback, decision, response):
            return self._placement.ran_on_reactor(callback, decision)
        if callback.key not in self._checked:
            self._checked.add(callback.key)
            warn_on_generator_with_return_value(self._spider, callback.entry)
        detour: Any = _Detour(request, partial(self._start, callback, decision, request))
        response.request = detour

    def _start(
        self, callback: Callback, decision: Decision, request: Request, response: Response
    ) -> Any:
        """Scrapy calls this in place of the callback."""
        response.request = request
        late_depth = self._sets_depth and "depth" not in request.meta
        # Responses that came together were all decided before the first was measured.
        if decision.is_provisional and callback.is_generator and not self._needs_sync_output:
            return _lazily(partial(self._run_as_due, callback, response, late_depth))
        if decision.is_provisional:
            decision = self._placement.decide(callback, request, len(response.body))
        if decision.where == REACTOR:
            return self._runs.on_reactor(callback, decision, response)
        run = partial(self._runs.run, callback, decision, response, late_depth)
        # A generator's body runs once the spider middlewares iterate, and must see what they have
        # written by then. Scrapy's own write only the depth, which a run can imitate. That is
        # worth it: from the first iteration, Scrapy keeps CONCURRENT_ITEMS tasks waiting.
        if not self._has_unknown_output_hook:
            return run(is_task=True)
        is_lazy = callback.is_generator or callback.key in self._runs.trips.lazy
        if callback.crawls or callback.rule or (is_lazy and not self._needs_sync_output):
            return _lazily(partial(run, is_task=False))
        return run(is_task=False)

    async def _run_as_due(self, callback: Callback, response: Response, late_depth: bool) -> Any:
        assert response.request
        # Back to back, they would add up to one long stall and all miss the worker.
        async with self._turns.take():
            decision = self._placement.decide(callback, response.request, len(response.body))
        return await self._runs.run(callback, decision, response, late_depth, is_task=False)


async def _lazily(run: Callable[[], Any]) -> AsyncIterator[Any]:
    output = await run()
    if isinstance(output, AsyncIterator):
        async for result in output:
            yield result
    else:
        for result in output:
            yield result


class _Detour:
    """Is ``response.request`` for the moment until Scrapy takes the callback from it."""

    def __init__(self, request: Request, callback: Callable[..., Any]) -> None:
        self._request = request
        self.callback = callback
        self.cb_kwargs: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


def _is_sync_only(middleware: object) -> bool:
    """Older Scrapy allows these, and warns if an async generator reaches one."""
    method = getattr(middleware, "process_spider_output", None)
    if method is None or hasattr(middleware, "process_spider_output_async"):
        return False
    return not inspect.isasyncgenfunction(method)
