"""All that one part of a library holds, in a form that two processes can compare."""

from __future__ import annotations

import _thread
import asyncio
import gc
import hashlib
import io
import itertools
import logging
import marshal
import mmap
import pathlib
import re
import socket
import sys
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from scrapy import Spider
from scrapy.settings import BaseSettings

from scrapy_offparse._compat import runtime
from scrapy_offparse._compat.http import slots_of
from scrapy_offparse._gates import Audited
from scrapy_offparse._guards.code import compiled, origins
from scrapy_offparse._guards.code.kinds import ATOMS, VALUES, Fixture, is_constant
from scrapy_offparse._guards.code.members import member_of
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.libraries import crawl_objects, exemptions, probes

# Guarded in a worker, or of no consequence.
_NEVER_ENTERED = (
    *(*crawl_objects.CLASSES, Spider, Fixture, logging.Logger, types.CodeType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)
# Nor these, where a library holds them.
_NOT_ENTERED = (
    *(BaseSettings, logging.Handler, threading.Thread, asyncio.AbstractEventLoop, weakref.ref),
    *(types.FrameType, types.TracebackType),
)
# Of modules that aren't watched, but made to hold the state of others.
_ALWAYS_ENTERED = (
    *(_thread._local, threading.Event, types.SimpleNamespace),
    *(weakref.WeakKeyDictionary, weakref.WeakValueDictionary),
)
_SHOWN: tuple[Any, ...] = (*ATOMS, *VALUES, pathlib.PurePath)
_SEQUENCES: tuple[Any, ...] = (list, tuple, deque)
_WRAPPERS = (property, staticmethod, classmethod, partial, types.MethodType)
_CODE = (
    type,
    Audited,
    types.FunctionType,
    types.BuiltinMethodType,
    runtime.CACHED_FUNCTION,
    *_WRAPPERS,
)
# The compiled objects of the standard library's other modules may be queues, streams or counters.
_STATELESS = frozenset(
    {"builtins", "types", "typing", "_abc", "collections", "_collections", "functools", "re"}
    | {"_json", "datetime", "unicodedata"}
)
_BUFFERED = (io.BufferedReader, io.BufferedRandom, io.TextIOWrapper)
_IMMUTABLE_TYPE = 1 << 8
_MANY_ROWS = 1000


class Global(NamedTuple):
    module: str
    name: str


Part = str | type | Global
"""A module, a class, or one name in a module."""


class LibraryImage:
    _is_exact = False
    """Whether it also shows which objects are one, and every order that two processes can share."""

    def __init__(self, guarded: Container[type], *, forks: bool) -> None:
        """``guarded`` holds the owners' classes. Forks agree on addresses and on every order."""
        self.objects: list[Any] = []
        """Those that can change. What they refer to shows whether they have."""
        self.probes: list[Callable[[], Any]] = []
        """For what that doesn't show."""
        self.classes: list[type] = []
        self.foreign: list[types.FunctionType] = []
        """Functions that can be called with nothing asked of their module."""
        self.files: list[Any] = []
        self.handle: str | None = None
        """Something that only the crawling process can use, in words."""
        self._guarded, self.forks, self._is_unordered = guarded, forks, False
        self._tokens: list[Any] = []
        self._seen: dict[int, int] = {}
        self._pending: list[Any] = []
        self._kept: list[object] = []

    def take(self, part: Part) -> LibraryImage:
        self._part, self.module = part, self._start(part)
        # To follow one well-known library into the next would take in most of the process.
        self._follows_all = isinstance(part, Global) or not exemptions.is_well_known(self.module)
        # They make lists and patterns from sets, whose order differs between interpreters.
        self._is_unordered = not self.forks and exemptions.is_well_known(self.module)
        # A harmless package answers for what it uses, as pandas does for pyarrow.
        self.digest = self._walk(is_unknown=not compiled.is_harmless(self.module))
        return self

    def _walk(self, *, is_unknown: bool) -> bytes:
        """Enters all that has been added, and returns the digest of that."""
        while self._pending:
            if (key := id(value := self._pending.pop())) not in self._seen:
                self._seen[key] = len(self._kept)
                self._kept.append(value)
                if is_unknown and (package := compiled.package_behind(value)):
                    self.handle = f"compiled code of {package}, whose state can't be seen"
                self._enter(value)
            elif self._is_exact:
                self._tokens.append(self._seen[key])
        tokens, self._tokens = self._tokens, []
        # Later formats tell which strings are interned or shared.
        return hashlib.blake2b(marshal.dumps(tokens, 2), digest_size=12).digest()

    def _enter(self, value: Any) -> None:
        name, way = way_into(cls := type(value), self._is_exact)  # type: ignore[arg-type]
        self._tokens.append(name)
        if way and cls not in self._guarded:
            getattr(self, way[0])(value, *way[1:])

    def _start(self, part: Part) -> str:
        if isinstance(part, type):
            module = module_of(part)
            self._names(runtime.dict_of(part), module)
            self._add(part.__bases__)
            return module
        module = part if isinstance(part, str) else part.module
        if not issubclass(type(loaded := sys.modules.get(module)), types.ModuleType):
            self.probes.append(partial(sys.modules.get, module))
            return module
        only = None if isinstance(part, str) else part.name
        namespace = namespace_of(loaded)
        # What stands in for a module, as cryptography's do, remembers what it has fetched.
        values = list(namespace.values()) if "__getattr__" in vars(type(loaded)) else ()
        held = [namespace_of(each) for each in values if type(each) is types.ModuleType]
        for real in (each for each in held if each.get("__name__") == module):
            self.objects.append(namespace)
            self._names(real, module, only, False)
            namespace = {k: v for k, v in namespace.items() if real.get(k, self) is not v}
        self._names(namespace, module, only, exemptions.has_only_code_watched(module))
        if not only and (registry := probes.of_registry(module, forks=self.forks)):
            self._probe(registry)
        return module

    def _add(self, values: Iterable[Any]) -> None:
        values = list(values)
        if ATOMS.issuperset(map(type, values)):
            return self._tokens.append(values)
        values = [
            value.__wrapped__ if issubclass(type(value), Audited) else value for value in values
        ]
        self._tokens.append([value if type(value) in ATOMS else ... for value in values])
        self._pending += [value for value in values if type(value) not in ATOMS]

    def _probe(self, probe: Callable[[], Any]) -> None:
        self.probes.append(probe)
        self._add([probe()])

    def _names(
        self,
        namespace: Mapping[str, Any],
        module: str,
        only: str | None = None,
        code_only: bool = False,
    ) -> None:
        listed = exemptions.listed_as_derived(module)
        # Such names may be bound anew for every page, and each alarm has all images gone through.
        if listed and not self._is_exact and not exemptions.is_well_known(module):
            self.probes.append(partial(_all_but, listed, namespace))
        else:
            self.objects.append(namespace)
        found = {
            name: value
            for name, value in ([(only, namespace.get(only))] if only else list(namespace.items()))
            if type(name) is str
            and (
                name[:10] != "__annotate" and name not in listed
                if issubclass(type(value), _CODE)
                else _counts(module, name, value, code_only)
            )
        }
        names = sorted(found)
        self._tokens.append(names)
        self._add(map(found.get, names))

    def _module(self, module: types.ModuleType) -> None:
        self._tokens.append(str(namespace_of(module).get("__name__")))

    def _function(self, function: types.FunctionType) -> None:
        code, home = function.__code__, self._code(function)
        if not exemptions.is_watched(home):
            return
        fields = function.__defaults__, function.__kwdefaults__, function.__dict__ or None
        is_well_known = exemptions.is_well_known(home)
        if any(fields):
            self._add(fields)
        # Plain methods are most of all objects, and whoever patches one replaces it in its class.
        if any(fields) or not is_well_known or not isinstance(self._part, type):
            self.objects += [function] if is_well_known else [function, function.__dict__]
            # A view of the function shows their addresses, which nothing else may come to have.
            self._kept += code, fields
        self._closure(function, home)
        if not is_well_known and origins.is_user_function(function):
            self._globals(function)  # a patch, which runs with those that a worker has inherited
        elif not is_well_known or self._follows_all:
            self.foreign.append(function)

    def _code(self, function: types.FunctionType) -> str:
        code, home = function.__code__, str(function.__globals__.get("__name__"))
        self._tokens.append((home, (id(code), hash(code)) if self.forks else _contents_of(code)))
        return home

    def _closure(self, function: types.FunctionType, home: str) -> None:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name != "__class__" and not exemptions.is_derived(home, name):
                self.objects.append(cell)
                self._add(gc.get_referents(cell))

    def _globals(self, function: types.FunctionType) -> None:
        named = origins.own_globals(function)
        self.probes += [partial(function.__globals__.get, name) for name in named]
        self._add(named.values())

    def _cached_function(self, function: Any) -> None:
        """What it hands out again may have been edited, as with a library's settings."""
        self._add([wrapped := getattr(function, "__wrapped__", None)])
        code = getattr(wrapped, "__code__", None)
        if not code or exemptions.is_well_known(str(wrapped.__module__)):
            return
        if code.co_argcount and function.cache_parameters()["maxsize"] not in (1, None):
            return
        results = list(runtime.cached_results(function).values())
        shared = [result for result in results if not is_constant(result)]
        if shared or not results:
            self.objects.append(runtime.cache_of(function))
        self._add(shared)

    def _class(self, cls: type) -> None:
        self._tokens.append(cls.__qualname__)
        if cls.__flags__ & _IMMUTABLE_TYPE or cls in self._guarded:
            return
        if exemptions.is_watched(module_of(cls)) and not _is_one_of(cls, crawl_objects.CLASSES):
            self.classes.append(cls)

    def _builtin(self, function: Any) -> None:
        self._tokens.append(function.__name__)
        self._add([function.__self__])

    def _wrapper(self, wrapper: Any) -> None:
        is_method = type(wrapper) in (staticmethod, classmethod)  # whose attributes are copies
        parts = [wrapper.__func__] if is_method else gc.get_referents(wrapper)
        self._add(each for each in parts if type(each) is not str)

    def _mapping(self, value: dict[Any, Any]) -> None:
        if type(value) is dict and "__spec__" in value and type(value.get("__name__")) is str:
            return  # a module's namespace
        self.objects.append(value)
        if isinstance(value, OrderedDict):
            pairs: list[Any] = list(OrderedDict.items(value))
        else:
            pairs = list(dict.items(value))
            if not self.forks and not self._is_exact:
                pairs.sort(key=lambda pair: _order(pair[0]))
        self._add(itertools.chain.from_iterable(pairs))
        if isinstance(value, defaultdict):
            self._add([value.default_factory])
        self._fields(value)

    def _set(self, value: Any) -> None:
        self.objects += [value] * isinstance(value, set)
        members = list(set.__iter__(value) if isinstance(value, set) else frozenset.__iter__(value))
        if not (self.forks and self._is_exact):
            members.sort(key=None if _are_strings(members) else _order)
        self._add(members)
        self._fields(value)

    def _sequence(self, value: Any, base: Any) -> None:
        self.objects += [value] * (base is not tuple)
        members = list(base.__iter__(value))
        # A gazetteer, say: too many to enter one by one.
        if self.forks and not self._is_exact and _are_rows(members):
            self.objects += members
            self._tokens.append(members)
        else:
            self._add(sorted(members) if self._is_unordered and _are_strings(members) else members)
        self._fields(value)

    def _fixed(self, value: Any, read: probes.Reader) -> None:
        self._add([read(value)])
        if not isinstance(value, pathlib.PurePath):  # whose fields are filled on demand
            self._fields(value)

    def _pattern(self, pattern: re.Pattern[Any]) -> None:
        text = pattern.pattern
        self._tokens += pattern.flags, sorted(text) if self._is_unordered else text

    def _changing(self, value: Any, read: probes.Reader) -> None:
        if not probes.is_shared_generator(value):
            self._probe(partial(read, value))

    def _file(self, file: Any) -> None:
        if type(file).__module__ == "_io" and file.closed:
            return
        is_standard = file in (sys.__stdin__, sys.__stdout__, sys.__stderr__)
        # What its buffer holds can be read without a system call.
        if not is_standard and isinstance(file, _BUFFERED) and file.readable():
            return self._handle(file)
        self.files.append(file)
        self._tokens.append(is_standard or id(file))  # no fresh interpreter has that very file

    def _handle(self, value: Any) -> None:
        self.handle = f"an open {type(value).__name__}"

    def _iterator(self, value: Any) -> None:
        """Nothing shows how far it has got."""
        if exemptions.is_well_known(self.module):
            return self._opaque(value)
        self.handle = f"a {type(value).__name__} iterator"

    def _opaque(self, value: Any) -> None:
        self._note_hidden_state(type(value))
        self._tokens.append(id(value) if self.forks else None)
        if not callable(value):
            self._fields(value)

    def _instance(self, value: Any) -> None:
        self._note_hidden_state(type(value))
        self._fields(value)

    def _note_hidden_state(self, cls: type) -> None:
        if _may_hide_state(cls) and not exemptions.is_well_known(self.module):
            self.handle = f"a {cls.__name__}, whose state can't be seen"

    def _fields(self, value: Any) -> None:
        cls: Any = type(value)
        if cls.__flags__ & _IMMUTABLE_TYPE and not cls.__dictoffset__:
            return
        module = module_of(cls)
        if self._is_exact and module.partition(".")[0] in sys.stdlib_module_names:
            module = ""  # the project names a namespace's attributes, "cache" or not
        self._add([cls])
        self.objects += [value] * (not isinstance(value, dict))
        if cls.__dictoffset__ and member_of(cls, "__dict__"):
            self._names(namespace_of(value), module)
        for name, slot in slots_of(cls).items():
            if (self._is_exact or name[:2] != "__") and not exemptions.is_derived(module, name):
                try:
                    self._add([slot.__get__(value)])
                except AttributeError:
                    self._tokens.append(None)


_WAYS = (
    (types.ModuleType, "_module"),
    (type, "_class"),
    (types.FunctionType, "_function"),
    (types.BuiltinMethodType, "_builtin"),
    (runtime.CACHED_FUNCTION, "_cached_function"),
    ((*_WRAPPERS, types.MappingProxyType, types.MethodWrapperType), "_wrapper"),
)


@lru_cache(maxsize=4096)
def way_into(cls: type, is_exact: bool) -> tuple[str, tuple[Any, ...]]:
    """A name for the class, and the method that enters an instance, with its further arguments."""
    way = next(((way,) for kind, way in _WAYS if issubclass(cls, kind)), None)
    is_watched = exemptions.is_watched(module_of(cls)) or cls in _ALWAYS_ENTERED
    is_left = _is_one_of(cls, _NEVER_ENTERED) or (
        not is_exact and (_is_one_of(cls, _NOT_ENTERED) or not is_watched)
    )
    name = "" if issubclass(cls, types.ModuleType) else cls.__name__
    return name, way or (() if is_left else _way_into_data(cls))


def _way_into_data(cls: type) -> tuple[Any, ...]:
    if cls is re.Pattern:
        return ("_pattern",)
    if read := probes.of_changing(cls):
        return "_changing", read
    shown: Any = next((base.__repr__ for base in cls.__mro__ if base in _SHOWN), None)
    if read := probes.of_fixed(cls) or shown:
        return "_fixed", read
    if issubclass(cls, dict | set | frozenset):
        return ("_mapping" if issubclass(cls, dict) else "_set",)
    if base := next((base for base in _SEQUENCES if issubclass(cls, base)), None):
        return "_sequence", base
    if issubclass(cls, io.IOBase):
        return ("_file",)
    if issubclass(cls, socket.socket | mmap.mmap) or module_of(cls) == "sqlite3":
        return ("_handle",)
    if cls.__flags__ & _IMMUTABLE_TYPE and cls is not types.SimpleNamespace:
        return ("_iterator" if hasattr(cls, "__next__") else "_opaque",)
    return ("_instance",)


def has_compiled_fields(cls: type) -> bool:
    words = len(slots_of(cls)) + (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    return cls.__basicsize__ > object.__basicsize__ + words * tuple.__itemsize__


@lru_cache(maxsize=4096)
def _may_hide_state(cls: type) -> bool:
    first = next(filter(has_compiled_fields, reversed(cls.__mro__)), object)
    home = module_of(first).partition(".")[0]
    return home in sys.stdlib_module_names and home not in _STATELESS


def module_of(cls: type) -> str:
    module = vars(type)["__module__"].__get__(cls) if hasattr(cls, "__module__") else ""
    return module if type(module) is str else ""


def _is_one_of(cls: type, bases: tuple[type, ...]) -> bool:
    """Faster than ``issubclass``, which would search the subclasses of an abstract class."""
    return any(base in bases for base in cls.__mro__)


def _are_strings(values: list[Any]) -> bool:
    return set(map(type, values)) == {str}


def _are_rows(values: list[Any]) -> bool:
    if len(values) < _MANY_ROWS or set(map(type, values)) != {dict}:
        return False
    cells = itertools.chain.from_iterable(itertools.chain(values, map(dict.values, values)))
    return ATOMS.issuperset(map(type, cells))


def _all_but(listed: Container[str], namespace: Mapping[str, Any]) -> list[object]:
    return [(name, type(value), value) for name, value in namespace.items() if name not in listed]


def _counts(module: str, name: str, value: Any, code_only: bool) -> bool:
    if name[:2] == name[-2:] == "__":
        return False
    if issubclass(type(value), types.ModuleType):  # whether a submodule is loaded changes nothing
        return namespace_of(value).get("__name__") != f"{module}.{name}"
    if module == "builtins":
        return name != "_" and type(value).__module__ != "_sitebuiltins"
    return callable(value) if code_only else not exemptions.is_derived(module, name)


def _order(key: Any) -> str:
    """The same in every process, unlike the order of a set or of what is built from one."""
    cls = type(key)
    if cls in ATOMS:
        return ascii(key)
    if cls is tuple or cls is frozenset:
        return ascii(sorted(map(_order, key)) if cls is frozenset else list(map(_order, key)))
    if issubclass(cls, type | types.FunctionType):
        return f"{key.__module__}.{key.__qualname__}"
    return ascii(key) if issubclass(cls, str | int) else cls.__name__


def _contents_of(code: types.CodeType) -> tuple[object, ...]:
    if code.co_name == "__hash__":  # attrs writes the hash of a string into it
        return code.co_names
    return code.co_code, code.co_names, list(map(_constant, code.co_consts))


def _constant(value: Any) -> object:
    if type(value) is types.CodeType:
        return _contents_of(value)
    return (
        value if type(value) in ATOMS else [(_order if type(value) is frozenset else ascii)(value)]
    )
