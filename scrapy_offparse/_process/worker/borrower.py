"""A worker's side of a loan: puts the values in place, asks for more, and finds any change."""

from __future__ import annotations

import functools
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import FunctionType, MethodType
from typing import Any

import cloudpickle

from scrapy_offparse._output.recording import Recording
from scrapy_offparse._process.wire import pickling as wire
from scrapy_offparse._process.wire.messages import (
    AMBIENT,
    SETTINGS,
    SPIDER,
    Lack,
    Lending,
    Refused,
    Setup,
    Topic,
    describe,
    label,
)
from scrapy_offparse._process.worker import standin
from scrapy_offparse._state import origins
from scrapy_offparse._state.ambient import Ambient
from scrapy_offparse._state.refusal import refuse
from scrapy_offparse._state.watch import ATOMS, Bindings, Watch, is_constant, is_singleton


@dataclass
class Unpacked:
    lending: Lending
    parcel: wire.Parcel
    watches: dict[str, Watch]
    names: dict[Topic, frozenset[str]]
    owners: list[Any]
    verified: bool = False


class Borrower(wire.Side):
    def __init__(self, setup: Setup, ask: Callable[[bytes], bytes]) -> None:
        self._spider_class = setup.spider_class
        self._ask = ask
        self._ambient = Ambient()
        self._settings = standin.LentSettings(setup.setting_priorities, self)
        self._fixtures: dict[str, Any] = {
            "crawler": standin.Crawler(self),
            "settings": self._settings,
            "stats": standin.Stats(self),
        }
        self._fixture_names = {id(value): name for name, value in self._fixtures.items()}
        self._gates: dict[str, MethodType] = {}
        self._classes: dict[int, type] = {}
        self._tokens: dict[type, int] = {}
        self.begin()

    def begin(self) -> None:
        """Forget the last job."""
        self.parcels: list[wire.Parcel] = []
        self.recording = Recording()
        self.vouched = False
        self._loans: list[Unpacked] = []
        self._names: dict[Topic, frozenset[str]] = dict.fromkeys(Topic, frozenset())
        self._methods: frozenset[str] = frozenset()
        self._bindings = Bindings(())
        self._surroundings: dict[str, Any] = {}

    # The wire

    def fixture(self, name: str) -> Any:
        if name not in self._fixtures:
            spider = standin.make_spider(self.unpack(self._spider_class)[0], self)
            self._fixtures[name], self._fixture_names[id(spider)] = spider, name
        return self._fixtures[name]

    def fixture_name(self, value: object) -> str | None:
        return self._fixture_names.get(id(value))

    def method(self, name: str) -> MethodType:
        if name not in self._gates:
            spider = self.fixture("spider")
            self._gates[name] = MethodType(standin.Gate(name, spider.__class__, self), spider)
        return self._gates[name]

    def method_name(self, method: MethodType) -> str | None:
        return method.__name__ if type(method.__func__) is standin.Gate else None

    def sends_by_name(self, function: FunctionType) -> bool:
        return origins.is_found_by_name(function)

    def defined(self, token: int) -> type:
        if token not in self._classes:
            skeleton, filling = self._request(Topic.CLASS, token)
            make, arguments, qualname = self.unpack(skeleton)[0]
            cls = self._classes[token] = make(*arguments)
            cls.__qualname__, self._tokens[cls] = qualname, token
            try:
                if filling:
                    fill, state, members = self.unpack(filling)[0]
                    fill(cls, state)
                    for name, attributes in members.items():
                        vars(cls[name]).update(attributes)
            except BaseException:
                del self._classes[token]
                raise
        return self._classes[token]

    def reduce_class(self, cls: type, pickler: wire.Pickler) -> wire.Reduced:
        if "spider" in self._fixtures and cls is type(self._fixtures["spider"]):
            return type, (self._fixtures["spider"],)
        if cls in self._tokens:
            return wire.defined, (self._tokens[cls],)
        return cloudpickle.Pickler(io.BytesIO()).reducer_override(cls)

    def rebuild_cached(self, function: Any, parameters: dict[str, Any], known: Any) -> Any:
        """Each worker has a cache of its own, which is sound only for a pure function."""

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            if known or self.vouched:
                return known[0] if known else function(*args, **kwargs)
            if is_singleton(cached):
                refuse(f"is the first to call {function.__name__}, whose result is cached")
            result = function(*args, **kwargs)
            if not is_constant(result):
                refuse(f"calls {function.__name__}, which caches a mutable object")
            return result

        cached = super().rebuild_cached(checked, parameters, known)
        cached.__wrapped__ = function
        if known:
            cached()
        return cached

    # The stand-ins

    def need(self, topic: Topic, name: str) -> None:
        if name not in self._names[topic]:
            changed = self._bindings.changed()
            if changed:
                refuse(f"changes {changed}")
            self.install(self.open(self._request(topic, name)), {})

    def is_method(self, name: str) -> bool:
        return name in self._methods

    def record(self, function: Callable[..., object], *args: Any) -> None:
        self.recording.add_effect(function, *args)

    def _request(self, topic: Topic, name: object) -> Any:
        answer = pickle.loads(self._ask(pickle.dumps((topic, name))))
        if isinstance(answer, Refused):
            refuse(answer.reason)
        return answer

    # Loans

    def open(self, data: bytes) -> Unpacked:
        lending, parcel = self.unpack(data, self.parcels)
        for name in lending.submodules:
            import_module(name)
        watches = {
            describe(place): Watch([value], self.dump)
            for place, value in zip(lending.places, lending.values, strict=True)
            if type(value) not in ATOMS and place[0] != AMBIENT
        }
        names = {
            Topic.ATTRIBUTE: frozenset(n for owner, n in lending.places if owner == SPIDER),
            Topic.SETTING: frozenset(n for owner, n in lending.places if owner == SETTINGS),
            Topic.METHOD: lending.opened,
        }
        owners = [owner for owner, _ in lending.places if not isinstance(owner, str)]
        owners += [o for o in parcel.objects.values() if isinstance(o, type) and _is_users(o)]
        watches = {name: watch for name, watch in watches.items() if not watch.is_empty}
        return Unpacked(lending, parcel, watches, names, list(dict.fromkeys(owners)))

    def install(self, loan: Unpacked, updates: dict[int, Any]) -> None:
        if not self.parcels or self.parcels[0] is not loan.parcel:
            self.parcels.append(loan.parcel)
        self._loans.append(loan)
        self._methods |= loan.lending.methods
        for topic, names in loan.names.items():
            self._names[topic] |= names
        spider = self.fixture("spider")
        attributes = standin.attributes_of(spider)
        for index, (owner, name) in enumerate(loan.lending.places):
            value = updates.get(index, loan.lending.values[index])
            if owner == AMBIENT:
                self._ambient[name] = self._surroundings[name] = value
            elif owner == SETTINGS:
                self._settings.lent[name] = value
            else:
                _put(owner, attributes if owner == SPIDER else vars(owner), name, value)
        for cls, defaults in loan.lending.defaults.items() if not loan.verified else ():
            if origins.defaults_of(cls) != defaults:
                refuse(f"uses {cls.__name__}, whose defaults differ each time it is imported")
        loan.verified = True
        owners = [type(spider), *(owner for each in self._loans for owner in each.owners)]
        self._bindings = Bindings([(SPIDER, attributes), *((label(o), vars(o)) for o in owners)])

    def changed(self) -> str | None:
        """The name of something lent that is no longer as it was."""
        for name, value in self._surroundings.items():
            if self._ambient.get(name) != value:
                return name
        watches = (item for loan in self._loans for item in loan.watches.items())
        return self._bindings.changed() or next((n for n, w in watches if w.changed()), None)


def _is_users(cls: type) -> bool:
    return origins.is_user_module(cls.__module__)


def _put(owner: Any, namespace: Any, name: str, value: Any) -> None:
    if value is Lack.IMPORTED:
        if namespace.get(name) is None:
            refuse(f"uses {describe((owner, name))}, which can't be pickled")
    elif namespace.get(name, Lack.ABSENT) is value:
        return
    elif isinstance(owner, type):  # past any metaclass, which may forbid or rewrite it
        if value is Lack.ABSENT:
            type.__delattr__(owner, name)
        else:
            type.__setattr__(owner, name, value)
    elif value is Lack.ABSENT:
        del namespace[name]
    else:
        namespace[name] = value
