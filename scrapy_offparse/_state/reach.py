"""Lists the places that some code is likely to touch.

Only a function's globals must be complete. Any attribute that is missed here is asked for by the
worker, whose modules, classes and spider are guarded.
"""

from __future__ import annotations

import enum
import inspect
import sys
from collections import defaultdict
from collections.abc import Set
from contextlib import suppress
from importlib.util import resolve_name
from types import FunctionType, MethodType, ModuleType
from typing import Any

from scrapy import Item, Spider

from scrapy_offparse._state import ambient, hazards, members, origins
from scrapy_offparse._state.places import AMBIENT, SETTINGS, SPIDER, Place, describe, key_of
from scrapy_offparse._state.refusal import site
from scrapy_offparse._state.sites import WRITES, Mention, Use, read

_INTROSPECTION = frozenset({"vars", "__dict__", "getattr_static"})


class Reach:
    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._spider_classes = [c for c in type(spider).__mro__ if not origins.is_library_code(c)]
        self.places: dict[object, Place] = {}
        """Only ever added to."""
        self.owners: dict[int, Any] = {}
        """The user's modules, classes and enum members that the code can hold."""
        self.submodules: set[str] = set()
        self.uses: defaultdict[str, Use] = defaultdict(lambda: Use.NONE)
        self.global_uses: defaultdict[str, Use] = defaultdict(lambda: Use.NONE)
        self._on_self: defaultdict[str, Use] = defaultdict(lambda: Use.NONE)
        self.may_make_documents = False
        self._mentions: dict[str, Mention] = {}
        self._names: set[str] = set()
        self._read: set[object] = set()
        for name in ambient.ACCESS:
            self.add_place((AMBIENT, name))
        for cls in _library_items(Item):
            self.add_place((cls, "fields"))
        for cls in self._spider_classes:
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
        return len(self.places), len(self.owners), len(self._read)

    def use_of(self, place: Place) -> Use:
        """How a place is likely to be used. Other objects have attributes of the same name."""
        owner, name = place
        if isinstance(owner, ModuleType):
            return self.uses[name]
        own = self._on_self.get(name) if type(owner) is str else None
        return own or self.uses[name] & ~Use.CALL

    def site_of(self, name: str) -> str:
        mention = self._mentions.get(name)
        return f" {site(mention.code, mention.line)}" if mention else ""

    def describe(self, names: Set[str]) -> str:
        """For a message: whose they are, and where the code has the first."""
        known = {p[1]: describe(p) for p in self.places.values() if p[0] != AMBIENT}
        known.update({name: describe((SPIDER, name)) for name in names & vars(self._spider).keys()})
        first = next(filter(None, map(self.site_of, sorted(names))), "")
        return " or ".join(known.get(name, name) for name in sorted(names)) + first

    def shared_names(self) -> set[str]:
        """Of the globals and class attributes. A job doesn't report which of those it has read."""
        return {name for owner, name in self.places.values() if type(owner) is not str}

    def add_place(self, place: Place) -> None:
        self.places.setdefault(key_of(place), place)

    def add_entry(self, function: Any) -> None:
        """Follow a function that is sure to be called. Any other is found when it is pickled."""
        if isinstance(function, MethodType) and function.__self__ is self._spider:
            for name in members.names_of(function.__func__, type(self._spider)):
                self._on_self[name] |= Use.CALL
                return

    def add_code(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._add_function(value)
        elif id(value) not in self.owners:
            self.owners[id(value)] = value
            if isinstance(value, type):
                self._add_class(value)

    def _add_class(self, cls: type) -> None:
        for base in (*cls.__mro__[1:], type(cls)):
            if not origins.is_library_code(base):
                self.add_code(base)
        for member in cls if issubclass(cls, enum.Enum) else ():
            self.add_code(member)
        if cls not in self._spider_classes:
            for function in members.hidden_functions(cls):
                self._add_function(function)

    def _add_function(self, function: FunctionType) -> None:
        key = (function.__code__, id(function.__globals__))
        if key in self._read:
            return
        self._read.add(key)
        facts, is_users = read(function), origins.is_user_function(function)
        for mention in facts.mentions:
            if mention.on_self:
                self._on_self[mention.name] |= mention.use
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
        self.may_make_documents |= hazards.may_make_documents(function)
        for name in sorted(facts.strings):
            if name.isupper() and name in self._spider.crawler.settings:
                self.add_place((SETTINGS, name))
        if home := origins.home_of(function):
            for name in [*sorted(facts.globals), *["__package__"] * bool(facts.imports)]:
                self.add_place((home, name))
        self._add_imports(function)

    def _add_imports(self, function: FunctionType) -> None:
        facts = read(function)
        for name, level in facts.imports:
            with suppress(ImportError, ValueError):
                name = resolve_name("." * level + name, function.__globals__.get("__package__"))
                if name in sys.modules and origins.is_user_module(name):
                    self.add_code(sys.modules[name])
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
            for name, use in list(self._on_self.items()):
                self._add_spider_attribute(name, use)
        for owner in list(self.owners.values()):
            for name in self._attributes_of(owner):
                self.add_place((owner, name))

    def _add_spider_attribute(self, name: str, use: Use) -> None:
        if use & ~Use.STORE and name in vars(self._spider):
            self.add_place((SPIDER, name))
        # A library's spider method, for its way to the user's attributes.
        for cls in type(self._spider).__mro__ if use & Use.CALL else ():
            method = vars(cls).get(name)
            if cls not in self._spider_classes and inspect.isfunction(method):
                self._add_function(method)

    def _attributes_of(self, owner: Any) -> list[str]:
        if isinstance(owner, ModuleType):
            return sorted(name for name in self._names & vars(owner).keys() if name[:2] != "__")
        if isinstance(owner, enum.Enum):
            return members.attributes_of_member(owner)
        return [name for name in members.lent_members(owner) if self._is_wanted(owner, name)]

    def _is_wanted(self, cls: type, name: str) -> bool:
        is_spiders, member = cls in self._spider_classes, vars(cls)[name]
        if name.startswith("__"):
            return not (is_spiders and name in ("__init__", "__new__"))
        if self.introspects and not members.functions_of(member):
            return True
        if not is_spiders:
            return name in self._names or (name == "fields" and issubclass(cls, Item))
        # Naming a method as a callback doesn't call it.
        use = self._on_self.get(name, Use.NONE)
        return bool(use & Use.CALL if isinstance(member, FunctionType) else use)


def _library_items(cls: Any) -> list[type]:
    """Declaring a field on one of these changes every feed."""
    children = [c for c in cls.__subclasses__() if origins.is_library_code(c)]
    return [cls, *(found for child in children for found in _library_items(child))]
