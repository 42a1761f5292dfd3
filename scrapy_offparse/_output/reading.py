"""Reads a callback's output ahead of Scrapy."""

from __future__ import annotations

import types
from collections.abc import AsyncIterator, Generator
from typing import Any


class ReadAhead:
    """Reads from the first output on, for as long as no waiting is needed."""

    def __init__(self, source: AsyncIterator[Any]) -> None:
        self.outputs: list[Any] = []
        self.has_ended = False
        self._source = source
        self._error: Exception | None = None
        self._suspended: tuple[Generator[Any, Any, Any], Any] | None = None

    @property
    def is_waiting(self) -> bool:
        return self._suspended is not None

    async def read(self, most: int) -> None:
        try:
            self.outputs.append(await anext(self._source))
            while len(self.outputs) <= most and not self._suspended:
                step = anext(self._source).__await__()
                try:
                    self._suspended = step, next(step)
                except StopIteration as end:
                    self.outputs.append(end.value)
        except StopAsyncIteration:
            self.has_ended = True
        except Exception as error:  # raised again after the outputs that came before it
            self._error = error

    async def rest(self) -> AsyncIterator[Any]:
        if self._error:
            raise self._error
        if self._suspended:
            try:
                yield await _resumed(*self._suspended)
            except StopAsyncIteration:
                return
        if not self.has_ended:
            async for each in self._source:
                yield each


@types.coroutine
def _resumed(step: Generator[Any, Any, Any], pending: Any) -> Generator[Any, Any, Any]:
    try:
        while True:
            try:
                yield pending
            except BaseException as error:  # passed on to what is being awaited
                pending = step.throw(error)
            else:
                pending = next(step)
    except StopIteration as end:
        return end.value
