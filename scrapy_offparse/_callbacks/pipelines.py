"""Stands before the pipelines, and takes each item past those that have had it in a worker."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from scrapy_offparse._callbacks.functions import Functions
from scrapy_offparse._callbacks.stopwatch import Stopwatch
from scrapy_offparse._compat import scraper
from scrapy_offparse._reasons import Cause
from scrapy_offparse._recording import Processed
from scrapy_offparse._stages import LaterStage
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.turns import Turns

Handler = Callable[[], Awaitable[Any]]
_ALL_TIMED, _THEN_ONE_IN = 64, 32
# Older Scrapy needs one to read what a callback has returned, and one more to start on an item.
_TURNS_TO_PIPELINES = 2
_MOST_WAITS = 200


class Pipelines:
    def __init__(
        self,
        crawler: Crawler,
        stages: Sequence[LaterStage],
        functions: Functions,
        *,
        is_timed: bool,
    ) -> None:
        self.stages = stages
        self._spider = crawler.spider
        self._functions = functions
        self._is_timed = is_timed
        hooks = [stage.entry for stage in stages]
        self._each = [scraper.processor_for(crawler, [hook]) for hook in hooks]
        self._from = [scraper.processor_for(crawler, hooks[n:]) for n in range(len(hooks) + 1)]
        self._last_marked = max((n for n, each in enumerate(stages) if each.is_marked), default=-1)
        self._turns = {stage.key: Turns() for stage in stages}
        self._expected: dict[int, deque[tuple[Any, Handler, int]]] = {}
        self._entered = [0] * (len(stages) + 1)
        """How many items have started at each pipeline, on the reactor."""
        self._on_the_way: dict[int, int] = {}
        """For each item that Scrapy has read, by id, the first pipeline that it has yet to run."""
        self._unread = 0
        """Goes up with each callback whose output Scrapy will read only a turn later."""
        if stages:
            scraper.replace_processor(crawler, self._process)
        if stages and is_timed:
            scraper.watch_outputs(crawler, self._note_output)

    def _note_output(self, output: Any) -> Any:
        if output is None:
            self._unread += 1
        elif not isinstance(output, Request):
            self._on_the_way.setdefault(id(output), 0)
        return output

    async def wait_for_others(self, done: int) -> bool:
        """Until no item is on its way to the first ``done`` pipelines. False if they keep coming.

        Such an item would find a job's writes there, and yet reach the feeds before its items.
        """
        unread = self._unread if scraper.READS_AT_ONCE else None
        for _ in range(_MOST_WAITS):
            if unread == self._unread and min(self._on_the_way.values(), default=done) >= done:
                return True
            unread = self._unread
            for _ in range(_TURNS_TO_PIPELINES):
                await asyncio.sleep(0)
        return False

    def expect(self, item: Any, handler: Handler, done: int) -> None:
        """When Scrapy brings the item, ``handler`` stands for the first ``done`` pipelines."""
        self._expected.setdefault(id(item), deque()).append((item, handler, done))

    def unwrap(self, outputs: Iterator[Any], done: int) -> Iterator[Any]:
        for output in outputs:
            if type(output) is Processed:
                self.expect(output.item, partial(_repeat, output), done)
                self._on_the_way[id(output.item)] = done
                output = output.item
            yield output

    def note_losses(self, reporter: Reporter) -> None:
        """What each pipeline that has stayed has cost, for the closing line."""
        items, first = 0, ""
        for stage, entered in zip(self.stages, self._entered, strict=False):
            items += entered
            reason = reporter.stages_staying.get(stage.name) or stage.obstacle
            if stage.is_marked or (reason and reason.cause is Cause.CHEAP):
                continue
            if reason or first:
                reporter.losses[f"{stage.name} {reason or f'comes after {first}'}"] += (
                    items * stage.timings.mean
                )
                first = first or stage.name

    async def _process(self, item: Any) -> Any:
        start = 0
        self._on_the_way.pop(id(item), None)
        if expected := self._expected.get(id(item)):
            _, handler, start = expected.popleft()
            if not expected:
                del self._expected[id(item)]
            item = await handler()
        entered = self._entered[start] = self._entered[start] + 1
        if start == len(self.stages):
            return item
        is_sample = self._is_timed and (entered <= _ALL_TIMED or not entered % _THEN_ONE_IN)
        if not is_sample and start > self._last_marked:
            return await self._from[start](item)
        for number, stage in enumerate(self.stages[start:], start):
            item = await (
                self._marked(stage, item) if stage.is_marked else self.through(number, item)
            )
        return item

    async def through(self, number: int, item: Any) -> Any:
        """Runs one pipeline alone, and times it."""
        watch = Stopwatch()
        try:
            return await watch.wait_for(self._each[number](item))
        finally:
            self.stages[number].timings.add(watch.seconds)

    async def _marked(self, stage: LaterStage, item: Any) -> Any:
        arguments = (item, self._spider) if stage.step.takes_spider else (item,)
        async with self._turns[stage.key].leave_in_order():
            return await self._functions.process_item(stage, arguments)


async def _repeat(processed: Processed) -> Any:
    for function, args in processed.effects:
        function(*args)
    if processed.dropped:
        raise processed.dropped
    return processed.result
