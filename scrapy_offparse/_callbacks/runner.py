"""Carries out a plan that needs waiting for: a trip, a thread, or a tree.

A run gives what the spider middlewares would, for Scrapy to iterate over.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from scrapy.exceptions import ScrapyDeprecationWarning
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.spider import iterate_spider_output
from twisted.internet.defer import Deferred

from scrapy_offparse._callbacks.in_thread import InThread
from scrapy_offparse._callbacks.on_reactor import OnReactor
from scrapy_offparse._callbacks.outcomes import Fallback, Played, Sent
from scrapy_offparse._callbacks.pipelines import Pipelines
from scrapy_offparse._callbacks.plan import Plan, Where
from scrapy_offparse._compat.scraper import Chain
from scrapy_offparse._config import THREAD
from scrapy_offparse._links.rules import Rules
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.prebuilding import STALLING_SIZE
from scrapy_offparse._trees.turns import Turns
from scrapy_offparse._workers.trips import InWorker


class PlanRunner:
    def __init__(
        self,
        chain: Chain,
        on_reactor: OnReactor,
        in_thread: InThread,
        in_worker: InWorker,
        rules: Rules,
        pipelines: Pipelines,
        reporter: Reporter,
        *,
        in_order: bool,
        needs_sync_output: bool,
    ) -> None:
        self._chain = chain
        self._on_reactor = on_reactor
        self._in_thread = in_thread
        self._in_worker = in_worker
        self._rules = rules
        self._pipelines = pipelines
        self._reporter = reporter
        self._needs_sync_output = needs_sync_output
        # Older Scrapy waits 0.1 s before a callback, by when more responses may have passed.
        self._turns = Turns() if in_order else None

    async def run(self, plan: Plan, response: Response, late_depth: bool) -> Any:
        async with self._turns.take() if self._turns else nullcontext():
            outcome = await self._away(plan, response, late_depth)
        # Outside its turn, since an async def may wait for a later page.
        if not isinstance(outcome, Sent):
            return await self._output(outcome, response)
        if not outcome.finished.report.lazy:
            return await self._output(self._settle(outcome, response), response, outcome.plan)
        # A generator's body runs when Scrapy first asks for an output, and so does the commit.
        if outcome.plan.has_hooks:
            return self._hooked_lazily(outcome, response)
        is_sync = self._needs_sync_output and not outcome.finished.report.is_async
        lazily = self._lazily if is_sync else self._lazily_async
        return await self._chain(response, lazily(outcome, response, late_depth))

    async def _away(
        self, plan: Plan, response: Response, late_depth: bool
    ) -> Sent | Played | Fallback:
        outcome: Sent | Fallback = Fallback(plan)
        needs_tree = response in self._in_thread.put_off or plan.where is Where.PROCESS
        if plan.where is Where.PROCESS:
            outcome = await self._in_worker.send(plan, response, late_depth)
        if isinstance(outcome, Sent):
            # A page that is to be checked runs here too, and parsing it would be a stall.
            is_traced = outcome.finished.report.trace is not None
            needs_tree = is_traced and len(response.body) >= STALLING_SIZE
        elif outcome.plan.where is Where.THREAD:
            return Played(await self._run_in_thread(outcome.plan, response, late_depth))
        if needs_tree:
            await self._in_thread.build_tree(plan.callback.key, response.request, response)
        return outcome

    def _settle(self, sent: Sent, response: Response) -> Played | Fallback:
        outcome = self._in_worker.settle(sent, response)
        if isinstance(outcome, Played) and sent.plan.pipelines:
            return Played(self._pipelines.unwrap(outcome.outputs, sent.plan.pipelines))
        return outcome

    async def _output(
        self, outcome: Played | Fallback, response: Response, sent: Plan | None = None
    ) -> Any:
        if isinstance(outcome, Played):
            outputs = outcome.outputs
            if sent and sent.has_hooks:
                return as_async_generator(outputs)
            return await self._chain(response, self._for_the_chain(outputs))
        result = await self._awaited(
            outcome, self._on_reactor.run(outcome.plan, response, *outcome[1:])
        )
        output = await self._chain(response, self._for_the_chain(result))
        return outcome.check.follow_hooks(output) if outcome.check else output

    def _for_the_chain(self, outputs: Any) -> Any:
        is_ready = self._needs_sync_output or isinstance(outputs, AsyncIterator)
        return outputs if is_ready else as_async_generator(outputs)

    @staticmethod
    async def _awaited(fallback: Fallback, result: Any) -> Any:
        """What Scrapy does with a callback's result."""
        if isinstance(result, Deferred):
            warnings.warn(
                f"{fallback.plan.callback.entry} returned a Deferred. "
                "Returning Deferreds from spider callbacks is deprecated.",
                ScrapyDeprecationWarning,
                stacklevel=2,
            )
        return await ensure_awaitable(iterate_spider_output(result))

    async def _hooked_lazily(self, sent: Sent, response: Response) -> AsyncIterator[Any]:
        outcome = self._settle(sent, response)
        if isinstance(outcome, Played):
            for output in outcome.outputs:
                yield output
        else:
            async for output in as_async_generator(await self._output(outcome, response)):
                yield output

    def _start_lazily(self, sent: Sent, response: Response) -> Any:
        outcome = self._settle(sent, response)
        if isinstance(outcome, Played):
            return outcome.outputs
        result = self._on_reactor.run(outcome.plan, response, *outcome[1:])
        return result if inspect.iscoroutine(result) else iterate_spider_output(result)

    def _lazily(self, sent: Sent, response: Response, late_depth: bool) -> Iterator[Any]:
        with _as_at_the_call(response, late_depth):
            outputs = self._start_lazily(sent, response)
        yield from outputs

    async def _lazily_async(
        self, sent: Sent, response: Response, late_depth: bool
    ) -> AsyncIterator[Any]:
        with _as_at_the_call(response, late_depth):
            outputs = self._start_lazily(sent, response)
            if inspect.iscoroutine(outputs):
                outputs = iterate_spider_output(await outputs)
        if isinstance(outputs, AsyncIterator):
            async for output in outputs:
                yield output
        else:
            for output in outputs:
                yield output

    async def _run_in_thread(self, plan: Plan, response: Response, late_depth: bool) -> Any:
        callback, rules = plan.callback, self._rules
        self._reporter.ran(callback.name, THREAD)
        if not rules.are_ours(plan, response):
            call = partial(callback.entry, response, **response.cb_kwargs)
            return await self._in_thread.run(callback, call, response, late_depth)
        call = partial(rules.call_without_links, callback, response)
        output = await self._in_thread.run(callback, call, response, late_depth)
        return rules.then_links(output, response)


@contextmanager
def _as_at_the_call(response: Response, late_depth: bool) -> Iterator[None]:
    """Hides the depth of a start page, which DepthMiddleware has written by now."""
    has_depth = late_depth and response.meta.get("depth") == 0
    if has_depth:
        del response.meta["depth"]
    try:
        yield
    finally:
        if has_depth:
            response.meta.setdefault("depth", 0)
