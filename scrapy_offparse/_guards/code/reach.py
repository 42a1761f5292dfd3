"""What some stages are known to lead to: the project's code, and the attributes that it names.

A function's globals are followed here. Whatever else a job gets to, its worker has to ask for.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import reduce
from operator import or_
from types import FunctionType, MethodType, ModuleType
from typing import Any

from scrapy_offparse._guards.code import compiled, hazards, members, origins
from scrapy_offparse._guards.code.project_image import ProjectImage
from scrapy_offparse._guards.code.sites import WRITES, Mention, Use, read
from scrapy_offparse._guards.state import places, sizes
from scrapy_offparse._guards.state.places import Place, describe, of_class, of_module
from scrapy_offparse._reasons import Cause, Reason, site_of

_LXML = frozenset({"lxml", "etree", "ElementTree", "getroottree"})


class Reach:
    def __init__(
        self, owners: Mapping[str, object], blank: ProjectImage, limits: sizes.Limits
    ) -> None:
        self._owners, self._blank, self._limits = owners, blank, limits
        self._is_sealed, self._is_marked = blank.forks and not blank.is_marked, blank.is_marked
        self.code: dict[Place, None] = {}
        """The globals, and the members of the owners' classes, of which a worker has its own."""
        self.data: dict[Place, None] = {}
        """What is to be sent."""
        self.shared: set[Place] = set()
        """The globals and class attributes that are data. A job doesn't report reading them."""
        self.modules: set[str] = set()
        self.serializers: list[Any] = []
        self.acts_unseen = self.tests_identity = self.cleans_up = False
        """The first is for marked work, which nothing keeps from code that no guard can follow."""
        self.objection: Reason | None = None
        """To sending marked work at all."""
        self._mentions: defaultdict[str, list[tuple[Mention, str]]] = defaultdict(list)
        """By name, each with the class in which its function was found."""
        self._read: set[object] = set()
        self._names: set[str] = set()

    @property
    def size(self) -> tuple[int, ...]:
        """Grows whenever more code is known."""
        return len(self.code), len(self._read), len(self.modules)

    def add_classes(self) -> Reason | None:
        """What Python may use of the owners' classes, unasked."""
        classes = places.classes_of(self._owners).items()
        found = [
            (label, name) for label, cls in classes for name in ("", *members.special_methods(cls))
        ]
        return self.add(found)

    def add_entry(self, entry: Any) -> None:
        """A method that is sure to be called. Any other function is found when it is pickled."""
        for label, owner in self._owners.items() if isinstance(entry, MethodType) else ():
            if entry.__self__ is owner:
                self._add_attribute(label, getattr(entry, "__name__", ""), Use.CALL)

    def add_methods(self) -> None:
        """For marked work that finds them by name. By then it may be too late to stop it."""
        for label, cls in places.classes_of(self._owners).items():
            for name, member in vars(cls).items():
                if members.is_code(member) and not members.is_special(name):
                    self.add([(label, name)])

    def add_found(self, found: Iterable[Any]) -> Reason | None:
        """The functions, classes and names of modules that a pickle holds."""
        code, functions, modules = [], [], set()
        for each in found:
            if isinstance(each, str):
                modules.add(each)
            elif isinstance(each, FunctionType):
                functions.append(each)
            else:
                code.append(self._place_of(each))
        return self.add(code, functions, modules - self.modules)

    def _place_of(self, named: Any) -> Place:
        outer, *inner = named.__qualname__.split(".")
        holder = vars(sys.modules[named.__module__])[outer]
        if holder in self._blank.holders.values():
            return of_class(holder), inner[0] if inner else ""
        return of_module(named.__module__), outer

    def add(
        self, code: list[Place], functions: Iterable[FunctionType] = (), modules: Iterable[str] = ()
    ) -> Reason | None:
        """With all that they lead to, or not at all if there is an objection."""
        pending, functions = [each for each in code if each not in self.code], list(functions)
        if not (pending or modules or any(_key(f) not in self._read for f in functions)):
            return None
        scout, done = self._blank.of(()), 0
        scout.functions += functions
        scout.modules.update(modules)
        while pending or done < len(scout.functions):
            reason = None
            if not pending:
                reason = self._objection_to(function := scout.functions[done])
                pending += _globals_of(function, scout.modules)
                done += 1
            elif (place := pending.pop()) not in self.code and place not in scout.digests:
                reason = self._enter(scout, place)
                pending += [(label, "") for label in scout.owner_classes]
            if reason:
                return reason
        if reason := next(filter(None, map(self._objection_to_module, scout.modules)), None):
            return reason
        if scout.has_cache and any("cache_info" in read(f).names for f in scout.functions):
            return Reason(Cause.WOULD_DIFFER, "reads the counts of a cache")
        self.code.update(dict.fromkeys(scout.digests))
        self.modules |= scout.modules
        self.serializers += scout.serializers
        values = ((place, scout.namespace(place[0]).get(place[1], len)) for place in scout.digests)
        data = (p for p, value in values if not callable(value) and type(value) is not ModuleType)
        self.shared.update(data, scout.class_data)
        for function in scout.functions:
            self._note(function, code[0][0] if code else "")
        return None

    def _enter(self, scout: ProjectImage, place: Place) -> Reason | None:
        value = scout.namespace(place[0]).get(place[1])
        if reason := self._limits.objection_to(describe(place), value, is_sent=False):
            return reason
        scout.add(place)
        if not scout.handle:
            return None
        # Marked work is not at fault for what a branch that it may never take holds.
        cause = Cause.LIMIT if self._is_marked else Cause.CANNOT_COPY
        named = (
            each for f in scout.functions for each in read(f).mentions if each.name == place[1]
        )
        site = next((site_of(each.code, each.line) for each in named), "")
        return Reason(cause, f"uses {describe(place)}, which holds {scout.handle}", site)

    def _objection_to(self, function: FunctionType) -> Reason | None:
        reason = hazards.in_function(function)
        names = self._names | read(function).names
        if not reason and not self._is_sealed and (not self._is_marked or names & _LXML):
            reason = hazards.without_a_seal(function)
        return self._unless_marked(reason)

    def _objection_to_module(self, name: str) -> Reason | None:
        is_plain = type(sys.modules.get(name, sys)) is ModuleType
        if not is_plain and origins.is_user_module(name):
            return Reason(Cause.WOULD_DIFFER, f"uses {name}, which changes its own class")
        # Only a fork has every module loaded and guarded before the job begins.
        judge = (
            compiled.objection_to if is_plain and self._is_sealed else compiled.objection_to_package
        )
        return self._unless_marked(judge(name))

    def _unless_marked(self, reason: Reason | None) -> Reason | None:
        self.acts_unseen |= bool(reason) and self._is_marked
        return None if self._is_marked else reason

    def _note(self, function: FunctionType, holder: str) -> None:
        if _key(function) in self._read:
            return
        self._read.add(_key(function))
        facts = read(function)
        self._names |= facts.names
        self.tests_identity |= facts.tests_identity
        self.cleans_up |= facts.cleans_up
        labels = [k for k, v in self._owners.items() if holder in map(of_class, type(v).__mro__)]
        for mention in facts.mentions:
            self._mentions[mention.name].append((mention, holder))
            for label in (labels if mention.is_own else [places.SPIDER]) if mention.on_self else ():
                self._add_attribute(label, mention.name, mention.use)

    def _add_attribute(self, label: str, name: str, use: Use) -> None:
        """A guess, which spares the first job its questions."""
        owner = self._owners[label]
        if use & ~Use.STORE and name in vars(owner):
            self.data[label, name] = None
        for cls in (cls for cls in type(owner).__mro__ if name in vars(cls)):
            member, place = vars(cls)[name], (of_class(cls), name)
            is_method = isinstance(member, FunctionType)
            if members.is_special(name) or (is_method and Use.CALL not in use):
                continue  # naming a method as a callback doesn't call it
            if not origins.is_library_code(cls):
                self._add_member(place) if members.is_code(member) else self.data.setdefault(place)
            elif is_method:
                self.data.update(
                    {(label, n): None for n in member.__code__.co_names if n in vars(owner)}
                )

    def _add_member(self, place: Place) -> None:
        """An objection stops a job only if it gets there. By then, marked work may have acted."""
        if (reason := self.add([place])) and self._is_marked:
            self.objection = self.objection or reason._replace(cause=Cause.LIMIT)

    def use_of(self, place: Place) -> Use:
        """How it is likely to be used. Other objects have attributes of the same name."""
        holder, name = place
        bases = type(self._owners[holder]).__mro__ if holder in self._owners else ()
        holders, mentions = {holder, *map(of_class, bases)}, self._mentions.get(name, ())
        own = [m.use for m, where in mentions if m.on_self and (where in holders or not m.is_own)]
        return reduce(or_, own or [m.use & ~Use.CALL for m, _ in mentions], Use.NONE)

    def site_of(self, *names: str) -> str:
        """Where the code mentions one of them, and best where it writes."""
        found = (mention for name in sorted(names) for mention, _ in self._mentions.get(name, ()))
        best = min(found, key=lambda mention: not mention.use & WRITES, default=None)
        return site_of(best.code, best.line) if best else ""

    def mentions(self, names: Set[str]) -> bool:
        return not self._names.isdisjoint(names)


def _key(function: FunctionType) -> object:
    return function.__code__, id(function.__globals__)


def _globals_of(function: FunctionType, libraries: set[str]) -> Iterator[Place]:
    """With what it names in the modules among them. A library's are added to ``libraries``."""
    facts, home = read(function), origins.home_of(function)
    yield from ((of_module(home.__name__), name) for name in sorted(facts.globals) if home)
    libraries.update(name for name, level in facts.imports if not level and name in sys.modules)
    modules = [
        *map(function.__globals__.get, facts.globals),
        *origins.imported_by(function, facts.imports),
    ]
    for module in modules:
        if type(module) is ModuleType:
            names = sorted(facts.names & vars(module).keys())
            if origins.is_user_module(module.__name__):
                yield from ((of_module(module.__name__), name) for name in names)
            # "import xml.dom" binds xml alone.
            children = {f"{module.__name__}.{name}" for name in names} & sys.modules.keys()
            modules += map(sys.modules.get, children)
            libraries.add(module.__name__)
