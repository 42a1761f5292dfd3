"""Watches a callback's first run, on the reactor, when its code alone can't clear it.

A callback that writes state on every call is found here, and so never runs twice.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from scrapy import Request
from scrapy.crawler import AsyncCrawlerRunner, CrawlerRunner
from scrapy.http import Response
from twisted.internet.base import ReactorBase
from twisted.internet.defer import Deferred

from scrapy_offparse._process.parent.loan import Lender
from scrapy_offparse._process.wire.messages import SPIDER, label
from scrapy_offparse._state import origins
from scrapy_offparse._state.reach import Reach
from scrapy_offparse._state.watch import Bindings, Watch, watch_request

_MOST_OBJECTS = 20_000
_PATIENCE_SECONDS = 0.05
_OUTPUTS_TRIED = 200
# What a script keeps at its top level to run the crawl. These change all the time by themselves.
_MACHINERY = (
    *(CrawlerRunner, AsyncCrawlerRunner, ReactorBase, Deferred),
    *(asyncio.AbstractEventLoop, asyncio.Future),
)


class Probation:
    def __init__(
        self,
        lender: Lender,
        reach: Reach,
        response: Response,
        on_verdict: Callable[[str | None, bool], None],
    ) -> None:
        self._lender = lender
        self._on_verdict = on_verdict
        self._objection: str | None = None
        self._spent = 0.0
        self._outputs = 0
        # Wider than the reach, which misses what is found through getattr() or an alias.
        modules = origins.user_modules()
        owners = [*reach.classes, *(modules.get(c.__module__) for c in reach.classes)]
        owners += [owner for owner, _ in reach.places if not isinstance(owner, str)]
        namespaces = [(SPIDER, vars(lender.spider))]
        namespaces += [(label(owner), vars(owner)) for owner in dict.fromkeys(owners) if owner]
        members = (item for cls in reach.classes for item in vars(cls).items())
        lazy = {name for name, member in members if isinstance(member, cached_property)}
        self._bindings = Bindings(namespaces, lazy)
        assert response.request
        self._watches = watch_request(response.request, lender.dump)
        named = {name for _, name in reach.places}
        for owner, namespace in namespaces:
            for name, value in list(namespace.items()):
                is_bystander = issubclass(type(value), _MACHINERY) and name not in named
                # Any isinstance() may add to an abstract class's cache.
                if not (name.startswith("__") or name == "_abc_impl" or is_bystander):
                    self._watches[f"{owner}.{name}"] = Watch([value], lender.dump, _MOST_OBJECTS)
        self._filled_before = self._filled()

    def call(self, function: Callable[[], Any]) -> Any:
        try:
            with self._step():
                return function()
        except BaseException:
            self._conclude(completed=False)
            raise

    def watch(self, results: Iterable[Any]) -> Iterator[Any]:
        iterator, completed = iter(results), False
        try:
            while not completed:
                with self._step():
                    output = next(iterator, self)
                if not (completed := output is self):
                    yield self._tried(output)
        finally:
            self._conclude(completed)

    async def watch_async(self, results: AsyncIterator[Any]) -> AsyncIterator[Any]:
        completed = False
        try:
            while not completed:
                with self._step():
                    output = await anext(results, self)
                if not (completed := output is self):
                    yield self._tried(output)
        finally:
            self._conclude(completed)

    @contextmanager
    def _step(self) -> Iterator[None]:
        """Other code runs between two outputs, and its changes are not the callback's."""
        if self._objection or self._spent > _PATIENCE_SECONDS:
            yield  # one last comparison then covers the rest, erring towards the reactor
            return
        start = time.thread_time()
        self._bindings.reset()
        for watch in self._watches.values():
            watch.reset()
        self._spent += 2 * (time.thread_time() - start)
        try:
            yield
        finally:
            self._compare()

    def _compare(self) -> None:
        changed = (name for name, watch in self._watches.items() if watch.changed())
        if name := self._bindings.changed() or next(changed, None):
            self._objection = f"changes {name}"

    def _tried(self, output: Any) -> Any:
        self._outputs += 1
        if not self._objection and self._outputs <= _OUTPUTS_TRIED:
            try:
                self._lender.pack(output)
            except Exception as error:
                kind = "request" if isinstance(output, Request) else "item"
                self._objection = f"yields a {kind} that can't be pickled ({error})"
        return output

    def _conclude(self, completed: bool) -> None:
        if not self._objection and self._spent > _PATIENCE_SECONDS:
            self._compare()
        # What a cache has only just received was not being watched.
        self._on_verdict(self._objection, completed and self._filled() == self._filled_before)

    def _filled(self) -> int:
        return self._bindings.filled() + sum(watch.filled() for watch in self._watches.values())
