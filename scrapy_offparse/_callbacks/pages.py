"""A page's story, from the moment when Scrapy would call its callback: see `Pages._tell`."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Protocol

from scrapy import Spider
from scrapy.exceptions import ScrapyDeprecationWarning
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.misc import arg_to_iter
from scrapy.utils.spider import iterate_spider_output
from twisted.internet.defer import Deferred

from scrapy_offparse import _setup
from scrapy_offparse._callbacks import in_thread
from scrapy_offparse._callbacks.handoff import HandOff, Page
from scrapy_offparse._compat import requests, scraper
from scrapy_offparse._config import THREAD, Config
from scrapy_offparse._links.rules import Rules
from scrapy_offparse._marks import ON_REACTOR, is_async, mark_of
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stages import Callback, opted_out
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.prebuilding import Trees
from scrapy_offparse._trees.turns import Turns

_HANDS_OFF = (Cause.OPTED_OUT, Cause.DEBUGGING)
"""Even the links and requests of such a page are left to Scrapy."""


class Workers(Protocol):
    """What a page needs of the worker processes. The default pool has none."""

    def is_likely_to_leave(self, callback: Callback, size: int) -> bool: ...
    def reason_to_stay(self, page: Page) -> Reason | None: ...
    async def send(self, page: Page) -> None: ...
    async def wait_to_commit(self, page: Page) -> None: ...
    def commit(self, page: Page) -> Iterator[Any] | None: ...
    def timed(self, page: Page, call: Callable[[], Any]) -> Any: ...
    def timed_hooks(self, response: Response, output: Any) -> Any: ...


class Pages:
    def __init__(
        self,
        spider: Spider,
        config: Config,
        trees: Trees,
        rules: Rules,
        workers: Workers | None,
        reporter: Reporter,
    ) -> None:
        self._config = config
        self._trees = trees
        self._rules = rules
        self._workers = workers
        self._reporter = reporter
        self._has_threads = config.pool == THREAD and _setup.has_mixin(spider.crawler)
        self._needs_sync_output = scraper.takes_sync_output(spider.crawler)
        # Older Scrapy waits 0.1 s before a callback, by when more responses may have passed.
        self._turns = Turns() if config.in_order else None
        self._put_off: dict[Response, Page] = {}
        HandOff(spider, self._start)
        self._hooks = scraper.replace_chain(spider.crawler, self._tell)

    def is_likely_to_leave(self, callback: Callback, size: int) -> bool:
        """A guess, for use before the response is final."""
        if self._config.is_debugging or mark_of(callback.target) == ON_REACTOR:
            return False
        if self._workers:
            return self._workers.is_likely_to_leave(callback, size)
        return callback.is_marked and self._has_threads

    def _start(self, page: Page) -> Any:
        """A page that needs no waiting for runs at once, just as under stock Scrapy."""
        page.reason = self._reason_to_stay(page)
        if page.reason and page.response not in self._trees.put_off:
            return self._on_reactor(page)
        self._put_off[page.response] = page
        return ()

    async def _tell(self, response: Response, result: Any) -> Any:
        """Scrapy comes here next, in place of the spider middlewares, and reads what we return."""
        if (page := self._put_off.pop(response, None)) is None:
            return await self._to_hooks(response, result)

        # Send it, unless `_start` has decided against that. A refusal leaves a reason.
        async with self._turns.take() if self._turns else nullcontext():
            if not page.reason and self._workers:
                await self._workers.send(page)
            elif not page.reason:
                return await self._through_hooks(page, await self._in_thread(page))
            if page.reason and (page.trip or response in self._trees.put_off):
                await self._trees.build(page.callback.key, response.request, response)
        if page.reason or not self._workers:
            return await self._fall_back(page)

        # Commit it when Scrapy would start the callback: for a generator, at its first output.
        if not page.trip.report.lazy:
            return await self._deliver(page)
        if page.plan.has_hooks:
            return self._delivered_lazily(page)
        is_sync = self._needs_sync_output and not page.trip.report.is_async
        return await self._through_hooks(page, (self._lazily if is_sync else self._awaited)(page))

    def _reason_to_stay(self, page: Page) -> Reason | None:
        callback = page.callback
        if opted_out(page.response.request):
            return Reason(Cause.OPTED_OUT)
        if self._config.is_debugging or _is_scrapys_wrapper(callback):
            return Reason(Cause.DEBUGGING)
        if mark_of(callback.target) == ON_REACTOR:
            return Reason(Cause.MARKED)
        if not hasattr(page.response, "body"):
            return Reason(Cause.SMALL, "gets its body in a file")
        if self._workers:
            return self._workers.reason_to_stay(page)
        if callback.is_marked and self._has_threads:
            return None
        if is_async(callback.target):
            return Reason(Cause.ASYNC, "is an async def")
        return Reason(Cause.THREAD_POOL)

    async def _deliver(self, page: Page) -> Any:
        assert self._workers
        await self._workers.wait_to_commit(page)
        if (outputs := self._workers.commit(page)) is None:
            return await self._fall_back(page)
        if page.plan.has_hooks:
            return as_async_generator(outputs)
        return await self._through_hooks(page, self._for_the_hooks(outputs))

    async def _fall_back(self, page: Page) -> Any:
        """Does with the callback's result what Scrapy would."""
        result = self._on_reactor(page)
        if isinstance(result, Deferred):
            warnings.warn(
                f"{page.callback.entry} returned a Deferred. "
                "Returning Deferreds from spider callbacks is deprecated.",
                ScrapyDeprecationWarning,
                stacklevel=2,
            )
        result = await scraper.outputs_of(result)
        output = await self._through_hooks(page, self._for_the_hooks(result))
        return page.check.follow_hooks(output) if page.check else output

    async def _through_hooks(self, page: Page, outputs: Any) -> Any:
        if page.request_id:
            outputs = _with_parent(page.request_id, outputs)
        return await self._to_hooks(page.response, outputs)

    async def _to_hooks(self, response: Response, result: Any) -> Any:
        output = await self._hooks(response, result)
        return self._workers.timed_hooks(response, output) if self._workers else output

    def _for_the_hooks(self, outputs: Any) -> Any:
        is_ready = self._needs_sync_output or isinstance(outputs, AsyncIterator)
        return outputs if is_ready else as_async_generator(outputs)

    async def _delivered_lazily(self, page: Page) -> AsyncIterator[Any]:
        assert self._workers
        await self._workers.wait_to_commit(page)
        if (outputs := self._workers.commit(page)) is not None:
            for output in outputs:
                yield output
            return
        try:
            result = await self._fall_back(page)
        except Exception as error:  # Scrapy is past the step in which it would catch this
            result = scraper.recover(self._reporter.crawler, page.response, error)
        async for output in as_async_generator(result):
            yield output

    def _begin(self, page: Page) -> Any:
        assert self._workers
        if (outputs := self._workers.commit(page)) is not None:
            return outputs
        result = self._on_reactor(page)
        return result if inspect.iscoroutine(result) else iterate_spider_output(result)

    def _lazily(self, page: Page) -> Iterator[Any]:
        with _as_at_the_call(page):
            outputs = self._begin(page)
        yield from outputs

    async def _awaited(self, page: Page) -> AsyncIterator[Any]:
        assert self._workers
        await self._workers.wait_to_commit(page)
        with _as_at_the_call(page):
            outputs = self._begin(page)
            if inspect.iscoroutine(outputs):
                outputs = iterate_spider_output(await outputs)
        if isinstance(outputs, AsyncIterator):
            async for output in outputs:
                yield output
        else:
            for output in outputs:
                yield output

    def _on_reactor(self, page: Page) -> Any:
        """Makes the call at once, and returns what the callback does."""
        assert page.reason
        self._reporter.kept(page.callback.name, page.reason)
        if self._workers:
            return self._workers.timed(page, partial(self._call, page))
        return self._call(page)

    def _call(self, page: Page) -> Any:
        callback, response, rules, check = page.callback, page.response, self._rules, page.check
        follow = check.follow if check else _called
        # The hooks are checked with the requests that they get under stock Scrapy.
        is_plain = (check and check.has_hooks) or (page.reason and page.reason.cause in _HANDS_OFF)
        if not is_plain and rules.are_ours(callback, response):
            output = follow(partial(rules.call_without_links, callback, response))
            return rules.then_links(output, response, follow)
        result = follow(partial(callback.entry, response, **response.cb_kwargs))
        if not is_plain and rules.sifts_sitemap(callback):
            return rules.delivery.sifted(arg_to_iter(result), response)
        return result

    async def _in_thread(self, page: Page) -> Any:
        callback, response, rules = page.callback, page.response, self._rules
        self._reporter.ran(callback.name, THREAD)
        if rules.are_ours(callback, response):
            call = partial(rules.call_without_links, callback, response)
            return rules.then_links(await in_thread.run(self._trees, page, call), response, _called)
        call = partial(callback.entry, response, **response.cb_kwargs)
        return self._for_the_hooks(await in_thread.run(self._trees, page, call))


async def _with_parent(parent: int, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for output in outputs:
        yield requests.with_parent(parent, output)


def _called(function: Callable[[], Any]) -> Any:
    return function()


def _is_scrapys_wrapper(callback: Callback) -> bool:
    """``scrapy check`` and ``scrapy parse`` wrap a callback to collect its output."""
    module = getattr(callback.entry, "__globals__", {}).get("__name__", "")
    return bool(module.startswith(("scrapy.contracts", "scrapy.commands")))


@contextmanager
def _as_at_the_call(page: Page) -> Iterator[None]:
    """Hides the depth of a start page, which DepthMiddleware has written by now."""
    meta = page.response.meta
    has_depth = page.late_depth and meta.get("depth") == 0
    if has_depth:
        del meta["depth"]
    try:
        yield
    finally:
        if has_depth:
            meta.setdefault("depth", 0)
