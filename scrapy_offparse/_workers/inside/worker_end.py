"""A worker's side of the wire: puts a snapshot's values in place, and asks for more."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from types import FunctionType, MethodType, ModuleType
from typing import Any

from lxml import etree
from scrapy.linkextractors import LinkExtractor

from scrapy_offparse._compat import runtime
from scrapy_offparse._guards.code import members, origins
from scrapy_offparse._guards.code.kinds import ATOMS
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.state.places import (
    ABSENT,
    PROCESS_STATE,
    SETTINGS,
    STAGES,
    Name,
    Place,
    describe,
    is_owner,
    key_of,
    name_of,
)
from scrapy_offparse._guards.state.watch import Edit, Watch, WatchGroup
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._links.quick import QuickExtractor
from scrapy_offparse._reasons import Cause
from scrapy_offparse._recording import Recording
from scrapy_offparse._stages import Step
from scrapy_offparse._workers.inside import builtins, imports, owners, standin
from scrapy_offparse._workers.inside.cached import CachedCopy
from scrapy_offparse._workers.inside.guards import (
    Guard,
    GuardedModule,
    Unsent,
    UnsentDescriptor,
)
from scrapy_offparse._workers.inside.namespaces import Namespaces
from scrapy_offparse._workers.inside.store import Store
from scrapy_offparse._workers.inside.transaction import Transaction
from scrapy_offparse._workers.wire import pickling, plain, rebuild
from scrapy_offparse._workers.wire.messages import (
    Builtin,
    CounterRef,
    EmptyCache,
    Imported,
    ModuleName,
    Refused,
    Setup,
    TableRef,
    Topic,
    Unsendable,
    Values,
)
from scrapy_offparse._workers.wire.rebuild import ClassToken

_FORMS = (Builtin, CounterRef, TableRef, Unsendable, Imported, EmptyCache)


@dataclass
class Unpacked:
    values: Values
    objects: dict[int, Any]
    watches: list[tuple[str, frozenset[Name], Watch]]
    stand_ins: list[tuple[type, str, Any]]
    """For the members that aren't sent."""
    group: WatchGroup | None = None

    def __post_init__(self) -> None:
        self.keys = frozenset(map(key_of, self.values.places))
        self.plain: list[tuple[Place, Any]] = []
        """The values that only have to be bound."""
        self.others: list[tuple[Place, Any]] = []
        for place, value in zip(self.values.places, self.values.values, strict=True):
            is_bound = type(place[0]) is not str or is_owner(place[0])
            is_plain = is_bound and type(value) not in _FORMS and place[1] not in owners.HOOKS
            (self.plain if is_plain else self.others).append((place, value))

    def keep(self) -> Unpacked:
        """For many jobs."""
        self.group = WatchGroup(watch for _, _, watch in self.watches)
        return self

    def is_touched_by(self, edits: Sequence[Edit]) -> bool:
        return any(id(edit.target) in self._ids for edit in edits)

    @cached_property
    def _ids(self) -> set[int]:
        return set(map(id, self.objects.values())).union(*(w.ids for _, _, w in self.watches))


