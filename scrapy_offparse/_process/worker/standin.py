"""A worker's spider, crawler, settings and stats. They hold only what the job was lent."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from types import FrameType, FunctionType, MethodType
from typing import Any, NoReturn, Protocol

from scrapy.settings import BaseSettings, Settings
from scrapy.spiders import CrawlSpider

from scrapy_offparse._compat import spiders
from scrapy_offparse._compat.http import slots_of
from scrapy_offparse._links import following
from scrapy_offparse._output import effects
from scrapy_offparse._output.recording import Recording, without_loop
from scrapy_offparse._process.worker.guards import Guard, caller
from scrapy_offparse._state import origins
from scrapy_offparse._state.kinds import Fixture
from scrapy_offparse._state.members import member_of
from scrapy_offparse._state.places import ABSENT, bind, namespace_of
from scrapy_offparse._state.refusal import refuse
from scrapy_offparse._state.sites import Use, use_of_attribute


class Source(Protocol):
    recording: Recording
    methods: frozenset[str]
    is_quick: bool

    def need_attribute(self, name: str, *, reads: bool = True) -> None: ...
    def need_setting(self, name: str) -> None: ...
    def fixture(self, name: str) -> Any: ...


HOOKS = ("__getattribute__", "__setattr__", "__delattr__")
own_hooks: dict[str, Any] = {}
"""Those that the spider's class has itself. Ours stand in their place, and call them."""
_methods: dict[str, MethodType] = {}
"""Each is one object, so that requests for the same callback can share a row's model."""


def make_spider(cls: Any, source: Source) -> Any:
    """An instance whose class sees every access to its attributes. No ``__init__`` runs."""
    if origins.is_library_code(cls):
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        cls = types.new_class(cls.__name__, (cls,), exec_body=lambda space: space.update(names))
    slots, libraries = slots_of(cls), _library_methods(cls)
    own_hooks.update({name: vars(cls)[name] for name in HOOKS if name in vars(cls)})

    def inherited(name: str) -> Any:
        return own_hooks.get(name) or getattr(super(cls, cls), name)

    def __getattribute__(self: Any, name: str) -> Any:
        if self is spider and name != "__class__":
            if name in ("__dict__", "__reduce_ex__") or name in slots:
                refuse(f"uses self.{name}")
            source.need_attribute(name)
            value = namespace_of(self).get(name, ABSENT)
            if type(value) is Guard:
                return value.fetch()
            if value is ABSENT and (name in source.methods or libraries(name)):
                if name == spiders.FOLLOW_STEP and source.is_quick and _follows_as_stock(self):
                    drafts = _yields_to_us(caller())
                    return functools.partial(following.requests_to_follow, self, drafts=drafts)
                # A gate would stand between the two in a warning's or a log record's stack.
                if use_of_attribute(caller(), name) is not Use.CALL or name not in source.methods:
                    return method_of(self, name)
        return inherited("__getattribute__")(self, name)

    def __setattr__(self: object, name: str, value: object) -> None:
        store = inherited("__setattr__")
        if self is spider:
            if type(value) is Guard and value is namespace_of(self).get(name):
                return  # the end of a sum
            if name in slots or name in ("__class__", "__dict__"):
                refuse(f"changes self.{name}")
            is_plain = store is object.__setattr__ and not hasattr(
                type(member_of(cls, name)), "__set__"
            )
            source.need_attribute(name, reads=not is_plain)
        store(self, name, value)

    def __delattr__(self: object, name: str) -> None:
        if self is spider:
            if name in slots:
                refuse(f"changes self.{name}")
            source.need_attribute(name)
        inherited("__delattr__")(self, name)

    for hook in (__getattribute__, __setattr__, __delattr__):
        bind(cls, hook.__name__, hook)
    if inspect.isabstract(cls):  # what implements its methods may not be lent yet
        cls.__abstractmethods__ = frozenset()
    spider = object.__new__(cls)
    return spider


def _library_methods(cls: type) -> Callable[[str], bool]:
    members = (
        item for base in cls.__mro__ if origins.is_library_code(base) for item in vars(base).items()
    )
    found = {(name, member) for name, member in members if isinstance(member, FunctionType)}
    names = {name for name, _ in found}
    return lambda name: (
        name in names and type(m := member_of(cls, name)) is FunctionType and (name, m) in found
    )


def _follows_as_stock(spider: Any) -> bool:
    step = member_of(type(spider), spiders.FOLLOW_STEP)
    return step is getattr(CrawlSpider, spiders.FOLLOW_STEP) and spiders.builds_as_stock(spider)


def _yields_to_us(frame: FrameType) -> bool:
    """Whether it is CrawlSpider's own loop, with no code of the user's reading its output."""
    is_stock = frame.f_code is CrawlSpider.parse_with_rules.__code__
    return is_stock and frame.f_back is not None and frame.f_back.f_code is without_loop.__code__


def method_of(spider: Any, name: str) -> MethodType:
    if name not in _methods:
        cls = type(spider)
        member = member_of(cls, name)
        is_library = isinstance(member, FunctionType) and origins.is_library_code(member)
        # A gate would add a frame, which shifts the place that log() reports its warning at.
        _methods[name] = MethodType(member if is_library else Gate(name, cls), spider)
    return _methods[name]


def name_of(spider: object, method: MethodType) -> str | None:
    if method.__self__ is not spider:
        return None
    return next((name for name, each in _methods.items() if each.__func__ is method.__func__), None)


class Gate(Fixture):
    """One of the spider's methods. Naming it as a callback borrows nothing; calling it does."""

    def __init__(self, name: str, cls: type) -> None:
        self.__name__ = name
        self._cls = cls

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._cls, self.__name__)(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        if name in ("__doc__", "__module__"):
            return self.__getattr__(name)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(self._cls, self.__name__), name)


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
        vars(self).update(_source=source, _counts={})

    def __getattr__(self, name: str) -> Any:
        if name not in ("inc_value", "set_value", "max_value", "min_value"):
            refuse("reads the stats")
        return functools.partial(self._write, name)

    def _write(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        recording = self._source.recording
        count = _count_in(*args, **kwargs) if method == "inc_value" else None
        if count is None:
            self._counts.clear()
            recording.add_effect(effects.write_stat, self, method, args, kwargs)
            return
        # Counts between two outputs are added up, so that they cost the reactor one call.
        if self._counts.get(None) is not (between := recording.effects[len(recording.outputs)]):
            self._counts.clear()
            self._counts[None] = between
        if args[0] in self._counts:
            self._counts[args[0]][1] += count
        else:
            self._counts[args[0]] = [args[0], count]
            recording.add_effect(effects.write_stat, self, method, self._counts[args[0]], {})

    def __setattr__(self, name: str, value: object) -> None:
        refuse(f"changes stats.{name}")


def _count_in(*args: Any, **kwargs: Any) -> int | None:
    """The whole number that a plain call of ``inc_value`` adds."""
    counts = [*args[1:], *kwargs.values()] or [1]
    is_plain = args and type(args[0]) is str and kwargs.keys() <= {"count"} and len(counts) == 1
    return counts[0] if is_plain and type(counts[0]) is int else None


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
        self._source.need_setting(name)
        value = self.lent.get(name)
        return value.fetch() if type(value) is Guard else value

    def copy(self) -> NoReturn:
        refuse("copies all the settings")
