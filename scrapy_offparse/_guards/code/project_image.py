"""The project's code and globals, which a worker inherits or imports, as it does the libraries.

Nothing in them is taken on trust, so what can't be read is a ``handle``.
"""

from __future__ import annotations

import _thread
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from http.cookiejar import CookieJar
from types import FunctionType, ModuleType
from typing import Any

from lxml import etree
from scrapy import Spider

from scrapy_offparse._compat import runtime
from scrapy_offparse._guards.code import members, origins
from scrapy_offparse._guards.code.kinds import ATOMS, Fixture, native_base
from scrapy_offparse._guards.libraries import crawl_objects
from scrapy_offparse._guards.libraries.digests import Scan
from scrapy_offparse._guards.libraries.image import (
    LibraryImage,
    has_compiled_fields,
    module_of,
    way_into,
)
from scrapy_offparse._guards.output.flatten import ADDRESS
from scrapy_offparse._guards.state.places import ABSENT, Place, module_in, of_class
from scrapy_offparse._items import serializers_of

# In a larger table, a string is not told from its copy.
_MOST_ATOMS = 256
_OF_A_CACHE = ("cache_parameters", "__annotations__", "__annotate__")
_STATELESS = ("typing", "types")
# They keep a log of errors, and nothing else that marked work could come to depend on.
_LXML_TOOLS = (etree.XMLParser, etree.HTMLParser, etree.XSLT)


