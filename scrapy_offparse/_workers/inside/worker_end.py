"""A worker's side of the wire: gives a job the values that it was sent, and asks for more."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from importlib import import_module
from types import MethodType, ModuleType
from typing import Any, NamedTuple

from scrapy_offparse._guards.code import members, origins
from scrapy_offparse._guards.code.project_image import ProjectImage
from scrapy_offparse._guards.state import places
from scrapy_offparse._guards.state.places import ABSENT, PROCESS_STATE, SETTINGS, Place, describe
from scrapy_offparse._guards.state.watch import Watch
from scrapy_offparse._guards.stopping import NeedsReactor, refusals, refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._recording import Recording
from scrapy_offparse._stages import Step
from scrapy_offparse._workers.inside import builtins, imports, standin
from scrapy_offparse._workers.inside.guards import GuardedModule, Script
from scrapy_offparse._workers.inside.owners import Owners
from scrapy_offparse._workers.inside.store import Store
from scrapy_offparse._workers.inside.transaction import Transaction
from scrapy_offparse._workers.wire import channel, pickling, plain, rebuild
from scrapy_offparse._workers.wire.exceptions import Carrier
from scrapy_offparse._workers.wire.known import Objects
from scrapy_offparse._workers.wire.messages import PROJECT, Outline, Refused, Setup, TableRef, Topic

_loaded = lru_cache(maxsize=256)(plain.loads)
_key_of = lru_cache(maxsize=4096)(channel.key_of)


class Unpacked(NamedTuple):
    data: bytes
    value: Any
    objects: Objects
    watch: Watch | None


class WorkerEnd(rebuild.PipeEnd):
    def __init__(
        self, setup: Setup, ask: Callable[[bytes], list[bytes]], inherited: Mapping[str, Any]
    ) -> None:
        self.is_marked, self.is_quick = setup.is_marked, setup.makes_rows and not setup.is_marked
        self.has_loop = setup.has_loop
        self.is_spoilt = False
        """Whether a job has left something behind that ends only with the process."""
        self.store = Store()
        self._setup, self._ask, self._inherited = setup, ask, inherited
        self._owners = Owners(self)
        self._fixtures: dict[str, Any] = {
            "crawler": standin.Crawler(self),
            "settings": standin.SentSettings(setup.setting_priorities, self),
            "stats": standin.Stats(self),
        }
        self._fixture_names = {id(value): name for name, value in self._fixtures.items()}
        self._kept: dict[bytes, tuple[ProjectImage, Objects, list[Unpacked]]] = {}
        self._defined: set[Place] = set()
        self._immortal: list[object] = []
        # Marked work may have threads of its own, and they may outlive it.
        self._lock = threading.RLock()
        self._is_running = False
        self.begin()
        GuardedModule.need, GuardedModule.is_watching = self._need_global, self.is_watching
        Script.define = self._define

    def begin(self) -> None:
        """Drop what was the last job's alone."""
        self.transaction = Transaction(self.watch, self.check_project)
        self.recording = Recording()
        self.makes_drafts = True
        self._images: list[ProjectImage] = []
        self._outline = Outline({}, frozenset(), (), frozenset(), False)

    def outline(self, key: bytes) -> Outline:
        return _loaded(self.store.data(key))  # type: ignore[no-any-return]

    def load(self, key: bytes, chain: bytes) -> None:
        """Before a job. What hasn't changed since the last of its kind is unpacked already."""
        self._key, self._outline = key, self.outline(key)
        for label in self._outline.owners:
            self.fixture(label)
        if not self._kept:  # any of them may be reached through a library or a class
            for label in self._inherited or self._setup.owner_classes:
                with suppress(Exception, NeedsReactor):  # the first job to need it reports why
                    self.fixture(label)
            refusals.clear()
        if key not in self._kept or self._kept[key][0].digests != self._outline.digests:
            for name in self._outline.modules - sys.modules.keys():
                import_module(name)
            image = self._image(self._outline.digests)
            self._kept[key] = image, Objects.of(enumerate(image.held), image.atoms), []
        image, self._held, kept = self._kept[key]
        self._images.append(image)
        self.transaction.known.add(PROJECT, self._held)
        for index, place in enumerate(_loaded(chain)):
            data = self.store.data(_key_of(key, place))
            if index == len(kept) or kept[index].data is not data:
                kept[index:] = [self._open(place, data)]
            self._take(place, kept[index])

    def forget_values(self, key: bytes) -> None:
        """After a job that may have changed one."""
        if key in self._kept:
            self._kept[key][2].clear()

    def _open(self, place: Place, data: bytes) -> Unpacked:
        value, objects = self.unpack(data)
        watch = self.watch([value]) if place[0] != PROCESS_STATE else None
        return Unpacked(data, value, objects, None if not watch or watch.is_empty else watch)

    def _take(self, place: Place, unpacked: Unpacked) -> None:
        is_mirrored = type(unpacked.value) is TableRef and unpacked.value.is_mirrored
        self.transaction.known.add(place, unpacked.objects)
        mirror = self.store.mirror(place) if is_mirrored else None
        self.transaction.take(place, unpacked.value, unpacked.watch, mirror)

    def unpack(self, data: bytes) -> tuple[Any, Objects]:
        value, parcel = pickling.unpack(self, data, self.transaction.known)
        self.keep_alive(parcel)
        return value, parcel.objects

    def portable(self, error: BaseException) -> Any:
        """Marked work can't run again, and so has to make do with the nearest thing."""
        carrier = Carrier(self, self.transaction.known)
        copy = carrier.portable(error)
        if not carrier.is_exact and not self.is_marked:
            refuse(Cause.LIMIT, f"passes on a {type(error).__name__} that can't be copied whole")
        return copy

    def keep_alive(self, parcel: pickling.Parcel) -> None:
        """Only marked work gets objects with a ``__del__``. It must run for the original alone."""
        for each in parcel.objects.values() if self.is_marked else ():
            if hasattr(type(each), "__del__") and type(each).__module__ != "_io":
                self._immortal.append(each)

    @property
    def acts_unseen(self) -> bool:
        return self._outline.acts_unseen

    @property
    def process_state(self) -> dict[str, Any]:
        return self.transaction.values[PROCESS_STATE, ""]  # type: ignore[no-any-return]

    @property
    def steps(self) -> tuple[Step, ...]:
        """The stages after the callback."""
        return self.transaction.values[places.STAGES, self._key.decode()]  # type: ignore[no-any-return]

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
        skipped, held = [*self._fixture_names, *skip], self._held.references(PROJECT)
        return Watch(roots, partial(pickling.dump, self), skipped, held)

    # The project's code and globals

    def _image(self, digests: dict[Place, bytes]) -> ProjectImage:
        """Ours, if it is as the crawling process has it."""
        for holder, name in digests:
            if module := places.module_in(holder):
                namespace: Any = origins.namespace_of(import_module(module))
                self._define(module, name)
                if name in builtins.GUARDED and not self.is_marked:
                    namespace.setdefault(
                        name,
                        builtins.Guarded(name, self._is_a_copy, is_forked=self._setup.is_forked),
                    )
        owners, forks = self._owners, self._setup.is_forked
        blank = ProjectImage(
            owners.classes, owners.members_of, forks=forks, is_marked=self.is_marked
        )
        image = blank.of(digests)
        if place := image.difference(digests):
            refuse(
                Cause.STALE if forks else Cause.LIMIT,  # only a new fork would be any better
                f"uses {describe(place)}, which is not the same in a worker",
                about=place[1],
            )
        return image

    def _is_a_copy(self, value: object) -> bool:
        is_fixture = id(value) in self._fixture_names or isinstance(value, type | ModuleType)
        return is_fixture or id(value) in self.transaction.known.references

    def _define(self, module: str, name: str) -> None:
        if module in self._setup.unimportable and (module, name) not in self._defined:
            self._defined.add((module, name))
            value = pickling.unpack(self, self.request(Topic.DEFINITION, module, name))[0]
            if value is not ABSENT:
                origins.namespace_of(sys.modules[module])[name] = value  # type: ignore[index]

    def project_change(self) -> Place | None:
        changes = (image.change() for image in self._images)
        place = next(filter(None, changes), None) or self._owners.change()
        self.is_spoilt |= bool(place)
        return place

    def check_project(self) -> None:
        if place := self.project_change():
            refuse(Cause.GLOBAL, f"changes {describe(place)}", about=place[1])

    # The wire

    def fixture(self, name: str) -> Any:
        if name not in self._fixtures:
            inherited = self._inherited.get(name)
            is_fresh = inherited is None
            cls = (
                pickling.unpack(self, self._setup.owner_classes[name])[0]
                if is_fresh
                else type(inherited)
            )
            owner = self._owners.make(name, cls, inherited)
            self._fixtures[name], self._fixture_names[id(owner)] = owner, name
        return self._fixtures[name]

    def fixture_name(self, value: object) -> str | None:
        return self._fixture_names.get(id(value))

    def method(self, owner: str, name: str) -> Any:
        return self._owners.method(self.fixture(owner), name)

    def place_of_method(self, method: MethodType) -> Place | None:
        return self._owners.place_of(method)

    def request(self, topic: Topic, owner: object, name: object) -> Any:
        data, *updates = self._ask(plain.dumps((topic, owner, name)))
        self.store.add(updates)
        answer = plain.loads(data)
        if isinstance(answer, Refused):
            refuse(*answer.reason)
        return answer

    # What the stand-ins and guards call

    def attribute(self, place: Place) -> Any:
        self._may_use(place[0])
        transaction = self.transaction
        transaction.note_read(place)
        if place in self._outline.attributes and place not in transaction.values:
            self._need(Topic.VALUE, place)
        return transaction.values.get(place, ABSENT)

    def assign(self, place: Place, value: Any) -> None:
        self._may_use(place[0])
        self.transaction.assign(place, value)

    def _may_use(self, label: str) -> None:
        if label not in self._outline.owners and self._is_running:
            refuse(Cause.NEEDS_CRAWLER, f"uses {label}, which stays on the reactor")

    def setting(self, name: str) -> Any:
        if (place := (SETTINGS, name)) not in self.transaction.values:
            self._need(Topic.VALUE, place)
        return self.transaction.values.get(place)

    def member(self, place: Place, own: Any) -> Any:
        if not self.is_watching() or place in self._images[-1].digests:
            return own
        if place not in self.transaction.values:
            self._need(Topic.CODE if members.is_code(own) else Topic.VALUE, place)
        if place in self._images[-1].digests:
            return own
        self.transaction.note_read(place)
        if (value := self.transaction.values[place]) is ABSENT:
            refuse(Cause.STALE, f"uses {describe(place)}, which is gone")
        return value

    def _need_global(self, place: Place) -> None:
        if place[1] == "__dict__" and not self.is_marked:
            refuse(
                Cause.NEEDS_CRAWLER, f"uses all of {places.module_in(place[0])}'s globals at once"
            )
        # An import of its own binds a submodule in its package, in this process alone.
        is_submodule = self.is_marked and f"{places.module_in(place[0])}.{place[1]}" in sys.modules
        if place not in self._images[-1].digests and not is_submodule:
            self._need(Topic.CODE, place)

    def _need(self, topic: Topic, place: Place) -> None:
        with self._lock:
            if not self.is_watching():
                return
            self._is_running = False
            try:
                with self.transaction.aside:
                    if digests := self.request(topic, *place):
                        self._images.append(self._image(digests))
                    if topic is Topic.VALUE:
                        self._take(
                            place, self._open(place, self.store.data(_key_of(self._key, place)))
                        )
            except Exception as error:  # the callback's own handlers must not see this
                reason = f"needs {describe(place)}, which a worker can't load ({error!r})"
                refuse(Cause.CANNOT_COPY, reason, error=error)
            finally:
                self._is_running = True
