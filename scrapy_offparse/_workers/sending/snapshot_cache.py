"""Keeps a pickle of what one callback reads, and renews it when any of that changes."""

from __future__ import annotations

import enum
import inspect
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from scrapy import Request

from scrapy_offparse._guards.code import members, origins
from scrapy_offparse._guards.code.reach import Reach
from scrapy_offparse._guards.state.places import (
    ABSENT,
    PROCESS_STATE,
    STAGES,
    Place,
    describe,
    is_owner,
    key_of,
)
from scrapy_offparse._guards.stopping import NeedsReactor
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stages import Step
from scrapy_offparse._stats import logger
from scrapy_offparse._workers.pool.jobs import Shared
from scrapy_offparse._workers.sending.crawl_end import CrawlEnd
from scrapy_offparse._workers.sending.packing import PackingRules
from scrapy_offparse._workers.sending.snapshot import Snapshot, size_of
from scrapy_offparse._workers.wire import pickling
from scrapy_offparse._workers.wire.messages import CounterRef, ModuleName, TableRef, Values
from scrapy_offparse._workers.wire.pickling import CannotCopy, Known, Parcel, RefusedCode

_LARGEST = 32 << 20
_CHANGES_TO_BE_VOLATILE = 3
_QUIET_JOBS, _JOBS_PER_LOOK = 24, 16
_MOST_PASSING_CLASSES = 16


