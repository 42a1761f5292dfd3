"""Drain a callback away from the reactor, and play its output back there as if it ran live."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from scrapy import Request

from scrapy_offparse.errors import OffparseError

Effect = tuple[Callable[..., object], tuple[Any, ...]]
Row = tuple[int, str, dict[str, Any], tuple[str, ...], bytes | None, str | None, int | None]
"""A request to be: its model's index, URL, meta, keys of lxml's texts, fingerprint, host and id."""


class Processed(NamedTuple):
    """An item that the leading pipelines have had in a worker."""

    item: Any
    """What Scrapy is given. It passes that very object on if a pipeline drops it."""
    result: Any
    dropped: Any
    """The ``DropItem``, if there was one."""
    effects: list[Effect]


@dataclass
class Recording:
    outputs: list[Any] = field(default_factory=list)
    effects: defaultdict[int, list[Effect]] = field(default_factory=lambda: defaultdict(list))
    """What happened before each output, by its index. One index more holds what happened last."""
    error: BaseException | None = None
    failed_at_call: bool = False
    """Whether the error came from the call itself, not from iterating over its result."""
    finished: bool = True
    rows: dict[int, Row] = field(default_factory=dict)
    """Outputs that are still to be made, by passing their row to ``build``."""
    build: Callable[[Row], Request] | None = None
    models: list[Request] = field(default_factory=list)
    """What the rows have in common, and the keys of their meta."""
    skipped: set[int] = field(default_factory=set)

    def add_effect(self, function: Callable[..., object], *args: Any) -> None:
        self.effects[len(self.outputs)].append((function, args))

    def play(self) -> Iterator[Any]:
        """Scrapy treats an error of the call differently, so that is raised here and now."""
        steps = self._steps()
        return iter(list(steps)) if self.failed_at_call else steps

    def _steps(self) -> Iterator[Any]:
        # Popping lets each output be freed as early as it would be after a live yield.
        outputs = self.outputs
        outputs.reverse()
        for index in range(len(outputs) + 1):
            if index in self.effects:
                for function, args in self.effects.pop(index):
                    function(*args)
            if index in self.skipped:
                outputs.pop()
            elif outputs:
                if self.build and index in self.rows:
                    outputs[-1] = self.build(self.rows.pop(index))
                yield outputs.pop()
        if self.error is not None:
            raise self._take_error()

    def _take_error(self) -> Any:
        error, self.error = self.error, None
        return error


def without_loop(results: AsyncIterator[Any], on_suspend: Callable[[], object]) -> Iterator[Any]:
    """Iterate over an async generator that never really waits, such as CrawlSpider's."""
    while True:
        try:
            results.__anext__().__await__().send(None)
        except StopIteration as step:
            box = [step.value]  # so that nothing here refers to it at the yield
        except StopAsyncIteration:
            return
        else:
            on_suspend()
            continue
        yield box.pop()


def result_of(coroutine: Any, on_suspend: Callable[[], NoReturn]) -> Any:
    """Of a coroutine that never really waits."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    coroutine.close()
    on_suspend()


def call_pipeline(process_item: Callable[..., Any], *args: Any) -> Any:
    """Away from the event loop."""
    result = process_item(*args)
    if inspect.iscoroutine(result):
        return result_of(result, lambda: cannot_wait(process_item.__qualname__))
    return result


def cannot_wait(name: str) -> NoReturn:
    raise OffparseError(f"{name} awaits the event loop. Remove @in_worker from it.")
