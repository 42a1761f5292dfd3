"""A worker's spider, crawler, settings and stats. They hold only what the job was lent."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from scrapy.settings import BaseSettings, Settings

from scrapy_offparse._process.wire.messages import Topic
from scrapy_offparse._state.refusal import refuse
from scrapy_offparse._state.watch import Fixture


class Source(Protocol):
    def need(self, topic: Topic, name: str) -> None:
        """Make sure that something has been lent to the running job."""

    def is_method(self, name: str) -> bool: ...
    def method(self, name: str) -> Any: ...
    def fixture(self, name: str) -> Any: ...
    def record(self, function: Callable[..., object], *args: Any) -> None: ...


def make_spider(cls: type, source: Source) -> Any:
    """An instance of a subclass that sees every attribute access. No ``__init__`` runs."""

    def __getattribute__(self: object, name: str) -> Any:
        if name == "__class__":
            return cls
        if name in ("__dict__", "__reduce_ex__"):
            refuse("uses all of the spider's attributes at once")
        source.need(Topic.ATTRIBUTE, name)
        if source.is_method(name) and name not in attributes_of(self):
            return source.method(name)
        return object.__getattribute__(self, name)

    def change(self: object, name: str, value: object = None) -> NoReturn:
        refuse(f"changes self.{name}")

    members = {
        "__getattribute__": __getattribute__,
        "__setattr__": change,
        "__delattr__": change,
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
    }
    guarded: Any = types.new_class(cls.__name__, (cls,), exec_body=lambda ns: ns.update(members))
    guarded.__abstractmethods__ = frozenset()  # what implements them may not be lent yet
    return object.__new__(guarded)


def attributes_of(spider: object) -> dict[str, Any]:
    attributes: dict[str, Any] = object.__getattribute__(spider, "__dict__")
    return attributes


class Gate(Fixture):
    """One of the spider's methods. Naming it as a callback borrows nothing; calling it does."""

    def __init__(self, name: str, cls: type, source: Source) -> None:
        self.__name__ = name
        self._cls = cls
        self._source = source

    def _function(self) -> Any:
        self._source.need(Topic.METHOD, self.__name__)
        return getattr(self._cls, self.__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function(), name)


class Crawler(Fixture):
    def __init__(self, source: Source) -> None:
        vars(self)["_source"] = source

    def __getattr__(self, name: str) -> Any:
        if name == "spidercls":
            return self._source.fixture("spider").__class__
        if name not in ("settings", "spider", "stats"):
            refuse(f"uses crawler.{name}")
        return self._source.fixture(name)

    def __setattr__(self, name: str, value: object) -> None:
        refuse(f"changes crawler.{name}")


class Stats(Fixture):
    """Writes wait for the job to be accepted. A read can't be answered: it would be stale."""

    def __init__(self, source: Source) -> None:
        vars(self)["_source"] = source

    def __getattr__(self, name: str) -> Any:
        if name not in ("inc_value", "set_value", "max_value", "min_value"):
            refuse("reads the stats")
        return functools.partial(self._write, name)

    def _write(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        self._source.record(_write_stat, self, method, args, kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        refuse(f"changes stats.{name}")


def _write_stat(stats: object, method: str, args: Any, kwargs: Any) -> None:
    getattr(stats, method)(*args, **kwargs)


class LentSettings(Settings):
    """Knows every name from the start, and borrows a value when it is first read."""

    def __init__(self, priorities: dict[str, int], source: Source) -> None:
        BaseSettings.__init__(self)
        for name, priority in priorities.items():
            self.set(name, None, priority)
        self.freeze()
        self.lent: dict[str, Any] = {}
        self._source = source

    def __getitem__(self, name: Any) -> Any:
        if name not in self:
            return None
        self._source.need(Topic.SETTING, name)
        return self.lent[name]

    def copy(self) -> NoReturn:
        refuse("copies all the settings")