class ProjectImage(LibraryImage):
    _is_exact = True
    module = "__main__"
    _scan: Scan

    def __init__(
        self,
        classes: Mapping[str, type],
        members_of: Callable[[type], Mapping[str, Any]],
        *,
        forks: bool,
        is_marked: bool,
    ) -> None:
        """The owners' ``classes`` are not entered, since each of their members is a place.

        ``members_of`` is ``vars`` but in a worker, where those members are guarded.
        """
        super().__init__(set(classes.values()), forks=forks)
        self.holders, self._members_of, self.is_marked = classes, members_of, is_marked
        self.digests: dict[Place, bytes] = {}
        self.held: list[Any] = []
        self.atoms: list[Any] = []
        """Two images with equal digests list these in one order, so a pickle can point at them."""
        self.functions: list[FunctionType] = []
        """The user's."""
        self.modules: set[str] = set()
        """The libraries that it names."""
        self.has_cache = False
        self.owner_classes: set[str] = set()
        self.class_data: set[Place] = set()
        """The attributes of the other classes."""
        self.serializers: list[Any] = []
        """Those of the fields of items."""

    def of(self, places: Iterable[Place]) -> ProjectImage:
        """Another image, which can tell of a change."""
        image = ProjectImage(
            self.holders, self._members_of, forks=self.forks, is_marked=self.is_marked
        )
        for place in places:
            image.add(place)
        image._scan = Scan.of(image, by_content=False, by_identity=True)
        return image

    def change(self) -> Place | None:
        if not self._scan.has_changed():
            return None
        now = self.of(self.digests)
        place = self.difference(now.digests)
        # A probe makes its tuples anew for each image.
        pairs = zip(self.held, now.held, strict=False)
        if not place and all(old is new or type(old) is tuple for old, new in pairs):
            self._scan, self._kept = now._scan, [*self._kept, now]
            return None
        return place or next(iter(self.digests))

    def difference(self, digests: dict[Place, bytes]) -> Place | None:
        return next((place for place in digests if digests[place] != self.digests[place]), None)

    def namespace(self, holder: str) -> Mapping[str, Any]:
        if name := module_in(holder):
            return origins.namespace_of(sys.modules[name]) if name in sys.modules else {}
        return self._members_of(self.holders[holder])

    def add(self, place: Place) -> None:
        """Without a name, it stands for which members a class has."""
        namespace, name = self.namespace(place[0]), place[1]
        if name:
            self._kept.append(value := namespace.get(name, ABSENT))
            self.probes.append(lambda: id(namespace.get(name)))
            if value is not ABSENT and not issubclass(type(value), Fixture):
                self._add([value])
        else:
            self.probes.append(partial(tuple, namespace))
            self._tokens.append(sorted(n for n in namespace if not members.is_special(n)))
            self._add([cls := self.holders[place[0]], type(cls)])
        self.digests[place] = self._walk(is_unknown=True)

    def _add(self, values: Iterable[Any]) -> None:
        if len(values := list(values)) <= _MOST_ATOMS:
            self.atoms += [value for value in values if type(value) in ATOMS]
        super()._add(values)

    def _enter(self, value: Any) -> None:
        self.held.append(value)
        cls: Any = type(value)
        if cls in self._guarded or issubclass(cls, (Spider, *crawl_objects.CLASSES)):
            self.handle = f"the crawl's {cls.__name__}"
        elif cls is _thread.LockType:  # which the crawl may hold at any time
            self.handle = "a lock"
        elif self.is_marked and issubclass(cls, CookieJar):  # which connecting changes
            self.handle = "a session's cookies"
        elif cls is dict and "__spec__" in value:
            self.handle = "a module's globals"
        elif self.is_marked and cls is _thread._local:  # each thread has its own in any case
            return
        elif way := way_into(cls, True)[1]:
            super()._enter(value)
            # What is read as a whole may be of a subclass that has attributes too.
            if way[0] == "_changing" and origins.is_user_module(module_of(cls)):
                self._fields(value)
        else:
            self._name(value)

    def _name(self, value: Any) -> None:
        """For what has no state, but could be replaced by another of its kind."""
        is_logger = issubclass(type(value), logging.Logger)
        self._tokens.append(value.name if is_logger else ADDRESS.sub("", repr(value)))

    def _module(self, module: ModuleType) -> None:
        self.modules.add(name := str(origins.namespace_of(module).get("__name__")))
        self._tokens.append(name)

    def _function(self, function: FunctionType) -> None:
        home = self._code(function)
        if origins.is_library_code(function):
            return self.modules.add(home)
        code, attributes = function.__code__, vars(function)
        fields = function.__defaults__, function.__kwdefaults__, attributes
        self.objects.append(function)
        self._kept += code, fields
        self._add(fields)
        self._closure(function, home)
        if not origins.home_of(function):
            self._globals(function)
        if not origins.is_user_function(function):  # the wrapper of a library's decorator
            return self.modules.add(home)
        self.functions.append(function)
        constants = (each for inner in origins.code_objects(code) for each in inner.co_consts)
        self.atoms += [each for each in constants if type(each) in ATOMS]

    def _cached_function(self, function: Any) -> None:
        if origins.is_library_code(function):
            self._tokens += function.__module__, function.__qualname__
            return self.modules.add(function.__module__)
        attributes = vars(function)
        self.objects.append(attributes)
        self._add(value for name, value in attributes.items() if name not in _OF_A_CACHE)
        self.has_cache = True
        self._add(part for pair in runtime.cached_results(function).items() for part in pair)
        # Marked work may cache a connection or a model for itself.
        if not self.is_marked or self._members_of is vars:
            self.probes.append(lambda: list(map(id, runtime.cached_results(function).values())))

    def _class(self, cls: type) -> None:
        self._tokens += module_of(cls), cls.__qualname__
        if cls in self._guarded:
            self.owner_classes.add(of_class(cls))
        elif origins.is_library_code(cls) or native_base(cls) is cls:
            self.modules.add(module_of(cls))
        else:
            self._names(runtime.dict_of(cls), module_of(cls))
            self._add([*cls.__bases__, type(cls), *members.out_of_sight(cls)])
            self.serializers += serializers_of(cls)
            data = (name for name, member in vars(cls).items() if not members.is_code(member))
            self.class_data.update((of_class(cls), name) for name in data if name[:2] != "__")
            self._tokens.append(origins.defaults_of(cls) if members.is_model(cls) else None)

    def _instance(self, value: Any) -> None:
        cls: type = type(value)
        if has_compiled_fields(cls):
            self._opaque(value)
            self._add([cls])
        if module_of(cls).startswith("typing"):
            self._name(value)
            self._add(members.users_code_in([value]))
        elif value is not os.environ:
            self._fields(value)

    def _opaque(self, value: Any) -> None:
        """It keeps its state to itself, unless it can be pickled."""
        cls: type = type(value)
        self.modules.add(module_of(cls))
        is_stateless = cls is object or module_of(cls) in _STATELESS or hasattr(cls, "__get__")
        if is_stateless or (self.is_marked and isinstance(value, _LXML_TOOLS)):
            self._add(members.users_code_in([value]) if module_of(cls) in _STATELESS else ())
            return self._name(value)
        try:
            self._tokens.append(pickle.dumps(value))
            self.probes.append(partial(pickle.dumps, value))
        except Exception:  # any object's own hooks may run here
            self.handle = f"a {cls.__name__} that can't be pickled"

    def _file(self, file: Any) -> None:
        if not file.closed:
            self._handle(file)

    def _iterator(self, value: Any) -> None:
        self.handle = f"a {type(value).__name__} iterator"
