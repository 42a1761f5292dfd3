"""Lists the places that some code is likely to touch.

Only a function's globals must be complete. Any attribute that is missed here is asked for by the
worker, whose modules, classes and spider are guarded.
"""

from __future__ import annotations

import enum
import functools
import inspect
import operator
import sys
from collections import defaultdict
from collections.abc import Container, Mapping, Set
from types import FunctionType, MethodType, ModuleType
from typing import Any

from scrapy import Item

from scrapy_offparse._guards.code import members, origins
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.code.sites import WRITES, Mention, Use, read
from scrapy_offparse._guards.state import process
from scrapy_offparse._guards.state.places import (
    PROCESS_STATE,
    SETTINGS,
    SPIDER,
    Name,
    Place,
    describe,
    key_of,
)
from scrapy_offparse._reasons import site_of

_INTROSPECTION = frozenset({"vars", "__dict__", "getattr_static"})


class Reach:
    def __init__(self, owners: Mapping[str, object], settings: Container[str]) -> None:
        self._owners = owners
        self._settings = settings
        self._owner_classes = origins.users_classes(owners.values())
        self.places: dict[object, Place] = {}
        """Only ever added to."""
        self.holders: dict[int, Any] = {}
        """The user's modules, classes and enum members that the code can hold."""
        self.submodules: set[str] = set()
        self.uses: defaultdict[str, Use] = defaultdict(lambda: Use.NONE)
        self.global_uses: defaultdict[str, Use] = defaultdict(lambda: Use.NONE)
        self._on_self: defaultdict[tuple[str, str], Use] = defaultdict(lambda: Use.NONE)
        self._labels: defaultdict[object, list[str]] = defaultdict(list)
        """For each class of an owner and the code of each of its methods, the owners."""
        for label, owner in owners.items():
            for cls in type(owner).__mro__[:-1]:
                methods = (f for member in vars(cls).values() for f in members.functions_of(member))
                for key in (cls, *(function.__code__ for function in methods)):
                    self._labels[key].append(label)
        self._mentions: dict[str, Mention] = {}
        self._names: set[str] = set()
        self._read: set[object] = set()
        for name in process.ACCESS:
            self.add_place((PROCESS_STATE, name))
        for cls in _library_items(Item):
            self.add_place((cls, "fields"))
        for cls in self._owner_classes:
            self.add_code(cls)

    @property
    def introspects(self) -> bool:
        """Whether it may read a class's namespace directly, past the guards in it."""
        return not _INTROSPECTION.isdisjoint(self._names)

    @property
    def inspects_types(self) -> bool:
        return bool(self.global_uses["type"] & ~Use.CALL)

    def extent(self) -> tuple[int, int, int]:
        """Grows whenever more is known."""
        return len(self.places), len(self.holders), len(self._read)

    def use_of(self, place: Place) -> Use:
        """How a place is likely to be used. Other objects have attributes of the same name."""
        owner, name = place
        if isinstance(owner, ModuleType):
            return self.uses[name]
        own = self._on_self.get((owner, name)) if type(owner) is str else None
        return own or self.uses[name] & ~Use.CALL

    def site_of(self, *names: str) -> str:
        """Where the code mentions the first of them."""
        mention = next(filter(None, map(self._mentions.get, sorted(names))), None)
        return site_of(mention.code, mention.line) if mention else ""

    def describe(self, names: Set[Name]) -> str:
        """For a message."""
        shared = {p[1]: describe(p) for p in self.places.values() if type(p[0]) is not str}
        texts = (describe((label, n)) if label else shared.get(n, n) for label, n in names)
        return " or ".join(sorted(texts))

    def mentions(self, names: Set[str]) -> bool:
        return not self._names.isdisjoint(names)

    def shared_data(self) -> set[Name]:
        """The globals and class attributes. A job doesn't report which of those it has read."""
        shared = (place for place in self.places.values() if type(place[0]) is not str)
        values = ((name, namespace_of(holder).get(name)) for holder, name in shared)
        return {
            (None, name)
            for name, value in values
            if not callable(value) and type(value) is not ModuleType
        }

    def add_place(self, place: Place) -> None:
        self.places.setdefault(key_of(place), place)

    def add_entry(self, function: Any) -> None:
        """Follow a function that is sure to be called. Any other is found when it is pickled."""
        for label, owner in self._owners.items() if isinstance(function, MethodType) else ():
            for name in (
                members.names_of(function.__func__, type(owner))
                if function.__self__ is owner
                else ()
            ):
                self._on_self[label, name] |= Use.CALL
                return

    def add_code(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._add_function(value)
        elif id(value) not in self.holders:
            self.holders[id(value)] = value
            if isinstance(value, type):
                self._add_class(value)

    def _add_class(self, cls: type) -> None:
        for base in (*cls.__mro__[1:], type(cls)):
            if not origins.is_library_code(base):
                self.add_code(base)
        for member in cls if issubclass(cls, enum.Enum) else ():
            self.add_code(member)
        if cls not in self._owner_classes:
            for function in members.hidden_functions(cls):
                self._add_function(function)

    def _add_function(self, function: FunctionType) -> None:
        key = (function.__code__, id(function.__globals__))
        if key in self._read:
            return
        self._read.add(key)
        facts, is_users = read(function), origins.is_user_function(function)
        labels = self._labels.get(function.__code__) or [SPIDER]
        for mention in facts.mentions:
            for label in (
                (labels if mention.is_own else {*labels, SPIDER}) if mention.on_self else ()
            ):
                self._on_self[label, mention.name] |= mention.use
            if is_users or mention.on_self:
                self.uses[mention.name] |= mention.use
            if is_users and mention.is_global:
                self.global_uses[mention.name] |= mention.use
            known = self._mentions.get(mention.name)
            if is_users and (not known or (mention.use & WRITES and not known.use & WRITES)):
                self._mentions[mention.name] = mention
        if not is_users:
            return
        self._names |= facts.names
        for name in sorted(facts.strings):
            if name.isupper() and name in self._settings:
                self.add_place((SETTINGS, name))
        if home := origins.home_of(function):
            for name in [*sorted(facts.globals), *["__package__"] * bool(facts.imports)]:
                self.add_place((home, name))
        self._add_imports(function)

    def _add_imports(self, function: FunctionType) -> None:
        facts = read(function)
        for module in origins.imported_by(function, facts.imports):
            self.add_code(module)
        # "import xml.dom" binds xml alone, and a script's imports are not repeated in a worker.
        packages = [function.__globals__.get(name) for name in facts.globals]
        while packages:
            if isinstance(package := packages.pop(), ModuleType):
                children = {f"{package.__name__}.{name}" for name in facts.names}
                children = (children & sys.modules.keys()) - self.submodules
                self.submodules |= children
                packages += [sys.modules[child] for child in children]

    def settle(self) -> None:
        """Add the attributes that the code mentions. The more code is known, the more count."""
        known = -1
        while known != len(self._read):
            known = len(self._read)
            for (label, name), use in list(self._on_self.items()):
                if label in self._owners:
                    self._add_attribute(label, name, use)
        for owner in list(self.holders.values()):
            for name in self._attributes_of(owner):
                self.add_place((owner, name))

    def _add_attribute(self, label: str, name: str, use: Use) -> None:
        owner = self._owners[label]
        if use & ~Use.STORE and name in vars(owner):
            self.add_place((label, name))
        # A library's method, for its way to the user's attributes.
        for cls in type(owner).__mro__ if use & Use.CALL else ():
            method = vars(cls).get(name)
            if cls not in self._owner_classes and inspect.isfunction(method):
                self._add_function(method)

    def _attributes_of(self, owner: Any) -> list[str]:
        if isinstance(owner, ModuleType):
            return sorted(name for name in self._names & vars(owner).keys() if name[:2] != "__")
        if isinstance(owner, enum.Enum):
            return members.attributes_of_member(owner)
        return [name for name in members.users_members(owner) if self._is_wanted(owner, name)]

    def _is_wanted(self, cls: type, name: str) -> bool:
        is_owners, member = cls in self._owner_classes, vars(cls)[name]
        if name.startswith("__"):
            return not (is_owners and name in ("__init__", "__new__"))
        if self.introspects and not members.functions_of(member):
            return True
        if not is_owners:
            return name in self._names or (name == "fields" and issubclass(cls, Item))
        # Naming a method as a callback doesn't call it.
        uses = (self._on_self.get((label, name), Use.NONE) for label in self._labels[cls])
        use = functools.reduce(operator.or_, uses, Use.NONE)
        return bool(use & Use.CALL if isinstance(member, FunctionType) else use)


def _library_items(cls: Any) -> list[type]:
    """Declaring a field on one of these changes every feed."""
    children = [c for c in cls.__subclasses__() if origins.is_library_code(c)]
    return [cls, *(found for child in children for found in _library_items(child))]
