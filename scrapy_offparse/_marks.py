"""The two markers, and the function as it was written."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

_MARK = "_offparse_runs"
_HOOKS = ("process_item", "process_spider_output", "process_spider_output_async")
IN_WORKER, ON_REACTOR = "in_worker", "on_reactor"


def in_worker(callback: _F) -> _F:
    """Always run this callback, ``process_item`` or output hook in the pool.

    In the thread pool it runs on the real spider, and you vouch that it is thread-safe. In a worker
    process you vouch for its effects outside the process, and needing the reactor raises
    `TransferError`. Calling it yourself is a plain call.
    """
    if is_async(callback) and getattr(callback, "__name__", "") not in _HOOKS:
        raise TypeError(
            f"@in_worker can't move {callback.__qualname__}: an async def needs the reactor. "
            "Use `await self.offload(function, response)` inside it."
        )
    return _mark(callback, IN_WORKER)


def on_reactor(callback: _F) -> _F:
    """Never run this callback, ``process_item`` or output hook in the pool.

    A callback's tree may still be built in a thread.
    """
    return _mark(callback, ON_REACTOR)


def _mark(callback: _F, mark: str) -> _F:
    if mark_of(callback) not in (None, mark):
        raise TypeError(f"{callback.__qualname__} is marked both @in_worker and @on_reactor.")
    setattr(getattr(callback, "__func__", callback), _MARK, mark)
    return callback


def mark_of(function: object) -> str | None:
    mark = getattr(function, _MARK, None) or getattr(bare(function), _MARK, None)
    return mark if isinstance(mark, str) else None


def is_async(function: object) -> bool:
    return any(
        inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f)
        for f in (function, bare(function))
    )


def bare(function: Any) -> Any:
    """The function as it was written, under any partial, binding and decorators."""
    while isinstance(function, partial):
        function = function.func
    function = getattr(function, "__func__", function)
    return inspect.unwrap(function) if hasattr(function, "__wrapped__") else function