class SnapshotCache:
    """Most places go in one snapshot, which a worker keeps. Volatile ones go with each job."""

    def __init__(
        self,
        side: CrawlEnd,
        name: str,
        *,
        is_marked: bool,
        quick: bool,
        owners: Iterable[str] | None = None,
        steps: tuple[Step, ...] = (),
    ) -> None:
        self.key = b"cache %d" % side.new_token()
        self._owners = {label: side.owners[label] for label in owners or side.owners}
        self.reach = Reach(self._owners, side.settings)
        if steps:
            side.stages[self.key.decode()] = steps
            self.reach.add_place((STAGES, self.key.decode()))
        self.packing = PackingRules(side, self.reach, is_marked=is_marked, quick=quick)
        self.packing.whole = side.whole.setdefault(name, set())
        self.name = name
        self._side = side
        self._kept: tuple[Snapshot, Shared, Known, object] | None = None
        self._changes: Counter[object] = Counter()
        self._volatile: list[Place] = []
        self._said = ""
        self.renewed_for: set[object] = set()
        """The refusals after which workers have been forked again."""
        self.was_trusted = False
        """Whether `current` last gave the kept snapshot without comparing it."""
        self._passing_classes = self._quiet_jobs = 0

    def distrust(self) -> None:
        self._quiet_jobs = 0

    def outdate(self) -> None:
        self._kept = None
        self.packing.weigh_again()

    def current(self) -> tuple[list[Snapshot], list[Shared], Known]:
        """The snapshots for a job, what its worker must have, and the objects that both know."""
        # The commit checks again, so a snapshot that has long been the same is seldom looked at.
        self._quiet_jobs += 1
        is_quiet = self._quiet_jobs > _QUIET_JOBS and not self.packing.is_marked
        self.was_trusted = is_quiet and self._quiet_jobs % _JOBS_PER_LOOK != 0
        if self._kept and not self.was_trusted:
            changed = [key_of(place) for place in self._kept[0].changes()]
            self._changes.update(changed)
            if changed or self._kept[0].grown() or self._kept[3] != self._extent():
                self._kept = None
        while True:
            snapshot, shared, known, extent = self._kept = self._kept or self._renew()
            snapshots, known = [snapshot], known.copy()
            if self._volatile and (volatile := self._pack(self._volatile, known, [])):
                snapshots.append(volatile)
                known.add(1, volatile.parcel.objects)
            mirrors = self.mirrors_of(snapshots)
            if extent == self._extent() and len(snapshots) > bool(self._volatile) and all(mirrors):
                return snapshots, [shared, *filter(None, mirrors)], known
            self._kept = None

    @staticmethod
    def mirrors_of(snapshots: Sequence[Snapshot]) -> list[Shared | None]:
        tables = (table for snapshot in snapshots for table in snapshot.tables.values())
        return [mirror.current() for _, mirror, is_mirrored in tables if is_mirrored]

    def _extent(self) -> object:
        """Changes when more is to be sent, or in another form."""
        reach, forms = self.reach, self.packing
        sizes = reach.extent(), len(forms.unsendable), len(forms.whole)
        return sizes, [*map(tuple, map(vars, self._owners.values()))]

    def _renew(self) -> tuple[Snapshot, Shared, Known, object]:
        snapshot, self._quiet_jobs = None, 0
        while not snapshot:
            self.reach.settle()
            places = list(self.reach.places.values())
            self._volatile = list(filter(self._is_volatile, places))
            volatile = set(map(key_of, self._volatile))
            places = [place for place in places if key_of(place) not in volatile]
            snapshot = self._pack(places, None, list(self.reach.holders.values()))
        snapshot.keep()
        known = Known()
        known.add(0, snapshot.parcel.objects)
        self._explain()
        return snapshot, Shared(self.key, [snapshot.parcel.data]), known, self._extent()

    def _is_volatile(self, place: Place) -> bool:
        form = self.packing.form_of(place, self._read(place))
        return self._changes[key_of(place)] >= _CHANGES_TO_BE_VOLATILE or type(form) is CounterRef

    def _read(self, place: Place) -> Any:
        return self._side.reader(place[0])(place[1], ABSENT)

    def more(self, place: Place, snapshots: Sequence[Snapshot], known: Known) -> Snapshot:
        """A place that a running job has asked for, and what it leads to."""
        basis, snapshot = self.packing.is_quick, None
        sent = {key: form for each in snapshots for key, form in each.sent.items()}
        had = {id(owner) for each in snapshots for owner, _ in each.sizes}
        self.reach.add_place(place)
        while not snapshot:
            self.reach.settle()
            places = [each for key, each in self.reach.places.items() if key not in sent]
            snapshot = self._pack(
                places, known, [o for k, o in self.reach.holders.items() if k not in had]
            )
        outdated = basis != self.packing.is_quick or any(
            form in (CounterRef, TableRef)
            and type(self.packing.form_of(each, self._read(each))) is not form
            for key, each in self.reach.places.items()
            if (form := sent.get(key)) and isinstance(each[0], ModuleType)
        )
        if outdated:
            raise NeedsReactor(first_reach(place))
        return snapshot

    def pack_call(
        self, call: object, known: Known, request: Request | None = None
    ) -> Parcel | None:
        """None if it leads to code that hasn't been sent yet."""
        try:
            parcel = self._pickle(call, known)
        except Exception as error:  # any object's own hooks may run here
            logger.debug("Packing the call of %s failed.", self.name, exc_info=True)
            raise NeedsReactor(self._blame(request, error)) from error
        for cls in (each for each in parcel.found if isinstance(each, type)):
            if id(cls) not in self.reach.holders and not origins.is_found_by_name(cls):
                self._passing_classes += 1
                if self._passing_classes > _MOST_PASSING_CLASSES:
                    raise _cannot_copy(f"gets a class, {cls.__name__}, that is made anew each time")
        return None if self._includes_more(parcel.found) else parcel

    def _blame(self, request: Request | None, error: Exception) -> Reason:
        """Names a value that the request carries and that can't travel."""
        carried = {"meta": request.meta, "cb_kwargs": request.cb_kwargs} if request else {}
        for kind, values in carried.items():
            for key, value in values.items():
                if reason := self.flaw_of(f"{kind}[{key!r}]", value):
                    if reason.cause is Cause.CANNOT_COPY:  # that names the value already
                        return reason
                    return reason._replace(detail=f"gets {kind}[{key!r}], and so {reason.detail}")
        return Reason(Cause.CANNOT_COPY, f"gets something that can't be pickled ({error})")

    def _pickle(self, value: object, known: Known | None) -> Parcel:
        forms = self.packing
        return pickling.pack(self._side, value, known, vetting=forms, exact=not forms.is_marked)

    def _includes_more(self, found: Sequence[object]) -> bool:
        before = self.reach.extent()
        for value in found:
            self.reach.add_code(value)
        return self.reach.extent() != before

    def _pack(self, places: list[Place], known: Known | None, owners: list[Any]) -> Snapshot | None:
        """None if the attempt has shown that more is to be sent, or in another form."""
        values = list(map(self._read, places))
        forms = [self.packing.form_of(*pair) for pair in zip(places, values, strict=True)]
        classes = [_outline(owner) for owner in owners if isinstance(owner, type)]
        # A module that merely owns a global is not in the code's hands.
        named = [
            (ModuleName(o.__name__) if isinstance(o, ModuleType) else o, name) for o, name in places
        ]
        sent = Values(named, forms, classes, sorted(self.reach.submodules) if owners else [])
        if known is None:
            sent = sent._replace(
                attributes=frozenset(
                    (label, name) for label, each in self._owners.items() for name in vars(each)
                ),
                methods=_methods_of(self._owners),
                owners=tuple(self._owners),
                is_quick=self.packing.is_quick,
            )
        try:
            parcel = self._pickle(sent, known)
            if len(parcel.data) > _LARGEST:
                raise RefusedCode(Reason(Cause.CANNOT_COPY, "uses more than a worker can hold"))
        except Exception as error:  # any object's own hooks may run here
            self._leave_out(places, values, forms, error)
            return None
        if self._includes_more(parcel.found):
            return None
        snapshot = Snapshot(parcel, sent.attributes or frozenset())
        snapshot.by_identity = self.packing.tests_identity
        snapshot.sizes = [(o, size_of(o)) for o in owners if isinstance(o, type | enum.Enum)]
        for place, value, form in zip(places, values, forms, strict=True):
            snapshot.hold(self._side, place, value, form)
        return snapshot

    def _leave_out(
        self, places: list[Place], values: list[Any], forms: list[Any], error: Exception
    ) -> None:
        """Mark the places that can't travel, so that only a job that uses one is stopped."""
        unsendable: dict[int, Reason] = {}
        sizes: dict[int, list[int]] = {}
        for index, (place, form) in enumerate(zip(places, forms, strict=True)):
            if reason := self.flaw_of(describe(place), form, sizes.setdefault(index, [0])):
                unsendable[index] = reason
        if not unsendable and sum(size for (size,) in sizes.values()) > _LARGEST // 2:
            index = max(sizes, key=sizes.__getitem__)
            detail = f"uses {describe(places[index])}, which is too large to copy"
            unsendable[index] = Reason(Cause.CANNOT_COPY, detail)
        if not unsendable:
            logger.debug("Packing for %s failed.", self.name, exc_info=error)
            if isinstance(error, RefusedCode):
                raise NeedsReactor(error.reason)
            raise _cannot_copy(f"uses something that can't be pickled ({error})")
        # A function may be unsendable only for what its globals hold, and then a stub will do.
        culprits = [i for i in unsendable if not isinstance(values[i], type)] or list(unsendable)
        for index in culprits:
            owner, name = key_of(places[index])
            if owner in (PROCESS_STATE, STAGES) or (not is_owner(owner) and name.startswith("__")):
                raise NeedsReactor(unsendable[index])
            self.packing.unsendable[owner, name] = (values[index], unsendable[index])

    def flaw_of(self, label: str, value: Any, size: list[int] | None = None) -> Reason | None:
        """Why a value can't travel, if so."""
        detail = f"uses {label}, a {type(value).__name__} that can't be pickled"
        unpicklable = Reason(Cause.CANNOT_COPY, detail)
        try:
            data = self._pickle(value, None).data
        except CannotCopy as error:
            return Reason(Cause.CANNOT_COPY, f"uses {label}, which holds {error}")
        except RefusedCode as error:
            if error.reason.cause is Cause.EFFECT and pickling.dump(self._side, value) is None:
                return unpicklable  # and so @in_worker would be bad advice
            return error.reason
        except Exception:  # any object's own hooks may run here
            logger.debug("Pickling %s failed.", label, exc_info=True)
            return unpicklable
        if size:
            size[0] = len(data)
        return None

    def _explain(self) -> None:
        if not logger.isEnabledFor(logging.DEBUG):
            return
        forms = {CounterRef: " as a counter", TableRef: " entry by entry"}
        names = ", ".join(
            describe(place) + forms.get(type(self.packing.form_of(place, value)), "")
            for key, place in self.reach.places.items()
            if key_of(place)[0] != PROCESS_STATE and key not in self.packing.unsendable
            if (value := self._read(place)) is not ABSENT
        )
        if names != self._said:
            self._said = names
            logger.debug("%s is sent %s.", self.name, names)


def _outline(cls: type) -> tuple[type, dict[str, bool], str]:
    names = {n: inspect.isdatadescriptor(vars(cls)[n]) for n in members.users_members(cls)}
    is_imported = origins.is_found_by_name(cls) and origins.is_importable(cls.__module__)
    return cls, names, origins.defaults_of(cls) if is_imported and members.is_model(cls) else ""


def _methods_of(owners: Mapping[str, object]) -> frozenset[tuple[str, str]]:
    """The places at which an owner has a plain method of the user's."""
    found: dict[tuple[str, str], bool] = {}
    for label, owner in owners.items():
        for base in reversed(type(owner).__mro__):
            is_users = not origins.is_library_code(base)
            for name, member in vars(base).items():
                is_method = isinstance(member, FunctionType) and name[:2] != "__"
                found[label, name] = is_users and is_method
    return frozenset(place for place, is_method in found.items() if is_method)


def first_reach(place: Place) -> Reason:
    return Reason(Cause.FIRST_USE, f"reaches {describe(place)} for the first time")


def _cannot_copy(detail: str) -> NeedsReactor:
    return NeedsReactor(Reason(Cause.CANNOT_COPY, detail))
