"""A worker's side of a loan: puts the values in place, and asks for more."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from types import FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

from lxml import etree
from scrapy.linkextractors import LinkExtractor

from scrapy_offparse._compat import runtime
from scrapy_offparse._links.quick import QuickExtractor
from scrapy_offparse._output.recording import Recording
from scrapy_offparse._process.wire import pickling, plain, rebuild
from scrapy_offparse._process.wire.messages import (
    Counted,
    Imported,
    Lending,
    ModuleName,
    Refused,
    Setup,
    Tabled,
    Topic,
    Unfit,
)
from scrapy_offparse._process.worker import imports, standin
from scrapy_offparse._process.worker.cached import CachedCopy
from scrapy_offparse._process.worker.guards import Guard, GuardedModule, Unlent, UnlentDescriptor
from scrapy_offparse._process.worker.store import Store
from scrapy_offparse._process.worker.transaction import Transaction
from scrapy_offparse._state import members, origins
from scrapy_offparse._state.kinds import ATOMS
from scrapy_offparse._state.places import (
    ABSENT,
    AMBIENT,
    SETTINGS,
    SPIDER,
    Place,
    describe,
    key_of,
    namespace_of,
)
from scrapy_offparse._state.refusal import refuse
from scrapy_offparse._state.watch import Edit, Watch

_FORMS = (Counted, Tabled, Unfit, Imported)


@dataclass
class Unpacked:
    lending: Lending
    objects: dict[int, Any]
    watches: list[tuple[str, frozenset[str], Watch]]
    stand_ins: list[tuple[type, str, Any]]
    """For the members that aren't lent."""

    def is_touched_by(self, edits: Sequence[Edit]) -> bool:
        return any(id(edit.target) in self._ids for edit in edits)

    @cached_property
    def _ids(self) -> set[int]:
        return set(map(id, self.objects.values())).union(*(w.ids for _, _, w in self.watches))


