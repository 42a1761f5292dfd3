"""Keeps a pickle of all that one callback can read, and renews it when any of that changes."""

from __future__ import annotations

import enum
import inspect
import io
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from operator import is_not
from types import FunctionType, MethodType
from typing import Any

import cloudpickle
from lxml import etree
from scrapy import Spider

from scrapy_offparse._process.wire import pickling as wire
from scrapy_offparse._process.wire.messages import (
    AMBIENT,
    SETTINGS,
    SPIDER,
    Lack,
    Lending,
    Place,
    describe,
)
from scrapy_offparse._state import origins
from scrapy_offparse._state.ambient import Ambient
from scrapy_offparse._state.reach import Reach
from scrapy_offparse._state.refusal import NeedsReactor
from scrapy_offparse._state.watch import ATOMS, Watch

_LARGEST = 32 << 20
_MADE_BY_IMPORT = (etree.XPath, etree.XMLParser, etree.HTMLParser, etree.XSLT)
_keys = itertools.count()


class Lender(wire.Side):
    """The crawling process's side of the wire."""

    def __init__(self, spider: Spider, stats: Sequence[object]) -> None:
        self.spider = spider
        crawler = spider.crawler
        self._fixtures = {
            "spider": spider,
            "crawler": crawler,
            "settings": crawler.settings,
            "stats": crawler.stats,
        }
        self._fixture_names = {id(value): name for name, value in self._fixtures.items()}
        self._fixture_names.update({id(value): "stats" for value in stats})
        self._ambient = Ambient()
        self._classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
        self._tokens: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()

    def fixture(self, name: str) -> Any:
        return self._fixtures[name]

    def fixture_name(self, value: object) -> str | None:
        return self._fixture_names.get(id(value))

    def method(self, name: str) -> Any:
        return getattr(self.spider, name)

    def method_name(self, method: MethodType) -> str | None:
        if method.__self__ is not self.spider:
            return None
        cls, name = type(self.spider), getattr(method, "__name__", "")
        if getattr(cls, name, None) is method.__func__:
            return name
        names = (n for n in dir(cls) if inspect.getattr_static(cls, n, None) is method.__func__)
        return next(names, None)

    def sends_by_name(self, function: FunctionType) -> bool:
        return origins.is_library_code(function)

    def defined(self, token: int) -> type:
        return self._classes[token]

    def reduce_class(self, cls: type, pickler: wire.Pickler) -> wire.Reduced:
        pickler.found.append(cls)
        if origins.is_found_by_name(cls) and origins.is_importable(cls.__module__):
            return NotImplemented
        if cls not in self._tokens:
            self._tokens[cls] = next(_keys)
            self._classes[self._tokens[cls]] = cls
        return wire.defined, (self._tokens[cls],)

    def definition(self, token: int) -> tuple[bytes, bytes | None]:
        """An empty class and what fills it, apart because the filling may refer to the class."""
        cls = self._classes[token]
        make, arguments, state, _, _, fill = _reduce_by_value(cls)
        if vars(cls).get("__slots__") and isinstance(arguments[3], dict):
            arguments[3]["__slots__"] = vars(cls)["__slots__"]  # which decide how instances pickle
        skeleton = self.pack((make, arguments, cls.__qualname__)).data
        # A spider's attributes are lent one by one, since some may be unable to travel.
        if cls in type(self.spider).__mro__:
            return skeleton, None
        # cloudpickle keeps an enum's values, but not what its __init__ has stored.
        members = cls.__members__ if issubclass(cls, enum.Enum) else {}
        stored = {
            name: {key: value for key, value in vars(member).items() if not key.endswith("_")}
            for name, member in members.items()
        }
        return skeleton, self.pack((fill, state, stored)).data

    def code_in(self, value: object) -> list[Any]:
        """The user's functions, classes and modules that a value leads to, if it can travel."""
        try:
            return self.pack(value).found
        except Exception:
            return []

    def reader(self, owner: Any) -> Callable[[str, Any], Any]:
        if owner == SETTINGS:
            return lambda name, _: self.spider.crawler.settings[name]
        if owner == AMBIENT:
            return self._ambient.get
        return vars(self.spider if owner == SPIDER else owner).get


