"""Runs a coroutine in a given context, as a task of its own would."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from typing import Any

ENDED = object()
_NEW = object()


class Stepped:
    __slots__ = ("_coroutine", "context", "stop")

    def __init__(self, coroutine: Coroutine[Any, Any, None], context: Context) -> None:
        self._coroutine, self.context = coroutine, context
        self.stop: Any = _NEW
        """What it has got to: its end, or what it waits for."""

    def advance(self) -> None:
        self._step(self._coroutine.send, None)

    def _step(self, method: Callable[[Any], Any], argument: Any) -> None:
        try:
            self.stop = self.context.run(method, argument)
        except StopIteration:
            self.stop = ENDED

    def __await__(self) -> Generator[Any, None, None]:
        if self.stop is _NEW:
            self.advance()
        while self.stop is not ENDED:
            try:
                yield self.stop
            except BaseException as error:
                self._step(self._coroutine.throw, error)
            else:
                self.advance()
