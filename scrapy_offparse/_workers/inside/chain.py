"""Calls a job's callback, and puts the stages after it behind its output."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.misc import arg_to_iter
from twisted.internet.defer import Deferred

from scrapy_offparse._compat import requests
from scrapy_offparse._guards.output import references
from scrapy_offparse._guards.output.journal import is_data
from scrapy_offparse._guards.output.trace import Trace
from scrapy_offparse._guards.stopping import refusals, refuse, running
from scrapy_offparse._links.following import Draft
from scrapy_offparse._reasons import Cause
from scrapy_offparse._recording import result_of, without_loop
from scrapy_offparse._stages import Role
from scrapy_offparse._workers.inside import later_stages, yields
from scrapy_offparse._workers.inside.worker_end import WorkerEnd
from scrapy_offparse._workers.wire.messages import Call

_UNHEARD = nullcontext()
_waits: Any = partial(refuse, Cause.WAITS)


class StageChain:
    def __init__(self, side: WorkerEnd, call: Call, response: Response | None) -> None:
        self._side = side
        self._call = call
        self._response = response
        self._report = side.transaction.report
        request = response.request if response else None
        self._meta = request.meta if request and call.late_depth else {}
        self._keeps_depth = False
        self.trace = Trace() if call.is_traced else None
        self.trace_of_items = Trace() if call.is_traced else None

    def start(self) -> Iterator[Any]:
        side, call, response, report = self._side, self._call, self._response, self._report
        steps = list(enumerate(side.steps, 1))
        hooks = [each for each in steps if each[1].role is not Role.PIPELINE]
        side.makes_drafts = not hooks
        depth = next((name for name in self._meta if name == "depth"), "depth")  # that very object
        # Where DepthMiddleware runs here, what it writes is committed.
        self._keeps_depth = self._meta.pop(depth, None) is not None or bool(hooks)
        running.stage, parent = 0, requests.id_of(response.request if response else None)
        with self.trace.listening() if self.trace else _UNHEARD:
            outputs, report.lazy, report.is_async = self._call_function()
        outputs = later_stages.in_stage(0, outputs, may_raise=not hooks)
        if hooks and response:
            outputs = map(partial(requests.with_parent, parent), outputs)
            outputs = later_stages.through_hooks(
                hooks, outputs, response, side, is_async=report.is_async
            )
        else:
            self._meta.setdefault(depth, 0)
        if report.lazy and not hooks and response:
            outputs = yields.guarded(
                outputs, response, users_hooks=call.has_hooks_behind, is_marked=side.is_marked
            )
        outputs = self._counted(outputs, is_last=len(steps) == len(hooks))
        if pipelines := steps[len(hooks) :]:
            leading = later_stages.LeadingPipelines(pipelines, side, self.trace_of_items)
            outputs = leading.after(outputs, call.intake)
        running.stage = None
        return outputs

    def _call_function(self) -> tuple[Iterator[Any], bool, bool]:
        """What to iterate over, whether the work happens only then, and whether it is async."""
        call, response, recording = self._call, self._response, self._side.recording
        args = (response, *call.args) if response else call.args
        try:
            if call.kwargs is not None:
                result = call.function(*args, **call.kwargs)
                return iter([list(result) if inspect.isgenerator(result) else result]), False, False
            assert response
            result = call.function(*args, **response.cb_kwargs)
            while inspect.iscoroutine(result):
                result = result_of(result, _waits)
            if inspect.isasyncgen(result):
                return without_loop(result, _waits), True, True
            if requests.is_awaitable(result) or isinstance(result, Deferred | AsyncIterator):
                _waits()
            return iter(arg_to_iter(result)), isinstance(result, Iterator), False
        except BaseException as error:  # the callback's own, to be raised again on the reactor
            recording.error, recording.failed_at_call = error, True
            return iter(()), False, False

    def _counted(self, outputs: Iterator[Any], *, is_last: bool) -> Iterator[Any]:
        transaction, report, trace = self._side.transaction, self._report, self.trace
        recorded, read_ahead = self._side.recording.outputs, self._call.intake.read_ahead
        looks_back = is_last and (report.lazy or bool(self._side.steps))
        in_step_from = read_ahead * (self._side.has_loop and not self._call.has_hooks_behind)
        while True:
            # By now the pipelines have had that one. The journal refers to it once.
            if looks_back and len(recorded) >= read_ahead and is_data(recorded[-read_ahead]):
                report.sharing.holds_items |= references.others_to(recorded, -read_ahead) > 1
            with trace.listening() if trace else _UNHEARD:
                box = list(islice(outputs, 1))
            if not box or refusals:  # the callback may have swallowed one
                return
            if not report.outputs and (report.lazy or self._side.steps):
                with self.without_depth(), transaction.aside:
                    transaction.note_first_output()
            elif type(box[0]) is not Draft and report.outputs >= in_step_from:
                # Code on the reactor runs here, and would see a global that is put back later.
                self._side.check_project()
            if trace:
                with transaction.aside:
                    trace.add_output(box[0])
            if isinstance(box[0], (Request, Draft)):
                report.requests += 1
            else:
                report.last_item = report.outputs
            report.outputs += 1
            yield box.pop()

    @contextmanager
    def without_depth(self) -> Iterator[None]:
        """The depth of a start page is for DepthMiddleware to write, which counts the page then."""
        meta, whole = self._meta, dict(self._meta)
        if not self._keeps_depth and whole.get("depth") == 0:
            del meta["depth"]
        yield
        meta.clear()
        meta.update(whole)
