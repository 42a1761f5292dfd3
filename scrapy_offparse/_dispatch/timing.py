"""Times a callback on the reactor, however it gives its output."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from time import perf_counter
from types import GeneratorType
from typing import Any

from scrapy import Request


class Stopwatch:
    """Runs only while the callback's own code does."""

    def __init__(self, on_end: Callable[[Stopwatch], None]) -> None:
        self.seconds = 0.0
        self.outputs = self.requests = 0
        self.waited = False
        self._on_end = on_end

    def call(self, function: Callable[[], Any]) -> Any:
        start, result = perf_counter(), None
        try:
            result = function()
        finally:
            self.seconds += perf_counter() - start
            is_lazy = type(result) is GeneratorType or inspect.isasyncgen(result)
            if not is_lazy and not inspect.iscoroutine(result):
                for output in result if type(result) is list else ():
                    self._count(output)
                self._on_end(self)
        if type(result) is GeneratorType:
            return self._iterate(result)
        if inspect.isasyncgen(result):
            return self._iterate_async(result)
        return self._finish(result) if inspect.iscoroutine(result) else result

    def _count(self, output: object) -> None:
        self.outputs += 1
        self.requests += isinstance(output, Request)

    def _iterate(self, results: Iterator[Any]) -> Iterator[Any]:
        start = perf_counter()
        try:
            for output in results:
                self.seconds += perf_counter() - start
                self._count(output)
                start = 0.0
                yield output
                start = perf_counter()
        finally:
            self.seconds += start and perf_counter() - start
            self._on_end(self)

    async def _iterate_async(self, results: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            while True:
                try:
                    output = await _Steps(self, results.__anext__())
                except StopAsyncIteration:
                    return
                self._count(output)
                yield output
        finally:
            self._on_end(self)

    async def _finish(self, coroutine: Any) -> Any:
        result = None
        try:
            result = await _Steps(self, coroutine)
        finally:
            result = self.call(lambda: result)
        return result


class _Steps:
    """Awaits something, and leaves the time in which that is suspended off the clock."""

    def __init__(self, stopwatch: Stopwatch, awaitable: Any) -> None:
        self._stopwatch = stopwatch
        self._steps = awaitable.__await__()

    def __await__(self) -> Generator[Any, Any, Any]:
        resume, value = self._steps.send, None
        while True:
            start = perf_counter()
            try:
                pending = resume(value)
            except StopIteration as end:
                return end.value
            finally:
                self._stopwatch.seconds += perf_counter() - start
            self._stopwatch.waited = True
            try:
                resume, value = self._steps.send, (yield pending)
            except BaseException as error:  # passed on to what is being awaited
                resume, value = self._steps.throw, error