class Loan:
    def __init__(self, lender: Lender) -> None:
        self.key = str(next(_keys)).encode()
        self.reach = Reach(lender.spider)
        self.recalled = False
        """Whether the callback has turned out to need the reactor."""
        self._lender = lender
        self._places: list[Place] = []
        self._readers: list[Callable[[str, Any], Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []
        self._extent: object = None
        self._watch = Watch((), id)
        self._parcel: wire.Parcel | None = None

    @property
    def is_packed(self) -> bool:
        return self._parcel is not None

    def current(self) -> tuple[wire.Parcel, int, dict[int, Any]]:
        """The parcel, the number of places in it, and the scalars that have changed since."""
        if self._parcel and self._extent == self._measure() and not self._watch.changed():
            absent = Lack.ABSENT
            now = [get(name, absent) for get, name in zip(self._readers, self._names, strict=True)]
            changed = itertools.compress(itertools.count(), map(is_not, now, self._values))
            updates = {index: now[index] for index in changed}
            if all(type(value) in ATOMS for value in updates.values()):
                return self._parcel, len(self._places), updates
        self._parcel = None
        parcel, self._places, self._values = self.pack_from(0, ())
        self._readers = [self._lender.reader(owner) for owner, _ in self._places]
        self._names = [name for _, name in self._places]
        self._watch = Watch(self._values, self._lender.dump)
        self._extent, self._parcel = self._measure(), parcel
        return parcel, len(self._places), {}

    def _measure(self) -> object:
        """Changes when more is to be lent, as when a module or class gains an attribute."""
        reach = self.reach
        sizes = [len(vars(owner)) for owner in reach.owners]
        return len(reach.places), len(reach.opened), sizes, self._watch.filled()

    def include(self, found: Sequence[object]) -> bool:
        """Follow the code that a pickle mentions. Returns whether more has to be lent for it."""
        before = self._measure()
        for value in found:
            self.reach.add_code(value)
        if self._measure() == before:
            return False
        self.reach.settle()
        return True

    def pack_from(
        self, start: int, earlier: Sequence[wire.Parcel]
    ) -> tuple[wire.Parcel, list[Place], list[Any]]:
        """Pack the places from one index on, and whatever their values lead to."""
        reach = self.reach
        reach.settle()
        while True:
            places = list(reach.places)[start:]
            values = [self._lender.reader(owner)(name, Lack.ABSENT) for owner, name in places]
            sent = [_as_sent(place, value) for place, value in zip(places, values, strict=True)]
            # A module goes by name here: one that merely owns a global is not in the code's hands.
            named = [
                (wire.Later(import_module, o.__name__) if inspect.ismodule(o) else o, n)
                for o, n in places
            ]
            lending = Lending(
                named,
                sent,
                frozenset(reach.methods),
                frozenset(reach.opened),
                [*reach.submodules],
                reach.defaults,
            )
            try:
                parcel = self._lender.pack(lending, wire.references_to(earlier))
            except Exception as error:
                raise NeedsReactor(self._blame(places, sent, error)) from error
            if len(parcel.data) > _LARGEST:
                raise NeedsReactor(self._blame(places, sent, None))
            if not self.include(parcel.found):
                return parcel, places, values

    def _blame(self, places: list[Place], values: list[Any], error: Exception | None) -> str:
        sizes = []
        for place, value in zip(places, values, strict=True):
            if (data := self._lender.dump(value)) is None:
                return f"uses {describe(place)}, a {type(value).__name__} that can't be pickled"
            sizes.append((len(data), describe(place)))
        if error:
            return f"uses something that can't be pickled ({error})"
        return f"uses {max(sizes)[1]}, which is too large to copy"


def _reduce_by_value(cls: type) -> Any:
    """cloudpickle would trust a module that is still being imported to be importable."""
    pickler = cloudpickle.Pickler(io.BytesIO())
    if (reduced := pickler.reducer_override(cls)) is not NotImplemented:
        return reduced
    cloudpickle.register_pickle_by_value(sys.modules[cls.__module__])
    try:
        return pickler.reducer_override(cls)
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[cls.__module__])


def _as_sent(place: Place, value: Any) -> Any:
    owner = place[0]
    if isinstance(value, _MADE_BY_IMPORT) and not isinstance(owner, str):
        is_class = isinstance(owner, type)
        module = owner.__module__ if is_class else owner.__name__
        if origins.is_importable(module) and (not is_class or origins.is_found_by_name(owner)):
            return Lack.IMPORTED
    return value
