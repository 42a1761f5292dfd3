"""Times a callback on the reactor, however it gives its output."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from types import GeneratorType
from typing import Any

from scrapy import Request

# CPU time, so that other load misleads no decision. Windows counts it in steps of 16 ms.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time


class Stopwatch:
    """Runs only while the callback's own code does."""

    def __init__(self, on_end: Callable[[Stopwatch], None] | None = None) -> None:
        self.seconds = 0.0
        self.outputs = self.requests = 0
        self.waited = self.raised = self.was_closed = False
        self._on_end = on_end
        self._since = 0.0

    def resume(self) -> None:
        self._since = _clock()

    def pause(self) -> None:
        self.seconds += _clock() - self._since

    def _end(self) -> None:
        # It leads to the response, and Scrapy stops downloading while too many of those are alive.
        on_end, self._on_end = self._on_end, None
        if on_end:
            on_end(self)

    def count(self, output: object) -> None:
        self.outputs += output is not None
        self.requests += isinstance(output, Request)

    def call(self, function: Callable[[], Any]) -> Any:
        result = None
        self.resume()
        try:
            result = function()
        except BaseException:
            self.raised = True
            raise
        finally:
            self.pause()
            is_lazy = type(result) is GeneratorType or isinstance(result, AsyncIterator)
            if not is_lazy and not inspect.iscoroutine(result):
                for output in result if type(result) is list else [result]:
                    self.count(output)
                self._end()
        if type(result) is GeneratorType:
            return self._iterate(result)
        if isinstance(result, AsyncIterator):
            return self._iterate_async(result)
        return self._finish(result) if inspect.iscoroutine(result) else result

    def wait_for(self, awaitable: Any) -> Awaitable[Any]:
        return _Steps(self, awaitable)

    def _iterate(self, results: Iterator[Any]) -> Iterator[Any]:
        try:
            while True:
                self.resume()
                try:
                    output = next(results)
                except StopIteration:
                    return
                except BaseException:
                    self.raised = True
                    raise
                finally:
                    self.pause()
                self.count(output)
                yield output
        except GeneratorExit:
            self.was_closed = True
            raise
        finally:
            self._end()

    async def _iterate_async(self, results: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            while True:
                try:
                    output = await _Steps(self, results.__anext__())
                except StopAsyncIteration:
                    return
                self.count(output)
                yield output
        except GeneratorExit:
            self.was_closed = True
            raise
        finally:
            self._end()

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
            self._stopwatch.resume()
            try:
                pending = resume(value)
            except StopIteration as end:
                return end.value
            except BaseException as error:
                self._stopwatch.raised = not isinstance(error, StopAsyncIteration)
                raise
            finally:
                self._stopwatch.pause()
            self._stopwatch.waited = True
            try:
                resume, value = self._steps.send, (yield pending)
            except BaseException as error:  # passed on to what is being awaited
                resume, value = self._steps.throw, error