class Borrower(rebuild.Side):
    def __init__(self, setup: Setup, store: Store, ask: Callable[[bytes], list[bytes]]) -> None:
        self._spider_class = setup.spider_class
        self._store = store
        self._ask = ask
        self._settings = standin.LentSettings(setup.setting_priorities, self)
        self._fixtures: dict[str, Any] = {
            "crawler": standin.Crawler(self),
            "settings": self._settings,
            "stats": standin.Stats(self),
        }
        self._fixture_names = {id(value): name for name, value in self._fixtures.items()}
        self._classes: dict[int, type] = {}
        self._tokens: dict[type, int] = {}
        self._immortal: list[object] = []
        # Marked work may have threads of its own, and they may outlive it.
        self._lock = threading.RLock()
        self._is_running = False
        self.transaction = Transaction(self.watch, store.mirrors)
        self.begin()
        GuardedModule.need, GuardedModule.is_watching = self._need_global, self.is_watching
        GuardedModule.need_all = self._need_globals

    def begin(self) -> None:
        """Take the last job's values out."""
        self.transaction.namespaces.restore()
        self.transaction = Transaction(self.watch, self._store.mirrors)
        self.recording = Recording()
        self.ambient: dict[str, Any] = {}
        self.vouched = self.is_quick = False
        self.methods: frozenset[str] = frozenset()
        self._attributes: frozenset[str] = frozenset()
        self._lent: set[object] = set()
        self._lots = 0
        self._settings.lent.clear()

    @contextmanager
    def running(self) -> Iterator[None]:
        self._is_running = True
        try:
            yield
        finally:
            with self._lock:
                self._is_running = False

    def is_watching(self) -> bool:
        return self._is_running and not imports.is_importing()

    def watch(self, roots: Sequence[object], skip: Sequence[int] = ()) -> Watch:
        return Watch(roots, partial(pickling.dump, self), [*self._fixture_names, *skip])

    # The wire

    def fixture(self, name: str) -> Any:
        if name not in self._fixtures:
            spider = standin.make_spider(pickling.unpack(self, self._spider_class)[0], self)
            self._fixtures[name], self._fixture_names[id(spider)] = spider, name
        return self._fixtures[name]

    def fixture_name(self, value: object) -> str | None:
        return self._fixture_names.get(id(value))

    def method(self, name: str) -> Any:
        return standin.method_of(self.fixture("spider"), name)

    def method_name(self, method: MethodType) -> str | None:
        return standin.name_of(self._fixtures.get("spider"), method)

    def sends_by_name(self, function: FunctionType) -> bool:
        return origins.is_library_code(function)

    def defined(self, token: int) -> type:
        if token not in self._classes:
            skeleton, filling = self.request(Topic.CLASS, None, token)
            make, arguments, qualname = pickling.unpack(self, skeleton)[0]
            cls = self._classes[token] = make(*arguments)
            cls.__qualname__, self._tokens[cls] = qualname, token
            try:
                if filling:
                    fill, state = pickling.unpack(self, filling)[0]
                    fill(cls, state)
            except BaseException:
                del self._classes[token]
                raise
        return self._classes[token]

    def reduce_class(self, cls: type) -> pickling.Reduced:
        if cls in self._tokens:
            return rebuild.defined, (self._tokens[cls],)
        return pickling.by_value(cls)

    def cached(self, parameters: dict[str, Any]) -> CachedCopy:
        return CachedCopy(parameters, self)

    def request(self, topic: Topic, owner: object, name: object) -> Any:
        data, *updates = self._ask(plain.dumps((topic, owner, name)))
        self._store.add(updates)
        answer = plain.loads(data)
        if isinstance(answer, Refused):
            refuse(answer.reason, excusable=answer.excusable, passing=answer.passing)
        return answer

    # What the stand-ins and guards call

    def need_attribute(self, name: str, *, reads: bool = True) -> None:
        transaction = self.transaction
        if not reads:
            transaction.assigned.add(name)
        elif name not in transaction.assigned:
            transaction.report.attributes.add(name)
            if name in self._attributes:
                self._need((SPIDER, name), Topic.ATTRIBUTE, None)

    def need_setting(self, name: str) -> None:
        self._need((SETTINGS, name), Topic.SETTING, None)

    def _need_global(self, module: ModuleType, name: str) -> Guard | None:
        self._need((module, name), Topic.GLOBAL, module.__name__)
        guard = self.transaction.guards.get((id(module), name))
        holds = guard and namespace_of(module).get(name) is guard.content
        return guard if holds or (guard and guard.content is None) else None

    def _need_globals(self, module: ModuleType) -> None:
        if not self.vouched:
            refuse(f"uses all of {module.__name__}'s globals at once")

    def _need_member(self, cls: type, name: str) -> Any:
        if not self.is_watching():
            return self.transaction.namespaces.imported(cls, name)
        self._need((cls, name), Topic.MEMBER, self.transaction.known.references[id(cls)])
        return vars(cls).get(name, ABSENT)

    def _need(self, place: Place, topic: Topic, owner: object) -> None:
        if key_of(place) in self._lent:
            return
        with self._lock:
            if key_of(place) in self._lent or not self.is_watching():
                return
            self._is_running = False
            try:
                with self.transaction.lending:
                    if data := self.request(topic, owner, place[1]):
                        self.install(self.open(data))
                if not data and not self.vouched:
                    refuse(f"is the first to import {owner}", passing=True)
            except Exception as error:  # the callback's own handlers must not see this
                reason = f"needs {describe(place)}, which a worker can't load ({error!r})"
                refuse(reason, cause=error)
            finally:
                self._is_running = True

    # Lots

    def unpack(self, data: bytes) -> tuple[Any, dict[int, Any]]:
        value, parcel = pickling.unpack(self, data, self.transaction.known)
        if type(value) is Lending and value.attributes is not None:
            self.is_quick = value.is_quick
        for each in parcel.objects.values():
            if type(each) is LinkExtractor and self.is_quick:
                each.__class__ = QuickExtractor
        self.keep_alive(parcel)
        return value, parcel.objects

    def keep_alive(self, parcel: pickling.Parcel) -> None:
        """Only marked work gets objects with a ``__del__``. It must run for the original alone."""
        for each in parcel.objects.values():
            if hasattr(type(each), "__del__") and type(each).__module__ != "_io":
                self._immortal.append(each)

    def open(self, data: bytes) -> Unpacked:
        lending, objects = self.unpack(data)
        for index, (owner, name) in enumerate(lending.places):
            if type(owner) is ModuleName:
                lending.places[index] = import_module(owner.name), name
        for name in lending.submodules:
            import_module(name)
        watches = []
        for place, value in zip(lending.places, lending.values, strict=True):
            if type(value) not in ATOMS and type(value) not in _FORMS and place[0] != AMBIENT:
                watch = self.watch([value])
                if not watch.is_empty:
                    watches.append((describe(place), frozenset({place[1]}), watch))
        lent = set(map(key_of, lending.places))
        stand_ins: list[tuple[type, str, Any]] = []
        for cls, names, defaults in lending.classes:
            if defaults and origins.defaults_of(cls) != defaults:
                refuse(f"uses {cls.__name__}, whose defaults differ each time it is imported")
            for name, is_descriptor in names.items():
                if (id(cls), name) not in lent and not name.startswith("__"):
                    kind = UnlentDescriptor if is_descriptor else Unlent
                    stand_ins.append((cls, name, kind(cls, name, self._need_member)))
            gone = (n for n in members.lent_members(cls) if n not in names and n[:2] != "__")
            stand_ins += [(cls, name, ABSENT) for name in gone]
        return Unpacked(lending, objects, watches, stand_ins)

    def install(self, lot: Unpacked) -> None:
        transaction, lending = self.transaction, lot.lending
        transaction.known.add(self._lots, lot.objects)
        self._lots += 1
        transaction.spider = spider = self.fixture("spider")
        put = transaction.namespaces.put
        transaction.namespaces.enter(spider)
        if lending.attributes is not None:
            self._attributes, self.methods = lending.attributes, lending.methods
            self.is_quick = lending.is_quick
        for cls, _, _ in lending.classes:
            transaction.namespaces.enter(cls)
        for cls, name, stand_in in lot.stand_ins:
            if (id(cls), name) not in self._lent:
                put(cls, name, stand_in)
        for watch in lot.watches:
            transaction.watch(*watch)
        for place, value in zip(lending.places, lending.values, strict=True):
            owner, name = key = key_of(place)
            self._lent.add(key)
            if type(value) in _FORMS:
                value = self._stand_in(place, value)
            if owner == AMBIENT:
                self.ambient[name] = value
            elif owner == SETTINGS:
                self._settings.lent[name] = value
            elif place[0] is type(spider) and name in standin.HOOKS:
                standin.own_hooks[name] = value
            elif owner != SPIDER:
                put(place[0], name, value)
            elif name not in transaction.assigned:
                put(spider, name, value)

    def _stand_in(self, place: Place, form: Any) -> Any:
        (owner, name), transaction = place, self.transaction
        if type(form) is Imported:
            imported = transaction.namespaces.imported(owner, name)
            is_same = form.signature is None or (
                isinstance(imported, etree.XPath)
                and runtime.xpath_signature(imported) == form.signature
            )
            if not is_same or imported is ABSENT:
                refuse(f"uses {describe(place)}, which has changed and can't be pickled")
            return imported
        if type(form) is Unfit:
            guard = transaction.guards[key_of(place)] = Guard(name, None, partial(_stop, form))
            is_module = isinstance(owner, ModuleType)
            if not is_module and type(owner) is not str and not isinstance(owner, type):
                _stop(form)
            # The functions that name such a global are stubs.
            return transaction.namespaces.imported(owner, name) if is_module else guard
        self._store.catch_up(form.token)
        guard = transaction.guard(place, form)
        return guard.content if isinstance(owner, ModuleType) else guard


def _stop(form: Unfit) -> NoReturn:
    refuse(form.reason)
