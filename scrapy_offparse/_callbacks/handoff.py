"""Takes a callback over at the last moment, when every spider middleware has had its say.

The real request is never touched: it is what JOBDIR and scrapy-redis serialise.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.utils.misc import warn_on_generator_with_return_value

from scrapy_offparse._callbacks.on_reactor import OnReactor
from scrapy_offparse._callbacks.plan import Plan, Where
from scrapy_offparse._callbacks.runner import PlanRunner
from scrapy_offparse._callbacks.stages import Callback, find
from scrapy_offparse._compat import engine, scraper, spiders
from scrapy_offparse._compat.scraper import Chain
from scrapy_offparse._trees.turns import Turns
from scrapy_offparse._workers.policy import Placement


class HandOff:
    def __init__(
        self,
        spider: Spider,
        placement: Placement,
        make_runner: Callable[[Chain], PlanRunner],
        on_reactor: OnReactor,
        without_tree: Container[Response],
    ) -> None:
        self._spider = spider
        self._placement = placement
        self._make_runner = make_runner
        self._on_reactor = on_reactor
        self._without_tree = without_tree
        others = engine.spider_middlewares(spider.crawler)
        self._sets_depth = any(isinstance(each, DepthMiddleware) for each in others)
        self._turns = Turns()
        self._inspected: set[Hashable] = set()
        self._started: WeakKeyDictionary[Response, Callback | Plan] = WeakKeyDictionary()
        """The responses whose callback is still to be run, each with its plan if it has one."""
        engine.add_last_input_hook(spider.crawler, self._take_over)
        scraper.replace_chain(spider.crawler, self._stand_before)

    def _take_over(self, response: Response) -> None:
        if (request := response.request) is not None:
            detour: Any = _Detour(request, self._start)
            response.request = detour

    def _start(self, request: Request, response: Response) -> Any:
        """Scrapy calls this in place of the callback."""
        response.request = request
        callback = find(self._spider, request)
        if callback.key not in self._inspected:
            self._inspected.add(callback.key)
            warn_on_generator_with_return_value(self._spider, callback.entry)
        if self._placement.needs_more_pages(callback, len(response.body)):
            self._started[response] = callback
            return ()
        plan = self._decide(callback, response)
        is_ready = plan.where is Where.REACTOR and response not in self._without_tree
        if is_ready:
            return self._on_reactor.run(plan, response)
        self._started[response] = plan
        return ()

    def _stand_before(self, chain: Chain) -> Chain:
        """Scrapy goes there next, with what the callback has returned."""
        timed = partial(self._on_reactor.through_hooks, chain)
        runner = self._make_runner(timed)

        async def run(response: Response, result: Any) -> Any:
            if (plan := self._started.pop(response, None)) is None:
                return await timed(response, result)
            late_depth = self._sets_depth and "depth" not in response.meta
            if isinstance(plan, Callback):
                # Back to back, pages would add up to one long stall and all miss the worker.
                async with self._turns.take():
                    plan = self._decide(plan, response)
            return await runner.run(plan, response, late_depth)

        return run

    def _decide(self, callback: Callback, response: Response) -> Plan:
        assert response.request
        return self._placement.decide(callback, response.request, len(response.body))


class _Start(partial[Any]):
    def __str__(self) -> str:
        """Scrapy's warnings name the callback."""
        (request,) = self.args
        return str(request.callback or spiders.default_callback(self.func.__self__._spider))  # type: ignore[attr-defined]


class _Detour:
    """Is ``response.request`` for the moment until Scrapy takes the callback from it."""

    def __init__(self, request: Request, start: Callable[[Request, Response], Any]) -> None:
        self._request = request
        self.callback = _Start(start, request)
        self.cb_kwargs: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)
