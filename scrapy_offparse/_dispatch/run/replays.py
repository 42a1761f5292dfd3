"""Sends a page's items to the pipelines in a worker, when its callback has to stay.

The callback runs on the reactor, and its output is held. A *replay* then stands for it: a callback
that only gives those items again, and that is priced, checked and committed like any other.
Meanwhile downloads go on, but no other callback starts: the reason why this one stays, such as a
file or a database, may be something that it shares with a pipeline, and that no reading can show.
"""

from __future__ import annotations

import types
from collections.abc import AsyncIterator, Hashable
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator

from scrapy_offparse import _tuning
from scrapy_offparse._analysis import members
from scrapy_offparse._dispatch.backpressure.gate import CallbackGate
from scrapy_offparse._dispatch.policy.placement import Placement
from scrapy_offparse._dispatch.policy.plan import Where
from scrapy_offparse._dispatch.policy.stages import Callback
from scrapy_offparse._dispatch.run.in_worker import InWorker
from scrapy_offparse._dispatch.run.on_reactor import OnReactor
from scrapy_offparse._dispatch.run.outcomes import Fallback, Played, Sent
from scrapy_offparse._dispatch.run.pipelines import Pipelines
from scrapy_offparse._output.observers import Observers
from scrapy_offparse._output.reading import ReadAhead
from scrapy_offparse._output.references import are_held
from scrapy_offparse._state.places import SPIDER

_BEFORE_THE_CRAWL = ("__init__", "from_crawler", "update_settings")


def give_again(response: Response, items: list[Any]) -> list[Any]:
    return items


class Replays:
    def __init__(
        self,
        spider: Spider,
        placement: Placement,
        on_reactor: OnReactor,
        in_worker: InWorker,
        pipelines: Pipelines,
        observers: Observers,
        gate: CallbackGate,
        *,
        weighs_cost: bool,
    ) -> None:
        self._spider = spider
        self._placement = placement
        self._on_reactor = on_reactor
        self._in_worker = in_worker
        self._pipelines = pipelines
        self._observers = observers
        self._gate = gate
        self._least_seconds = _tuning.scaled(_tuning.WORTH_A_REPLAY) * weighs_cost
        # Scrapy reads and takes that many without a pause.
        self._most_outputs = spider.crawler.settings.getint("CONCURRENT_ITEMS")
        self._replays: dict[Hashable, Callback | None] = {}
        """By a callback's key. None if its output can't be held."""

    def behind(self, output: Any, response: Response) -> Any:
        """What Scrapy is to read in place of a page's output."""
        callback = self._on_reactor.pinned.pop(response, None)
        if not isinstance(output, AsyncIterator):  # under older Scrapy, which reads both alike
            output = as_async_generator(output)
        if callback and not self._gate.is_closed and (replay := self._replay_for(callback)):
            self._gate.close()
            output = self._held(output, response, callback, replay)
        return self._gate.until_the_end(output, response)

    def _replay_for(self, callback: Callback) -> Callback | None:
        replay = Callback(
            SPIDER, give_again, None, "A pipeline", ("replay", callback.key), is_replay=True
        )
        plan, cuts = self._placement.longest(replay), self._placement.histories[callback.key].cuts
        if not plan.pipelines:
            self._placement.histories[replay.key].cuts.note_page()
            return None
        if (
            max(cuts.items_per_page, 1) * sum(s.seconds for s in plan.later[: plan.pipelines])
            < self._least_seconds
        ):
            return None
        if callback.key not in self._replays:
            is_apart = self._observers.are_apart_from([callback.entry, *self._methods()])
            self._replays[callback.key] = replay if is_apart else None
        return self._replays[callback.key]

    def _methods(self) -> list[Any]:
        """An errback or ``start()`` may run while the items are away."""
        return [
            types.MethodType(function, self._spider)
            for cls in type(self._spider).__mro__
            for name in members.users_members(cls)
            if name not in _BEFORE_THE_CRAWL
            for function in members.functions_of(vars(cls)[name])
        ]

    async def _held(
        self, output: AsyncIterator[Any], response: Response, callback: Callback, replay: Callback
    ) -> AsyncIterator[Any]:
        ahead, gate = ReadAhead(output), self._gate
        gate.open()  # it may wait for another callback; if it doesn't, none gets in
        await ahead.read(self._most_outputs)
        if ahead.is_waiting:  # perhaps for something that its output sets off
            self._replays[callback.key] = None
        if is_alone := not gate.is_closed and gate.has_only(response):
            gate.close()
        try:
            if is_alone and ahead.has_ended and (items := _unshared_items(ahead.outputs)):
                await self._process(items, response, replay)
                del items
            while ahead.outputs:
                yield ahead.outputs.pop(0)
        finally:
            if is_alone:
                gate.open()
        async for each in ahead.rest():
            yield each

    async def _process(self, items: list[Any], page: Response, replay: Callback) -> None:
        """Leaves word with the pipelines of what has been done to each item."""
        request = Request("data:,", cb_kwargs={"items": items})
        response = Response(page.url, request=request)
        plan = self._placement.decide(replay, request, 0)
        outcome: Sent | Played | Fallback = Fallback(plan)
        if plan.where is Where.PROCESS:
            outcome = await self._in_worker.send(plan, response, False)
        if isinstance(sent := outcome, Sent):
            outcome = self._in_worker.settle(sent, response)
            if isinstance(outcome, Played):
                list(self._pipelines.unwrap(outcome.outputs, sent.plan.pipelines))
        if isinstance(outcome, Fallback):
            self._on_reactor.run(outcome.plan, response, *outcome[1:])


def _unshared_items(outputs: list[Any]) -> list[Any]:
    """Empty if any is shared: its holder would see it change too late, or change it too soon."""
    indexes = [n for n in range(len(outputs)) if not isinstance(outputs[n], Request | None)]
    for index in indexes:
        box, outputs[index] = [outputs[index]], None
        is_shared, outputs[index] = are_held(box), box.pop()
        if is_shared:
            return []
    return [outputs[index] for index in indexes]
