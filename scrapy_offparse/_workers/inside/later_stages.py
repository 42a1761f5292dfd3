"""Runs the stages after the callback, each at the moment when Scrapy would."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby, islice
from typing import Any, NoReturn

from scrapy import Request
from scrapy.exceptions import DropItem
from scrapy.http import Response
from twisted.internet.defer import Deferred

from scrapy_offparse._compat import referring, requests
from scrapy_offparse._compat.output import Intake
from scrapy_offparse._guards.output.references import are_held
from scrapy_offparse._guards.output.trace import Trace
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._guards.stopping import refusals, refuse, running
from scrapy_offparse._links.following import Draft
from scrapy_offparse._reasons import Cause
from scrapy_offparse._recording import Effect, Processed, result_of, without_loop
from scrapy_offparse._stages import Role, Step
from scrapy_offparse._workers.inside.worker_end import WorkerEnd

Numbered = Sequence[tuple[int, Step]]
_NO_ITEMS = (Request, Draft)
_UNHEARD = nullcontext()
_waits: Any = partial(refuse, Cause.WAITS)


def refuse_for(error: BaseException) -> NoReturn:
    """The worker may be the cause, and on the reactor the traceback is the real one."""
    refuse(Cause.RAISED, f"raises {type(error).__name__}")


def in_stage(number: int, outputs: Iterator[Any], *, may_raise: bool = False) -> Iterator[Any]:
    """Notes whose code runs while the next output is made."""
    while True:
        outer, running.stage = running.stage, number
        try:
            output = [next(outputs)]
        except StopIteration:
            running.stage = outer
            return
        except Exception as error:
            if may_raise:
                raise
            # The next hook could catch it, but Scrapy offers it to the middlewares first.
            refuse_for(error)
        running.stage = outer  # after an error it still says where that was
        yield output.pop()


def through_hooks(
    hooks: Numbered, outputs: Iterator[Any], response: Response, side: WorkerEnd, *, is_async: bool
) -> Iterator[Any]:
    """``is_async`` says whether Scrapy would pass the callback's output on as an async one."""
    for role, group in groupby(hooks, key=lambda each: each[1].role):
        if role is Role.SCRAPYS_HOOK:
            owners = [step.functions[-1].__self__ for _, step in group]
            outputs = _through_scrapys(owners, outputs, response)
            continue
        for number, step in group:
            hook = step.functions[-1 if is_async else 0]
            running.stage, more = (
                number,
                {"spider": side.fixture(SPIDER)} if step.takes_spider else {},
            )
            if inspect.isasyncgenfunction(getattr(type(hook.__self__), hook.__name__, hook)):
                is_async = True
                outputs = without_loop(
                    hook(response=response, result=_as_async(outputs), **more), _waits
                )
            elif is_async:
                refuse(Cause.ORDER, "takes no async output, of which Scrapy has to warn")
            else:
                outputs = iter(hook(response=response, result=outputs, **more))
            outputs = in_stage(number, outputs)
    return outputs


def _through_scrapys(
    middlewares: list[Any], outputs: Iterator[Any], response: Response
) -> Iterator[Any]:
    """One loop for all of them. They leave items alone, and none passes None on."""
    for middleware in reversed(middlewares):
        list(middleware.process_spider_output(response, ()))  # the depth of a start page
    steps = list(map(referring.step_of, middlewares))
    for output in outputs:
        for step in steps if isinstance(output, Request) else ():
            if (output := step(output, response)) is None:
                break
        if output is not None:
            yield output


async def _as_async(outputs: Iterator[Any]) -> AsyncIterator[Any]:
    for output in outputs:
        yield output


class LeadingPipelines:
    def __init__(self, pipelines: Numbered, side: WorkerEnd, trace: Trace | None) -> None:
        self._side = side
        self._trace = trace
        spider = (side.fixture(SPIDER),)
        self._calls = [(n, step.functions[0], spider * step.takes_spider) for n, step in pipelines]

    def after(self, outputs: Iterator[Any], intake: Intake) -> Iterator[Any]:
        """Scrapy reads outputs into a queue, holds one more, and then takes some items from it."""
        queue: deque[tuple[Any, list[Effect]]] = deque()
        room, recording = intake.read_ahead - 1, self._side.recording
        last: list[Effect] = []
        while True:
            # What came before an output is to be repeated when Scrapy reads that output.
            queue += ((each, self._effects()) for each in islice(outputs, room + 1 - len(queue)))
            last += self._effects()
            if not queue or refusals:
                recording.effects[len(recording.outputs)] += last
                return
            items = 0
            with self._side.transaction.in_pipelines():
                for _ in range(min(len(queue), room)):
                    *box, before = queue.popleft()
                    if box[0] is not None and not isinstance(box[0], _NO_ITEMS):
                        box, items = [self._process(box)], items + 1
                    if before:
                        recording.effects[len(recording.outputs)] = before
                    yield box.pop()
                    if items == intake.at_once:
                        break

    def _effects(self) -> list[Effect]:
        recording = self._side.recording
        return recording.effects.pop(len(recording.outputs), [])

    def _process(self, box: list[Any]) -> Processed:
        """Nothing else here refers to the item in the box."""
        sharing, trace, dropped = self._side.transaction.report.sharing, self._trace, None
        box.append(box[0])
        try:
            for index, (running.stage, process_item, more) in enumerate(self._calls):
                with trace.of_pipeline(index) if trace else _UNHEARD:
                    box[1] = process_item(box[1], *more)
                    if type(box[1]) is not dict:
                        box[1] = _awaited(box[1])
                    if trace:
                        trace.add_item(box[1])
        except DropItem as error:
            box[1], dropped = None, self._side.portable(error)
        else:
            sharing.holds_items = sharing.holds_items or are_held(box)
        running.stage = None
        if trace:
            trace.end_output()
        return Processed(box[0], box[1], dropped, self._effects())


def _awaited(result: Any) -> Any:
    if inspect.iscoroutine(result):
        return result_of(result, _waits)
    return _waits() if isinstance(result, Deferred) or requests.is_awaitable(result) else result
