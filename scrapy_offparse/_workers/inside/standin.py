"""A worker's crawler, settings and stats. They hold only what the job was sent."""

from __future__ import annotations

import functools
import sys
from typing import Any, NoReturn, Protocol

from scrapy.settings import BaseSettings, Settings

from scrapy_offparse._guards.code.kinds import ATOMS, VALUES, Fixture
from scrapy_offparse._guards.output import effects, stat_calls
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._recording import Recording
from scrapy_offparse._workers.inside.guards import for_the_caller
from scrapy_offparse._workers.inside.transaction import Transaction

_PLAIN = ATOMS | VALUES


class Source(Protocol):
    recording: Recording
    transaction: Transaction

    def setting(self, name: str) -> Any: ...

    def fixture(self, name: str) -> Any: ...


class Crawler(Fixture):
    def __init__(self, source: Source) -> None:
        vars(self)["_source"] = source

    def __getattr__(self, name: str) -> Any:
        if name == "spidercls":
            return self._source.fixture(SPIDER).__class__
        if name not in ("settings", "spider", "stats"):
            refuse(Cause.NEEDS_CRAWLER, f"uses crawler.{name}")
        return self._source.fixture(SPIDER if name == "spider" else name)

    def __setattr__(self, name: str, value: object) -> None:
        refuse(Cause.NEEDS_CRAWLER, f"changes crawler.{name}")


class Stats(Fixture):
    """Writes wait for the job to be accepted. A read can't be answered: it would be stale."""

    def __init__(self, source: Source) -> None:
        vars(self).update(_source=source, _counts={}, _depth=(None, None))

    def __getattr__(self, name: str) -> Any:
        if name not in stat_calls.METHODS:
            refuse(Cause.NEEDS_CRAWLER, "reads the stats")
        return vars(self).setdefault(name, functools.partial(self._write, name))

    def _as_a_mapping(self, *_: object) -> NoReturn:
        refuse(Cause.NEEDS_CRAWLER, "uses the stats as a mapping")

    __getitem__ = __setitem__ = __delitem__ = __contains__ = __iter__ = __len__ = _as_a_mapping

    def __bool__(self) -> bool:
        return True

    def _write(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        recording, calls = self._source.recording, self._source.transaction.report.stats
        call = _bound(method, args, kwargs)
        place: tuple[Any, ...] = ()
        if "spider" in kwargs or len(args) > stat_calls.BEFORE_SPIDER[method]:
            if effects.are_warnings_errors():
                refuse(Cause.NEEDS_CRAWLER, f"passes a spider to stats.{method}(), which may raise")
            caller = sys._getframe(1)
            place = caller.f_code.co_filename, caller.f_lineno
        # DepthMiddleware makes this call for each request, and only the first changes anything.
        if call[1] == "request_depth_max":
            if method == "max_value" and self._depth[0] is calls and self._depth[1] == call:
                return
            vars(self)["_depth"] = calls, call
        is_count = method == "inc_value" and type(call[1]) is str and type(call[2]) is int
        if not is_count or len(args) > 2 or not kwargs.keys() <= {"count"}:
            self._counts.clear()
            calls.append(call)
            recording.add_effect(effects.write_stat, self, method, args, kwargs, *place)
            return
        # Counts between two outputs are added up, so that they cost the reactor one call.
        if self._counts.get(None) is not (between := recording.effects[len(recording.outputs)]):
            self._counts.clear()
            self._counts[None] = between
        if call[1] in self._counts:
            first, arguments = self._counts[call[1]]
            first[2] = arguments[1] = first[2] + call[2]
        else:
            self._counts[call[1]] = call, (arguments := call[1:3])
            calls.append(call)
            recording.add_effect(effects.write_stat, self, method, arguments, {})

    def __setattr__(self, name: str, value: object) -> None:
        refuse(Cause.NEEDS_CRAWLER, f"changes stats.{name}")


def _bound(method: str, args: Any, kwargs: Any) -> stat_calls.StatCall:
    """The call, if the crawling process can tell from it whether the real one would fail."""
    try:
        key, value, start = (_count if method == "inc_value" else _value)(*args, **kwargs)
    except TypeError:
        refuse(Cause.NEEDS_CRAWLER, f"calls stats.{method}() with other arguments than Scrapy's")
    if method == "set_value" and type(value) not in _PLAIN:
        value = ...
    elif type(value) not in _PLAIN:
        refuse(Cause.NEEDS_CRAWLER, f"passes a {type(value).__name__} to stats.{method}()")
    if type(key) not in _PLAIN or type(start) not in _PLAIN:
        refuse(Cause.NEEDS_CRAWLER, f"passes an unusual key or start to stats.{method}()")
    return [method, key, value, start]


def _count(key: Any, count: Any = 1, start: Any = 0, spider: Any = None) -> tuple[Any, Any, Any]:
    return key, count, start


def _value(key: Any, value: Any, spider: Any = None) -> tuple[Any, Any, Any]:
    return key, value, None


class SentSettings(Settings):
    """Knows every name from the start, and fetches a value when it is first read."""

    def __init__(self, priorities: dict[str, int], source: Source) -> None:
        BaseSettings.__init__(self)
        for name, priority in priorities.items():
            self.set(name, None, priority)
        self.freeze()
        self._source = source

    def __getitem__(self, name: Any) -> Any:
        return for_the_caller(self._source.setting(name), name, None) if name in self else None

    def copy(self) -> NoReturn:
        refuse(Cause.NEEDS_CRAWLER, "copies all the settings")
