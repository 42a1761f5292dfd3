"""Lets work that runs in a thread use the crawl's stats."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, MutableMapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from scrapy_offparse._guards.output import effects, stat_calls
from scrapy_offparse._trees.threads import Loop, is_in_job


class ThreadSafeStats:
    """Stands for the stats collector, and makes calls from a pool job happen on the reactor."""

    def __init__(self, stats: Any, loop: Loop) -> None:
        vars(self)["_offparse_stats"] = stats
        for name in stat_calls.BEFORE_SPIDER:
            vars(self)[name] = _on_reactor(loop, name, getattr(stats, name))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._offparse_stats)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._offparse_stats, name)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop(name, None)
        setattr(self._offparse_stats, name, value)

    def __str__(self) -> str:
        return str(self._offparse_stats)


class _ThreadSafeMapping(ThreadSafeStats, MutableMapping[str, Any]):
    """From Scrapy 2.20 on, the stats are a mapping too."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: str) -> Any:
        if (value := self.get_value(key, self)) is self:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self.set_value(key, value)

    def __delitem__(self, key: str) -> None:
        self._offparse_delete(key)

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self.get_stats()))

    def __len__(self) -> int:
        return len(self.get_stats())


def thread_safe(stats: Any, loop: Loop) -> Any:
    if not isinstance(stats, MutableMapping):
        return ThreadSafeStats(stats, loop)
    safe = _ThreadSafeMapping(stats, loop)
    vars(safe)["_offparse_delete"] = _on_reactor(loop, "get_value", stats.__delitem__)
    return safe


def _on_reactor(loop: Loop, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    before_spider = stat_calls.BEFORE_SPIDER[name]

    # Scrapy itself comes through here several times for every link.
    def call(*args: Any, **kwargs: Any) -> Any:
        warns = "spider" in kwargs or len(args) > before_spider
        if not warns and not is_in_job():
            return method(*args, **kwargs)
        bound = partial(method, *args, **kwargs)
        if warns:
            caller = sys._getframe(1)
            bound = partial(effects.call_from, bound, caller.f_code.co_filename, caller.f_lineno)
        if not is_in_job():
            return bound()
        if name in stat_calls.METHODS and not (warns and effects.are_warnings_errors()):
            return loop.callFromThread(bound)
        return _ask(loop, bound, copies=name == "get_stats")

    return call


def _ask(loop: Loop, call: partial[Any], *, copies: bool) -> Any:
    answer: Future[Any] = Future()

    def respond() -> None:
        try:
            result = call()
            # The reactor goes on adding keys to the dict that get_stats() returns.
            answer.set_result(dict(result) if copies else result)
        except Exception as error:  # raised again in the thread that asked
            answer.set_exception(error)

    loop.callFromThread(respond)
    return answer.result()