class WorkerEnd(rebuild.PipeEnd):
    def __init__(
        self,
        setup: Setup,
        store: Store,
        ask: Callable[[bytes], list[bytes]],
        inherited: Mapping[str, Any],
    ) -> None:
        self.is_marked = setup.is_marked
        self._inherited = inherited
        self._owner_classes = setup.owner_classes
        self._store = store
        self._ask = ask
        self._settings = standin.SentSettings(setup.setting_priorities, self)
        self._fixtures: dict[str, Any] = {
            "crawler": standin.Crawler(self),
            "settings": self._settings,
            "stats": standin.Stats(self),
        }
        self._fixture_names = {id(value): name for name, value in self._fixtures.items()}
        self._classes: dict[ClassToken, type] = {}
        self._tokens: dict[type, ClassToken] = {}
        self._immortal: list[object] = []
        # Marked work may have threads of its own, and they may outlive it.
        self._lock = threading.RLock()
        self._is_running = False
        self._namespaces = Namespaces()
        self._installed: Unpacked | None = None
        self.begin()
        GuardedModule.need, GuardedModule.is_watching = self._need_global, self.is_watching
        GuardedModule.need_all = self._need_globals

    def guard_inherited(self) -> None:
        """A library may hold any of them."""
        for name in self._inherited:
            self.fixture(name)

    def begin(self) -> None:
        """Take out what was the last job's alone."""
        self._namespaces.rewind()
        self.transaction = Transaction(self.watch, self._store.mirrors, self._namespaces)
        self.recording = Recording()
        self.process_state: dict[str, Any] = {}
        self.is_quick = False
        self.methods: frozenset[tuple[str, str]] = frozenset()
        self._attributes: frozenset[tuple[str, str]] = frozenset()
        self._sent: set[object] = set()
        self._snapshots = 0
        self.steps: tuple[Step, ...] = ()
        """The stages after the callback."""
        self.makes_drafts = True
        self._settings.sent.clear()

    def uninstall(self) -> None:
        """Between jobs: take the kept snapshot out too."""
        self._installed = None
        self._namespaces.restore()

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
            cls = pickling.unpack(self, self._owner_classes[name])[0]
            owner = owners.make(name, cls, self, self._inherited.get(name))
            self._fixtures[name], self._fixture_names[id(owner)] = owner, name
        return self._fixtures[name]

    def fixture_name(self, value: object) -> str | None:
        return self._fixture_names.get(id(value))

    def method(self, owner: str, name: str) -> Any:
        return owners.method_of(self.fixture(owner), name)

    def place_of_method(self, method: MethodType) -> tuple[str, str] | None:
        return owners.place_of(method)

    def sends_by_name(self, function: FunctionType) -> bool:
        return origins.is_library_code(function)

    def defined(self, token: ClassToken) -> type:
        if token not in self._classes and self._inherited and (found := _inherited_class(token)):
            self._classes[token], self._tokens[found] = found, token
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
            refuse(*answer.reason)
        return answer

    # What the stand-ins and guards call

    def need_attribute(self, place: tuple[str, str], *, reads: bool = True) -> None:
        transaction = self.transaction
        if place[0] not in transaction.owners and self._is_running:
            refuse(Cause.NEEDS_CRAWLER, f"uses {place[0]}, which stays on the reactor")
        if reads and transaction.is_in_pipelines:
            transaction.report.read_by_pipelines.add(place)
        if not reads:
            transaction.assigned[place] += 1
        elif place not in transaction.assigned:
            transaction.report.attributes.add(place)
            if place in self._attributes:
                self._need(place, Topic.ATTRIBUTE, place[0])

    def need_setting(self, name: str) -> None:
        self._need((SETTINGS, name), Topic.ATTRIBUTE, SETTINGS)

    def _need_global(self, module: ModuleType, name: str) -> Guard | None:
        self._need((module, name), Topic.GLOBAL, module.__name__)
        guard = self.transaction.guards.get((id(module), name))
        holds = guard and namespace_of(module).get(name) is guard.content
        return guard if holds or (guard and guard.content is None) else None

    def _need_globals(self, module: ModuleType) -> None:
        if not self.is_marked:
            refuse(Cause.NEEDS_CRAWLER, f"uses all of {module.__name__}'s globals at once")

    def _need_member(self, cls: type, name: str) -> Any:
        if not self.is_watching():
            return self.transaction.namespaces.imported(cls, name)
        self._need((cls, name), Topic.MEMBER, self.transaction.known.references[id(cls)])
        return vars(cls).get(name, ABSENT)

    def _need(self, place: Place, topic: Topic, owner: object) -> None:
        if key_of(place) in self._sent:
            return
        with self._lock:
            if key_of(place) in self._sent or not self.is_watching():
                return
            self._is_running = False
            try:
                with self.transaction.aside:
                    if data := self.request(topic, owner, place[1]):
                        self.install(self.open(data))
                if not data and not self.is_marked:
                    refuse(Cause.FIRST_USE, f"is the first to import {owner}")
            except Exception as error:  # the callback's own handlers must not see this
                reason = f"needs {describe(place)}, which a worker can't load ({error!r})"
                refuse(Cause.CANNOT_COPY, reason, error=error)
            finally:
                self._is_running = True

    # Snapshots

    def unpack(self, data: bytes) -> tuple[Any, dict[int, Any]]:
        value, parcel = pickling.unpack(self, data, self.transaction.known)
        if type(value) is Values and value.attributes is not None:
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
        values, objects = self.unpack(data)
        for index, (owner, name) in enumerate(values.places):
            if type(owner) is ModuleName:
                values.places[index] = import_module(owner.name), name
        for name in values.submodules:
            import_module(name)
        watches = []
        for place, value in zip(values.places, values.values, strict=True):
            if type(value) not in ATOMS and type(value) not in _FORMS and place[0] != PROCESS_STATE:
                watch = self.watch([value])
                if not watch.is_empty:
                    watches.append((describe(place), frozenset({name_of(place)}), watch))
        sent = set(map(key_of, values.places))
        stand_ins: list[tuple[type, str, Any]] = []
        for cls, names, defaults in values.classes:
            if defaults and origins.defaults_of(cls) != defaults:
                refuse(
                    Cause.WOULD_DIFFER,
                    f"uses {cls.__name__}, whose defaults differ each time it is imported",
                )
            for name, is_descriptor in names.items():
                if (id(cls), name) not in sent and not name.startswith("__"):
                    kind = UnsentDescriptor if is_descriptor else Unsent
                    stand_ins.append((cls, name, kind(cls, name, self._need_member)))
            gone = (n for n in members.users_members(cls) if n not in names and n[:2] != "__")
            stand_ins += [(cls, name, ABSENT) for name in gone]
        return Unpacked(values, objects, watches, stand_ins)

    def install(self, snapshot: Unpacked) -> None:
        """A kept one comes first, and its plain values stay in place for the next job."""
        transaction, values = self.transaction, snapshot.values
        is_in_place = snapshot is self._installed
        if snapshot.group and not is_in_place:
            self.uninstall()
        transaction.known.add(self._snapshots, snapshot.objects)
        self._snapshots += 1
        transaction.owners.update({name: self.fixture(name) for name in values.owners})
        if not is_in_place:
            self._put_plain(snapshot)
        if snapshot.group:
            self._installed = snapshot
            self._namespaces.keep()
        if values.attributes is not None:
            self._attributes, self.methods = values.attributes, values.methods
            self.is_quick = values.is_quick
        transaction.watch_all(snapshot.watches, snapshot.group)
        self._sent |= snapshot.keys
        for place, value in snapshot.others:
            self._put(place, self._stand_in(place, value) if type(value) in _FORMS else value)

    def _put_plain(self, snapshot: Unpacked) -> None:
        classes = (cls for cls, _, _ in snapshot.values.classes)
        for each in (*self.transaction.owners.values(), *classes):
            self._namespaces.enter(each)
        for cls, name, stand_in in snapshot.stand_ins:
            if (id(cls), name) not in self._sent:
                self._namespaces.put(cls, name, stand_in)
        for place, value in snapshot.plain:
            self._put(place, value)

    def _put(self, place: Place, value: Any) -> None:
        owner, name = place
        if type(owner) is not str:
            if name in owners.HOOKS and owner in owners.own_hooks:
                owners.own_hooks[owner][name] = value
            else:
                self._namespaces.put(owner, name, value)
        elif owner == PROCESS_STATE:
            self.process_state[name] = value
        elif owner == STAGES:
            self.steps = value
        elif owner == SETTINGS:
            self._settings.sent[name] = value
        elif place not in self.transaction.assigned:
            self._namespaces.put(self.transaction.owners[owner], name, value)

    def _is_a_copy(self, value: object) -> bool:
        is_fixture = id(value) in self._fixture_names or isinstance(value, type | ModuleType)
        return is_fixture or id(value) in self.transaction.known.references

    def _stand_in(self, place: Place, form: Any) -> Any:
        (owner, name), transaction = place, self.transaction
        if type(form) is Builtin:
            return builtins.guarded(form.name, self._is_a_copy, is_forked=bool(self._inherited))
        if type(form) is EmptyCache:
            return {}
        if type(form) is Imported:
            imported = transaction.namespaces.imported(owner, name)
            is_same = form.signature is None or (
                isinstance(imported, etree.XPath)
                and runtime.xpath_signature(imported) == form.signature
            )
            if not is_same or imported is ABSENT:
                refuse(
                    Cause.CANNOT_COPY,
                    f"uses {describe(place)}, which has changed and can't be pickled",
                )
            return imported
        if type(form) is Unsendable:
            guard = transaction.guards[key_of(place)] = Guard(
                name, None, partial(refuse, *form.reason)
            )
            is_module = isinstance(owner, ModuleType)
            if not is_module and type(owner) is not str and not isinstance(owner, type):
                refuse(*form.reason)
            # The functions that name such a global are stubs.
            return transaction.namespaces.imported(owner, name) if is_module else guard
        self._store.catch_up(form.token)
        guard = transaction.guard(place, form)
        return guard.content if isinstance(owner, ModuleType) else guard


def _inherited_class(token: ClassToken) -> type | None:
    """A fork keeps addresses."""
    classes: dict[int, type] = {id(object): object}
    pending: list[type] = [object]
    while pending and token.address not in classes:
        children: list[type] = type.__subclasses__(pending.pop())
        new = {id(each): each for each in children}
        pending += [each for key, each in new.items() if key not in classes]
        classes.update(new)
    found = classes.get(token.address)
    return found if found and found.__qualname__ == token.name else None
