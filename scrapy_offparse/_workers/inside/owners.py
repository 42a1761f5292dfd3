"""Guards the owners of stages in a worker, such as the spider, and their classes."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Mapping
from itertools import chain
from operator import is_
from types import FrameType, FunctionType, MethodType
from typing import Any, Protocol

from scrapy.spiders import CrawlSpider

from scrapy_offparse._compat import spiders
from scrapy_offparse._compat.http import slots_of
from scrapy_offparse._guards.code import members, origins
from scrapy_offparse._guards.code.kinds import Fixture
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.code.sites import Use, use_of_attribute
from scrapy_offparse._guards.state.places import ABSENT, Place, of_class
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._links import following
from scrapy_offparse._reasons import Cause
from scrapy_offparse._recording import without_loop
from scrapy_offparse._workers.inside.guards import DataMember, Member, caller, for_the_caller

_HOOKS = ("__getattribute__", "__setattr__", "__delattr__")


class AttributeSource(Protocol):
    is_quick: bool
    makes_drafts: bool

    def attribute(self, place: Place) -> Any: ...

    def assign(self, place: Place, value: Any) -> None: ...

    def member(self, place: Place, own: Any) -> Any: ...


class Owners:
    def __init__(self, source: AttributeSource) -> None:
        self._source = source
        self.classes: dict[str, type] = {}
        self._labels: dict[int, str] = {}
        self._owners: list[object] = []
        self._members: dict[type, dict[str, Any]] = {}
        """As they were before they were guarded."""
        self._guarded: dict[type, dict[str, Any]] = {}
        self._parts: list[object] = []
        """Their names and members, as of the last look."""
        self._emptied: list[object] = []
        """Kept, so that no finaliser of an inherited attribute runs."""
        self._methods: dict[Place, MethodType] = {}
        """Each is one object, so that requests for the same callback can share a row's model."""

    def members_of(self, cls: type) -> Mapping[str, Any]:
        return self._members.get(cls) or vars(cls)

    def make(self, label: str, cls: Any, inherited: Any) -> Any:
        """An empty instance whose class sees every access to its attributes.

        In a forked worker it is the ``inherited`` one, since libraries may hold that.
        """
        own = [base for base in cls.__mro__ if not origins.is_library_code(base)]
        if any(name in self.members_of(base) for base in cls.__mro__[:-1] for name in _HOOKS):
            refuse(
                Cause.LIMIT, f"belongs with {cls.__name__}, which has its own way with attributes"
            )
        for base in (base for base in own if base not in self._members):
            self._guard(base)
        if not own:
            names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
            cls = types.new_class(cls.__name__, (cls,), exec_body=lambda space: space.update(names))
        self._add_hooks(cls)
        owner = object.__new__(cls) if inherited is None else inherited
        self._emptied.append(namespace_of(owner))
        object.__setattr__(owner, "__dict__", {})
        object.__setattr__(owner, "__class__", cls)
        self._labels[id(owner)] = label
        self._owners.append(owner)
        return owner

    def _guard(self, cls: type) -> None:
        self.classes[of_class(cls)], self._members[cls] = cls, dict(vars(cls))
        for name, member in self._members[cls].items():
            if not members.is_special(name) and name != "_abc_impl":
                kind = DataMember if inspect.isdatadescriptor(member) else Member
                type.__setattr__(cls, name, kind(cls, (of_class(cls), name), self._source.member))
        self._guarded[cls] = _ordinary(vars(cls))

    def change(self) -> Place | None:
        """A name that a job has bound past the guards."""
        for owner in filter(namespace_of, self._owners):
            return self._labels[id(owner)], next(iter(namespace_of(owner)))
        # A generator's job asks at each output, and nearly always nothing has been bound at all.
        spaces = list(map(vars, self._guarded))
        parts = [*chain(*spaces, *(each.values() for each in spaces))]
        if len(parts) == len(self._parts) and all(map(is_, parts, self._parts)):
            return None
        for cls, guarded in self._guarded.items():
            now = _ordinary(vars(cls))
            for name in () if now == guarded else now.keys() | guarded.keys():
                if now.get(name) != guarded.get(name):
                    return of_class(cls), name
        self._parts = parts
        return None

    def _member(self, cls: type, name: str) -> Any:
        spaces = map(self.members_of, cls.__mro__)
        return next((space[name] for space in spaces if name in space), None)

    def _add_hooks(self, cls: Any) -> None:
        source, labels, slots = self._source, self._labels, slots_of(cls)
        member_of = functools.cache(functools.partial(self._member, cls))

        def label_of(owner: Any, name: str) -> str | None:
            """None for another instance, and for a property, which goes on to other attributes."""
            if (label := labels.get(id(owner))) and (
                name in ("__dict__", "__reduce_ex__") or name in slots
            ):
                is_cached_property = caller().f_globals is vars(functools)
                refuse(
                    Cause.FIRST_USE if is_cached_property else Cause.NEEDS_CRAWLER,
                    f"uses {label}.{name}",
                )
            return None if hasattr(type(member_of(name)), "__set__") else label

        def __getattribute__(owner: Any, name: str) -> Any:
            if type(owner) is cls and (label := label_of(owner, name)):
                if (value := source.attribute((label, name))) is not ABSENT:
                    return for_the_caller(value, name, value)
                if name == spiders.FOLLOW_STEP and source.is_quick and _follows_as_stock(owner):
                    drafts = source.makes_drafts and _yields_to_us(caller())
                    return functools.partial(following.requests_to_follow, owner, drafts=drafts)
                # A gate would stand between the two in a warning's or a log record's stack.
                is_method = type(member_of(name)) is FunctionType and not members.is_special(name)
                if is_method and use_of_attribute(caller(), name) is not Use.CALL:
                    return self.method(owner, name)
            return object.__getattribute__(owner, name)

        def __setattr__(owner: Any, name: str, value: object) -> None:
            if label := label_of(owner, name):
                return source.assign((label, name), value)
            if name == "__class__" and id(owner) in labels:
                refuse(Cause.CANNOT_COMMIT, "changes its own class")
            object.__setattr__(owner, name, value)

        def __delattr__(owner: Any, name: str) -> None:
            if (label := label_of(owner, name)) and source.attribute((label, name)) is not ABSENT:
                return source.assign((label, name), ABSENT)
            object.__delattr__(owner, name)

        for hook in (__getattribute__, __setattr__, __delattr__):
            type.__setattr__(cls, hook.__name__, hook)

    def method(self, owner: Any, name: str) -> MethodType:
        if (place := (self._labels[id(owner)], name)) not in self._methods:
            member = members.member_of(cls := type(owner), name)
            # A gate would add a frame, which shifts the place that log() reports its warning at.
            is_library = type(member) is FunctionType
            gate = member if is_library else Gate(cls, name, self._member(cls, name))
            self._methods[place] = MethodType(gate, owner)
        return self._methods[place]

    def place_of(self, method: MethodType) -> Place | None:
        label, function = self._labels.get(id(method.__self__)), method.__func__
        if type(function) is Gate:
            return (label, function._name) if label else None
        name = getattr(function, "__name__", "")
        return (
            (label, name)
            if label and self._member(type(method.__self__), name) is function
            else None
        )


def _ordinary(namespace: Mapping[str, Any]) -> dict[str, int]:
    """Python adds special names to a class when it first needs them, and we add hooks."""
    return {
        name: id(value)
        for name, value in namespace.items()
        if name[:2] != "__" or (type(value) is FunctionType and name not in _HOOKS)
    }


def _follows_as_stock(spider: Any) -> bool:
    step = members.member_of(type(spider), spiders.FOLLOW_STEP)
    return step is getattr(CrawlSpider, spiders.FOLLOW_STEP) and spiders.builds_as_stock(spider)


def _yields_to_us(frame: FrameType) -> bool:
    """Whether it is CrawlSpider's own loop, with no code of the user's reading its output."""
    is_stock = frame.f_code is CrawlSpider.parse_with_rules.__code__
    return is_stock and frame.f_back is not None and frame.f_back.f_code is without_loop.__code__


class Gate(Fixture):
    """One of an owner's methods. Naming it as a callback is no use of it; calling it is."""

    def __init__(self, cls: type, name: str, function: Any) -> None:
        self._cls, self._name, self.__name__ = cls, name, getattr(function, "__name__", name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._cls, self._name)(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        if name in ("__doc__", "__module__"):
            return self.__getattr__(name)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(self._cls, self._name), name)
