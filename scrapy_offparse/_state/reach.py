"""Finds the places that some code can touch, and any visible sign that it changes them.

Following too much costs only speed. Missing a write costs a second run, since a worker checks
everything that it was lent. A spider attribute that is missed here is asked for during the job.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec, resolve_name
from types import FunctionType, MethodType, ModuleType
from typing import Any

from scrapy import Spider
from scrapy.linkextractors import LinkExtractor
from scrapy.statscollectors import StatsCollector

from scrapy_offparse._compat import http as _scrapy
from scrapy_offparse._dispatch.callbacks import ON_REACTOR, mark_of
from scrapy_offparse._process.wire.messages import AMBIENT, SPIDER, Lack, Place
from scrapy_offparse._state import ambient, hazards, members, origins
from scrapy_offparse._state.facts import Facts, How, Use, parameters, read
from scrapy_offparse._state.watch import CACHED_FUNCTION, is_constant, is_singleton

_CONTAINERS = (dict, list, set, deque, bytearray)
_CRAWLER_PARTS = ("settings", "spider", "spidercls", "stats")
_UNKNOWN: Any = object()


class Reach:
    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self.classes = [c for c in type(spider).__mro__ if not origins.is_library_code(c)]
        self.places: dict[Place, None] = {(AMBIENT, name): None for name in ambient.ALWAYS}
        """Only ever appended to."""
        self.methods: set[str] = set()
        self.opened: set[str] = set()
        self.submodules: set[str] = set()
        self.defaults: dict[type, str] = {}
        self.objection: str | None = None
        """Why the code needs the reactor, if that is plain to see."""
        self.doubt = False
        """Whether it handles something mutable in a way that reading the code can't clear."""
        self.meta_uses: set[How] = set()
        self.unloaded: set[str] = set()
        """Modules that it would be the first to import."""
        self.owners: dict[Any, None] = {}
        """The user's modules and classes that it holds as objects."""
        self._names: set[str] = set()
        self._read: set[object] = set()
        self._first_argument: dict[object, Any] = {}
        self._entries: set[object] = set()
        self._members: set[object] = set()
        self._sees_class = self._carries_objects = False
        for cls in self.classes:
            for name in vars(cls):
                if name not in ("__init__", "__new__") and members.is_special_method(cls, name):
                    self._open(name)

    @property
    def may_repeat_writes(self) -> bool:
        """Whether it writes files, and may then yield something that can't come back."""
        return self._carries_objects and bool(self._names & hazards.FILE_WRITES)

    def add_entry(self, function: Any, *, takes_cb_kwargs: bool = False) -> None:
        """Follow a function that is sure to be called. Any other is found when it is pickled."""
        if takes_cb_kwargs:
            self._entries.update(f.__code__ for f in members.functions_of(function))
        if isinstance(function, MethodType) and function.__self__ is self._spider:
            for name in members.names_of(function.__func__, type(self._spider)):
                return self.add_attribute(name, called=True)
        for inner in members.functions_of(function):
            self.add_code(inner)

    def add_attribute(self, name: str, *, called: bool) -> None:
        self.places[SPIDER, name] = None
        member = inspect.getattr_static(type(self._spider), name, None)
        # A gate would add a frame, which shifts the place that log() reports its warning at.
        if isinstance(member, FunctionType) and member is not vars(Spider).get("log"):
            self.methods.add(name)
        if called or not isinstance(member, FunctionType):
            self._open(name)

    def _open(self, name: str) -> None:
        if name in self.opened:
            return
        self.opened.add(name)
        for cls in type(self._spider).__mro__:
            if cls in self.classes:
                self.places[cls, name] = None
            member = vars(cls).get(name)
            for function in members.functions_of(member):
                if isinstance(member, classmethod):
                    self._first_argument[function.__code__] = type(self._spider)
                elif not isinstance(member, staticmethod):
                    self._first_argument[function.__code__] = self._spider
                self._add_function(function)

    def add_code(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._add_function(value)
        elif value not in self.owners and value not in self.classes:
            self.owners[value] = None
            if isinstance(value, type):
                self._add_class(value)

    def _add_class(self, cls: type) -> None:
        if origins.is_found_by_name(cls) and origins.is_importable(cls.__module__):
            self.defaults[cls] = origins.defaults_of(cls)
        for base in (*cls.__mro__[1:], type(cls)):
            if not origins.is_library_code(base):
                self.add_code(base)
        for name, member in vars(cls).items():
            for function in members.functions_of(member):
                owner = cls if isinstance(member, classmethod) or name == "__new__" else _UNKNOWN
                self._first_argument.setdefault(function.__code__, owner)
                if not name.startswith("__"):
                    self._members.add(function.__code__)
            if name.startswith("__") and not callable(member):  # where pydantic keeps validators
                for inner in members.code_inside(member):
                    if isinstance(inner, FunctionType):
                        self._add_function(inner)
                    if not is_constant(inner):  # out of a loan's reach
                        self._object(f"uses {cls.__name__}, which keeps state in its fields")

    def settle(self) -> None:
        """Add the attributes of modules and classes. The more code is known, the more count."""
        for owner in list(self.owners):
            if isinstance(owner, ModuleType):
                names = sorted(self._names & vars(owner).keys())
            else:
                names = [name for name in vars(owner) if members.is_lent_member(owner, name)]
            for name in names:
                self.places[owner, name] = None
                if not self.doubt and name in self._names:
                    self.doubt = not is_constant(vars(owner)[name])
        self._object(hazards.in_names(self._names))
        for cls in self.classes if self._sees_class else ():
            for name in sorted(self._names & vars(cls).keys()):
                if not name.startswith("__") and not members.functions_of(vars(cls)[name]):
                    self._open(name)

    def _object(self, reason: str | None) -> None:
        self.objection = self.objection or reason

    def _add_function(self, function: FunctionType) -> None:
        code = function.__code__
        if (code, id(function.__globals__)) in self._read:
            return
        self._read.add((code, id(function.__globals__)))
        facts, roots = read(function), self._roots(function)
        if not origins.is_user_function(function):
            # A library's spider method: only its way to the user's attributes matters.
            for use in facts.uses or ():
                if roots.get(use.root) is self._spider and use.attributes:
                    self._use_spider(use, trusted=True)
            return
        self._names |= facts.names
        self._carries_objects |= facts.carries_objects
        self._add_globals(function, facts)
        self._object(hazards.in_function(function, facts))
        if mark_of(function) == ON_REACTOR:
            self._object(f"calls {function.__name__}, which is marked @on_reactor")
        if facts.is_async and self._first_argument.get(code) is not _UNKNOWN:
            self._object(f"uses async code in {function.__name__}")
        self._add_class_routes(facts, roots)
        if facts.uses is None and not members.is_generated(function):
            self.doubt = True
        for use in facts.uses or ():
            self._object(hazards.in_use(use))
            if use.root in facts.rebound and use.root in parameters(code):
                self.doubt |= use.root in roots and not is_constant(roots[use.root])
            elif use.root not in roots:
                self._use_argument(use, function)
            elif roots[use.root] is self._spider:
                self._use_spider(use)
            else:
                objection = self.objection
                self._judge(use, roots[use.root], use.path())
                if code in self._members and function.__name__ not in self._names:
                    # Only a library would call this method, if anything does.
                    self.doubt |= self.objection != objection
                    self.objection = objection

    def _roots(self, function: FunctionType) -> dict[str, Any]:
        """The live value behind each name that comes from outside the function, if known."""
        code = function.__code__
        roots = {name: function.__globals__.get(name) for name in read(function).globals}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                roots[name] = cell.cell_contents
        positional = code.co_varnames[: code.co_argcount]
        defaults = zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False)
        for name, value in [*defaults, *(function.__kwdefaults__ or {}).items()]:
            if not is_constant(value):
                roots[name] = value
        first = self._first_argument.get(code, _UNKNOWN)
        home = function.__qualname__.rpartition(".")[0]
        if positional[:1] == ("self",) and any(home == c.__qualname__ for c in self.classes):
            first = self._spider  # under a decorator that hides it
        if positional and first is not _UNKNOWN:
            roots[positional[0]] = first
        return roots

    def _add_globals(self, function: FunctionType, facts: Facts) -> None:
        if home := origins.home_of(function):
            extra = ["__package__"] if facts.imports else []
            self.places.update({(home, name): None for name in [*sorted(facts.globals), *extra]})
        packages = [function.__globals__.get(name) for name in facts.globals]
        by_alias = any(value is os.environ or value is os.getenv for value in packages)
        if by_alias or facts.names & {"environ", "getenv", "expandvars", "expanduser"}:
            self.places[AMBIENT, ambient.ENVIRONMENT] = None
        for name, level in facts.imports:
            with suppress(ImportError, ValueError):
                name = resolve_name("." * level + name, function.__globals__.get("__package__"))
                parts = name.split(".")
                for module in [".".join(parts[: n + 1]) for n in range(len(parts))]:
                    self._add_import(module)
                for member in facts.names if origins.is_user_module(name) else ():
                    if hasattr(sys.modules.get(name), "__path__"):
                        self._add_import(f"{name}.{member}")
        # "import xml.dom" binds xml alone, and a script's imports are not repeated in a worker.
        while packages:
            if isinstance(package := packages.pop(), ModuleType):
                children = {f"{package.__name__}.{name}" for name in facts.names}
                children = (children & sys.modules.keys()) - self.submodules
                self.submodules |= children
                packages += [sys.modules[child] for child in children]

    def _add_import(self, name: str) -> None:
        if name in sys.modules:
            if origins.is_user_module(name):
                self.add_code(sys.modules[name])
        elif "." not in name or name.rpartition(".")[0] in sys.modules:
            spec = find_spec(name)
            if spec and origins.is_user_file(spec.origin or ""):
                self.unloaded.add(name)
                self.doubt = True

    def _add_class_routes(self, facts: Facts, roots: Mapping[str, Any]) -> None:
        """Follow attributes that are read from the spider's class, past the stand-in's guard."""
        on_spider = any(value is self._spider for value in roots.values())
        by_name = any(value is cls for value in roots.values() for cls in self.classes)
        if by_name or (on_spider and facts.names & {"super", "type", "__class__"}):
            self._sees_class = True
            own = {
                use.attributes[0]
                for use in facts.uses or ()
                if use.how is How.CALLBACK and use.attributes
            }
            for name in sorted(facts.names - own):
                member = inspect.getattr_static(type(self._spider), name, _UNKNOWN)
                if member is not _UNKNOWN and not name.startswith("__"):
                    self._open(name)
                    self.doubt |= "super" not in facts.names or not is_constant(member)

    def _use_spider(self, use: Use, *, trusted: bool = False) -> None:
        if not use.attributes:
            self.doubt = True
            return
        name, rest = use.attributes[0], use.path()[1:]
        if name == "__class__":
            return self._judge(use, type(self._spider), rest)
        if name == "__dict__":
            return self._object("uses self.__dict__")
        called = len(use.attributes) == 1 and use.how in (How.CALL, How.MUTATE, How.PEEK)
        self.add_attribute(name, called=called)
        value = inspect.getattr_static(self._spider, name, Lack.ABSENT)
        self.doubt |= isinstance(value, cached_property)
        if trusted:
            return
        if name == "crawler" and rest and rest[0] not in _CRAWLER_PARTS:
            self._object(f"uses {use.root}.crawler.{rest[0]}")
        elif use.how is How.STORE or not isinstance(value, FunctionType | MethodType):
            self._judge(use, value, rest)
        elif called and isinstance(value, MethodType):
            self.add_entry(value)
        elif use.how is How.OTHER:  # called later by who knows what
            self.doubt = True

    def _use_argument(self, use: Use, function: FunctionType) -> None:
        names = [name for name in parameters(function.__code__) if name != "self"]
        is_entry = function.__code__ in self._entries
        writes = use.how in (How.STORE, How.MUTATE)
        if use.root == "response" or (is_entry and use.root in names[:1]):
            path = use.attributes[1:] if use.attributes[:1] == ("request",) else use.attributes
            if path[:1] in (("meta",), ("cb_kwargs",)):
                self.meta_uses.add(use.how)
                self._object(f"changes response.{path[0]}" if writes else None)
            elif use.attributes[:1] == ("request",) and use.how is How.STORE:
                self._object("changes response.request")
        elif is_entry and writes and use.root in names:
            self._object(f"changes its argument {use.root}")

    def _judge(self, use: Use, value: Any, path: tuple[str, ...]) -> None:
        if use.how is How.STORE:
            return self._object(f"changes {use}")
        from_library = False
        for name in path:
            if isinstance(value, ModuleType):
                from_library = not origins.is_user_module(value.__name__)
            inner = inspect.getattr_static(value, name, _UNKNOWN)
            if (
                inner is _UNKNOWN
                or isinstance(value, StatsCollector)
                or hasattr(type(inner), "__get__")
            ):
                break
            value = inner
        else:
            if use.how is How.MUTATE and isinstance(value, (*_CONTAINERS, Iterator)):
                return self._object(f"changes {use}")
        if isinstance(value, StatsCollector):
            self._object(hazards.in_use(use, on_stats=True))
        elif type(value) is CACHED_FUNCTION and not origins.is_library_code(value):
            self.doubt |= is_singleton(value)  # a first run on the reactor fills it
            for function in members.functions_of(value) if not is_singleton(value) else ():
                self._object(hazards.in_cached_function(function, read(function)))
        elif isinstance(value, ModuleType):
            if not path and origins.is_user_module(value.__name__):
                self._names |= {name for name in vars(value) if not name.startswith("__")}
        elif not from_library and not _is_harmless(value, use.how):
            self.doubt = True


def _is_harmless(value: Any, how: How) -> bool:
    if isinstance(value, LinkExtractor) and how is How.CALL:
        return is_constant(_scrapy.process_value(value))
    if how is How.PEEK and type(value) in (dict, list, set):
        return is_constant(tuple(value.values() if type(value) is dict else value))
    return is_constant(value)
