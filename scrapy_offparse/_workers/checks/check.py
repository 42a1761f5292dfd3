"""Follows a run on the reactor, and compares it with the same page's run in a worker."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from functools import partial
from types import GeneratorType
from typing import Any

from scrapy import Request
from scrapy.utils.asyncio import call_later
from scrapy.utils.misc import arg_to_iter

from scrapy_offparse._callbacks.handoff import Page
from scrapy_offparse._callbacks.pipelines import Pipelines
from scrapy_offparse._callbacks.stopwatch import Stopwatch
from scrapy_offparse._compat import requests
from scrapy_offparse._guards.output import stat_calls, trace
from scrapy_offparse._guards.output.trace import Field, Trace
from scrapy_offparse._guards.state import changes
from scrapy_offparse._guards.state.places import describe
from scrapy_offparse._links.following import Draft
from scrapy_offparse._workers.project import Plan
from scrapy_offparse._workers.sending.commit import conflict_in_state, refresh_mirrors
from scrapy_offparse._workers.trip import Trip
from scrapy_offparse._workers.wire.messages import Report

_NOT_THE_STAGES = ("log_count/", "offparse/")


class Check(Stopwatch):
    """Starts in the very step in which the job's reads were found to be current."""

    def __init__(
        self,
        page: Page,
        writes: changes.Writes,
        pipelines: Pipelines,
        on_end: Callable[[Check], None],
        *,
        is_undisturbed: bool,
    ) -> None:
        """``is_undisturbed`` says that at a yield, only a turn of the loop runs other code."""
        super().__init__()
        self.trip: Trip = page.trip
        self.plan: Plan = page.plan
        plan, report, stats = self.plan, self.trip.report, self.trip.client.reporter.stats
        self.has_hooks = plan.has_hooks
        self.parsing = 0.0
        """The seconds that a thread has taken for the tree, which the worker built itself."""
        self._has_state = bool(report.wrote or report.counters or report.tables)
        self._before_pipelines: dict[Field, str] = {}
        self._is_overtaken = False
        """Whether its state has changed between its last output and its first pipeline."""
        self._stats = stats
        self._pipelines = pipelines
        self._conclude = on_end
        self._is_undisturbed = is_undisturbed
        self._trace, self._items = Trace(), Trace()
        self._is_in_pipeline = False
        self._listening = ExitStack()
        self._stats_at_start = self._stats_at_step = dict(stats.get_stats())
        self._stats_left: dict[Any, Any] = {}
        self._others_stats: set[Any] = set()
        """Those that the stages which stay have changed in between."""
        self._written: tuple[dict[Field, str], list[str]] | None = None
        self._interrupted_at: tuple[int, int] | None = None
        self._unfinished = 1 + plan.has_hooks
        self._writes, self._read = writes, self.trip.client.side.read
        self._counts_before = [self._read(place) for place, _ in writes.sums]
        # A plain function's output is handled a turn or two later.
        if report.lazy:
            call_later(0, self._interrupt)

    def follow(self, call: Callable[[], Any]) -> Any:
        """Makes a call of the callback's, and returns what stands for its result."""
        if self.has_hooks:  # what it yields is traced once it has passed them
            self.resume()
            try:
                return call()
            finally:
                self.pause()
        self._unfinished += 1
        return self.call(lambda: _traceable(call()))

    def follow_hooks(self, output: Any) -> Any:
        if not self.has_hooks:
            return output
        return self.call(lambda: _traceable(output))

    def end_of_callback(self, parsing: float) -> None:
        self.parsing = parsing
        self._one_less()

    def _end(self) -> None:
        """Of the output of one call."""
        if self.plan.pipelines:
            self._before_pipelines = self._what_it_wrote()[0]
        self._one_less()

    def _one_less(self) -> None:
        self._unfinished -= 1
        if self._unfinished:
            return
        is_whole = self._is_undisturbed and self._interrupted_at is None and not self._is_overtaken
        if is_whole and (self.trip.report.lazy or self.plan.cut == 1):
            # The pipelines that stay have had their turn too, and may have written.
            may_have_written = self.plan.pipelines and self.plan.cut <= len(self.plan.later)
            self._written = ({}, []) if may_have_written else self._what_it_wrote()
        refresh_mirrors(self.trip.reads, self.trip.report)
        self._conclude(self)

    def _what_it_wrote(self) -> tuple[dict[Field, str], list[str]]:
        """What the run on the reactor has written, and the names of what can be compared."""
        reads, report, read = self.trip.reads, self.trip.report, self._read
        try:
            found = changes.as_found(self._writes, read, self._counts_before, reads.carried.ids)
            for place in () if report.wrote else report.attributes & reads.snapshots.keys():
                if not reads.snapshots[place].holds(read(place), by_identity=False):
                    found[describe(place)] = "changed"
            return trace.of_writes(found), list(found)
        except Exception:  # a table may have become anything, which must cost no item
            return {(trace.AT_THE_END, "its state"): "unreadable"}, []

    async def _process(self, item: Any) -> Any:
        raised = self.raised
        if not self._items.outputs:  # an item's task starts behind those of other pages
            self._is_overtaken = self._what_it_wrote()[0] != self._before_pipelines
        try:
            for index in range(self.plan.pipelines):
                self._is_in_pipeline = True
                with self._items.of_pipeline(index):
                    item = await self.wait_for(self._pipelines.through(index, item))
                self._items.add_item(item)
        finally:
            self.raised, self._is_in_pipeline = raised, False
            self._items.end_output()
            self._one_less()
        return item

    def resume(self) -> None:
        self._others_stats.update(self._stats_changed())
        if not self._is_in_pipeline:
            self._listening.enter_context(self._trace.listening())
        super().resume()

    def pause(self) -> None:
        super().pause()
        self._listening.close()
        self._stats_left.update(self._stats_changed())

    def _stats_changed(self) -> dict[Any, Any]:
        """Since the last call."""
        before, self._stats_at_step = self._stats_at_step, dict(self._stats.get_stats())
        return {
            key: value
            for key, value in self._stats_at_step.items()
            if before.get(key, self) is not value and not str(key).startswith(_NOT_THE_STAGES)
        }

    def count(self, output: object) -> None:
        super().count(output)
        self._trace.add_output(output)
        if self.plan.pipelines and output is not None and not isinstance(output, Request | Draft):
            self._unfinished += 1
            self._pipelines.expect(output, partial(self._process, output), self.plan.pipelines)

    def _interrupt(self) -> None:
        if self._unfinished:
            self._interrupted_at = self._trace.outputs, self._items.outputs

    def differences(self) -> list[Field]:
        """Where other pages have had a turn, state may explain one. Those are left out."""
        found = trace.differences(self.theirs(self.trip.report), self._ours())
        if (
            found
            and self._interrupted_at
            and (
                self._has_state
                or conflict_in_state(self.trip.client.side, self.trip.reads, self.trip.report)
            )
        ):
            outputs, items = self._interrupted_at
            return [f for f in found if f[0] < (outputs if trace.source(f)[0] < 0 else items)]
        return found

    def is_fair(self, found: list[Field]) -> bool:
        """Whether no other page can have caused all these differences."""
        if self._is_overtaken and all(trace.source(field)[0] >= 0 for field in found):
            return False
        # Other pages may run between a plain function and the stages after it.
        return self.trip.report.lazy or self.plan.cut == 1 or not self._has_state

    def theirs(self, report: Report) -> dict[Field, str]:
        assert report.traces
        fields = {**report.traces.outputs, **report.traces.items}
        if self._written:
            names = tuple(self._written[1])
            fields.update({k: v for k, v in report.traces.writes.items() if k[1].startswith(names)})
            with suppress(Exception):
                fields.update(
                    self._changed(stat_calls.outcome(report.stats, self._stats_at_start.get))
                )
        return fields

    def _ours(self) -> dict[Field, str]:
        fields = {**self._trace.fields, **self._items.fields}
        if self.raised:
            fields[self._trace.outputs, "an exception"] = "raised"
        if self._written:
            fields.update({**self._written[0], **self._changed(self._stats_left)})
        return fields

    def _changed(self, stats: dict[Any, Any]) -> dict[Field, str]:
        unknown = {key for _, key, value, _ in self.trip.report.stats if value is ...}
        unknown |= self._others_stats
        return {
            (trace.AT_THE_END, f"the stat {key}"): repr(value)
            for key, value in stats.items()
            if key not in unknown and repr(self._stats_at_start.get(key, self)) != repr(value)
        }


def _traceable(result: Any) -> Any:
    """In one of the forms that a stopwatch follows."""
    if inspect.iscoroutine(result):
        return _awaited(result)
    if type(result) in (list, GeneratorType) or inspect.isasyncgen(result):
        return result
    if requests.is_awaitable(result) or isinstance(result, AsyncIterator):
        return result
    outputs = arg_to_iter(result)
    return outputs if type(outputs) is list else (output for output in outputs)


async def _awaited(coroutine: Any) -> Any:
    return _traceable(await coroutine)
