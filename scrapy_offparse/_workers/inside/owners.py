"""A worker's stand-ins for the owners of stages, such as the spider."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from types import FrameType, FunctionType, MethodType
from typing import Any, Protocol

from scrapy.spiders import CrawlSpider

from scrapy_offparse._compat import spiders
from scrapy_offparse._compat.http import slots_of
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.kinds import Fixture
from scrapy_offparse._guards.code.members import member_of
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.code.sites import Use, use_of_attribute
from scrapy_offparse._guards.state.places import ABSENT, bind
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._links import following
from scrapy_offparse._reasons import Cause
from scrapy_offparse._recording import without_loop
from scrapy_offparse._workers.inside.guards import Guard, caller, function_name


class AttributeSource(Protocol):
    methods: frozenset[tuple[str, str]]
    is_quick: bool
    makes_drafts: bool

    def need_attribute(self, place: tuple[str, str], *, reads: bool = True) -> None: ...


HOOKS = ("__getattribute__", "__setattr__", "__delattr__")
own_hooks: dict[type, dict[str, Any]] = {}
"""Those that an owner's class has itself. Ours stand in their place, and call them."""

_emptied: list[object] = []
"""Kept, so that no finaliser of an inherited attribute runs."""
_labels: dict[int, str] = {}
_methods: dict[tuple[str, str], MethodType] = {}
"""Each is one object, so that requests for the same callback can share a row's model."""


def make(label: str, cls: Any, source: AttributeSource, inherited: Any = None) -> Any:
    """An empty instance whose class sees every access to its attributes.

    In a forked worker it is the ``inherited`` one, since libraries may hold that.
    """
    if origins.is_library_code(cls):
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        cls = types.new_class(cls.__name__, (cls,), exec_body=lambda space: space.update(names))
    if cls not in own_hooks:
        _add_hooks(cls, source)
    if inspect.isabstract(cls):  # what implements its methods may not be sent yet
        cls.__abstractmethods__ = frozenset()
    owner = object.__new__(cls) if inherited is None else inherited
    _emptied.append(namespace_of(owner))
    object.__setattr__(owner, "__dict__", {})
    object.__setattr__(owner, "__class__", cls)
    _labels[id(owner)] = label
    return owner


def _add_hooks(cls: Any, source: AttributeSource) -> None:
    slots, libraries = slots_of(cls), _library_methods(cls)
    own = own_hooks[cls] = {name: vars(cls)[name] for name in HOOKS if name in vars(cls)}

    def inherited(name: str) -> Any:
        return own.get(name) or getattr(super(cls, cls), name)

    def __getattribute__(self: Any, name: str) -> Any:
        if type(self) is cls and (label := _labels.get(id(self))) and name != "__class__":
            if name in ("__dict__", "__reduce_ex__") or name in slots:
                refuse(Cause.NEEDS_CRAWLER, f"uses {label}.{name}")
            source.need_attribute((label, name))
            value = namespace_of(self).get(name, ABSENT)
            if type(value) is Guard:
                return value.fetch()
            is_users = (label, name) in source.methods
            if value is ABSENT and (is_users or libraries(name)):
                if name == spiders.FOLLOW_STEP and source.is_quick and _follows_as_stock(self):
                    drafts = source.makes_drafts and _yields_to_us(caller())
                    return functools.partial(following.requests_to_follow, self, drafts=drafts)
                # A gate would stand between the two in a warning's or a log record's stack.
                if not is_users or use_of_attribute(caller(), name) is not Use.CALL:
                    return method_of(self, name)
        return inherited("__getattribute__")(self, name)

    def __setattr__(self: object, name: str, value: object) -> None:
        store = inherited("__setattr__")
        if type(self) is cls and (label := _labels.get(id(self))):
            if type(value) is Guard and value is namespace_of(self).get(name):
                return  # the end of a sum
            if name in slots or name in ("__class__", "__dict__"):
                refuse(Cause.CANNOT_COMMIT, f"changes {label}.{name}")
            has_setter = hasattr(type(member_of(cls, name)), "__set__")
            source.need_attribute(
                (label, name), reads=has_setter or store is not object.__setattr__
            )
        store(self, name, value)

    def __delattr__(self: object, name: str) -> None:
        if type(self) is cls and (label := _labels.get(id(self))):
            if name in slots:
                refuse(Cause.CANNOT_COMMIT, f"changes {label}.{name}")
            source.need_attribute((label, name))
        inherited("__delattr__")(self, name)

    for hook in (__getattribute__, __setattr__, __delattr__):
        bind(cls, hook.__name__, hook)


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


def method_of(owner: Any, name: str) -> MethodType:
    place = _labels[id(owner)], name
    if place not in _methods:
        cls = type(owner)
        member = member_of(cls, name)
        is_library = isinstance(member, FunctionType) and origins.is_library_code(member)
        # A gate would add a frame, which shifts the place that log() reports its warning at.
        _methods[place] = MethodType(member if is_library else Gate(name, cls), owner)
    return _methods[place]


def place_of(method: MethodType) -> tuple[str, str] | None:
    label = _labels.get(id(method.__self__))
    same = (place for place, each in _methods.items() if each.__func__ is method.__func__)
    return next((place for place in same if place[0] == label), None)


class Gate(Fixture):
    """One of an owner's methods. Naming it as a callback fetches nothing; calling it does."""

    def __init__(self, name: str, cls: type) -> None:
        self.__name__ = function_name(member_of(cls, name), name)
        self._name = name
        self._cls = cls

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._cls, self._name)(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        if name in ("__doc__", "__module__"):
            return self.__getattr__(name)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(self._cls, self._name), name)
