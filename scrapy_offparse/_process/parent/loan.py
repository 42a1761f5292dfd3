"""Keeps a pickle of what one callback reads, and renews it when any of that changes."""

from __future__ import annotations

import enum
import inspect
import logging
from collections import Counter
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

from scrapy_offparse._process.parent.lender import Lender
from scrapy_offparse._process.parent.lot import Lot, size_of
from scrapy_offparse._process.parent.pool import Shared
from scrapy_offparse._process.parent.terms import Terms
from scrapy_offparse._process.wire import pickling
from scrapy_offparse._process.wire.messages import Counted, Lending, ModuleName, Tabled
from scrapy_offparse._process.wire.pickling import CannotTravel, Known, Parcel
from scrapy_offparse._state import members, origins
from scrapy_offparse._state.places import ABSENT, AMBIENT, SPIDER, Place, describe, key_of
from scrapy_offparse._state.reach import Reach
from scrapy_offparse._state.refusal import OUTSIDE, NeedsReactor
from scrapy_offparse._stats import logger

_LARGEST = 32 << 20
_CHANGES_TO_BE_RESTLESS = 3
_QUIET_JOBS, _JOBS_PER_LOOK = 50, 16
_MOST_PASSING_CLASSES = 16


class Loan:
    """Most places go in one lot, which a worker keeps. Restless ones go with each job."""

    def __init__(self, lender: Lender, name: str, *, vouched: bool, quick: bool) -> None:
        self.key = b"loan %d" % lender.new_token()
        self.reach = Reach(lender.spider)
        self.terms = Terms(lender, self.reach, vouched=vouched, quick=quick)
        self._name = name
        self._lender = lender
        self._kept: tuple[Lot, Shared, Known, object] | None = None
        self._changes: Counter[object] = Counter()
        self._restless: list[Place] = []
        self._said = ""
        self.was_trusted = False
        """Whether `current` last gave the kept lot without comparing it."""
        self._passing_classes = self._quiet_jobs = 0

    def distrust(self) -> None:
        self._quiet_jobs = 0

    def outdate(self) -> None:
        self._kept = None

    def current(self) -> tuple[list[Lot], list[Shared], Known]:
        """The lots for a job, what its worker must have, and the objects that both then know."""
        # The commit checks again, so a loan that has long been the same is seldom looked at.
        self._quiet_jobs += 1
        is_quiet = self._quiet_jobs > _QUIET_JOBS and not self.terms.vouched
        self.was_trusted = is_quiet and self._quiet_jobs % _JOBS_PER_LOOK != 0
        if self._kept and not self.was_trusted:
            changed = [key_of(place) for place in self._kept[0].changes()]
            self._changes.update(changed)
            if changed or self._kept[0].grown() or self._kept[3] != self._extent():
                self._kept = None
        while True:
            lot, shared, known, extent = self._kept = self._kept or self._renew()
            lots, known = [lot], known.copy()
            if self._restless and (restless := self._pack(self._restless, known, [])):
                lots.append(restless)
                known.add(1, restless.parcel.objects)
            mirrors = self.mirrors_of(lots)
            if extent == self._extent() and len(lots) > bool(self._restless) and all(mirrors):
                return lots, [shared, *filter(None, mirrors)], known
            self._kept = None

    @staticmethod
    def mirrors_of(lots: Sequence[Lot]) -> list[Shared | None]:
        tables = (table for lot in lots for table in lot.tables.values())
        return [mirror.current() for _, mirror, is_mirrored in tables if is_mirrored]

    def _extent(self) -> object:
        """Changes when more is to be lent, or in another form."""
        reach, terms = self.reach, self.terms
        sizes = reach.extent(), len(terms.unfit), len(terms.whole)
        return sizes, tuple(vars(self._lender.spider))

    def _renew(self) -> tuple[Lot, Shared, Known, object]:
        lot, self._quiet_jobs = None, 0
        while not lot:
            self.reach.settle()
            places = list(self.reach.places.values())
            self._restless = list(filter(self._is_restless, places))
            restless = set(map(key_of, self._restless))
            places = [place for place in places if key_of(place) not in restless]
            lot = self._pack(places, None, list(self.reach.owners.values()))
        known = Known()
        known.add(0, lot.parcel.objects)
        self._explain()
        return lot, Shared(self.key, [lot.parcel.data]), known, self._extent()

    def _is_restless(self, place: Place) -> bool:
        form = self.terms.form_of(place, self._read(place))
        return self._changes[key_of(place)] >= _CHANGES_TO_BE_RESTLESS or type(form) is Counted

    def _read(self, place: Place) -> Any:
        return self._lender.reader(place[0])(place[1], ABSENT)

    def more(self, place: Place, lots: Sequence[Lot], known: Known) -> Lot:
        """A place that a running job has asked for, and what it leads to."""
        basis, lot = self.terms.basis(), None
        sent = {key: form for each in lots for key, form in each.sent.items()}
        had = {id(owner) for each in lots for owner, _ in each.sizes}
        self.reach.add_place(place)
        while not lot:
            self.reach.settle()
            places = [each for key, each in self.reach.places.items() if key not in sent]
            lot = self._pack(
                places, known, [o for k, o in self.reach.owners.items() if k not in had]
            )
        outdated = basis != self.terms.basis() or any(
            form in (Counted, Tabled)
            and type(self.terms.form_of(each, self._read(each))) is not form
            for key, each in self.reach.places.items()
            if (form := sent.get(key)) and isinstance(each[0], ModuleType)
        )
        if outdated:
            raise NeedsReactor(
                f"reaches {describe(place)} for the first time", excusable=True, passing=True
            )
        return lot

    def pack_call(self, call: object, known: Known) -> Parcel | None:
        """None if it leads to code that hasn't been lent yet."""
        parcel = self._pickle(call, known)
        for cls in (each for each in parcel.found if isinstance(each, type)):
            if id(cls) not in self.reach.owners and not origins.is_found_by_name(cls):
                self._passing_classes += 1
                if self._passing_classes > _MOST_PASSING_CLASSES:
                    raise NeedsReactor(f"gets a class, {cls.__name__}, that is made anew each time")
        return None if self._includes_more(parcel.found) else parcel

    def _pickle(self, value: object, known: Known | None) -> Parcel:
        terms = self.terms
        return pickling.pack(self._lender, value, known, vetting=terms, exact=not terms.vouched)

    def _includes_more(self, found: Sequence[object]) -> bool:
        before = self.reach.extent()
        for value in found:
            self.reach.add_code(value)
        return self.reach.extent() != before

    def _pack(self, places: list[Place], known: Known | None, owners: list[Any]) -> Lot | None:
        """None if the attempt has shown that more is to be lent, or in another form."""
        values = list(map(self._read, places))
        forms = [self.terms.form_of(*pair) for pair in zip(places, values, strict=True)]
        classes = [_outline(owner) for owner in owners if isinstance(owner, type)]
        # A module that merely owns a global is not in the code's hands.
        named = [
            (ModuleName(o.__name__) if isinstance(o, ModuleType) else o, name) for o, name in places
        ]
        lending = Lending(named, forms, classes, sorted(self.reach.submodules) if owners else [])
        if known is None:
            spider = self._lender.spider
            lending = lending._replace(
                attributes=frozenset(vars(spider)),
                methods=_methods_of(type(spider)),
                is_quick=self.terms.is_quick,
            )
        try:
            parcel = self._pickle(lending, known)
            if len(parcel.data) > _LARGEST:
                raise CannotTravel("uses more than a worker can hold")
        except Exception as error:  # any object's own hooks may run here
            self._leave_out(places, values, forms, error)
            return None
        if self._includes_more(parcel.found):
            return None
        lot = Lot(parcel, lending.attributes or frozenset())
        lot.sizes = [(o, size_of(o)) for o in owners if isinstance(o, type | enum.Enum)]
        for place, value, form in zip(places, values, forms, strict=True):
            lot.hold(self._lender, place, value, form)
        return lot

    def _leave_out(
        self, places: list[Place], values: list[Any], forms: list[Any], error: Exception
    ) -> None:
        """Mark the places that can't travel, so that only a job that uses one is stopped."""
        unfit: dict[int, str] = {}
        sizes: dict[int, list[int]] = {}
        for index, (place, form) in enumerate(zip(places, forms, strict=True)):
            if reason := self.flaw_of(describe(place), form, sizes.setdefault(index, [0])):
                unfit[index] = reason
        if not unfit and sum(size for (size,) in sizes.values()) > _LARGEST // 2:
            index = max(sizes, key=sizes.__getitem__)
            unfit[index] = f"uses {describe(places[index])}, which is too large to copy"
        if not unfit:
            logger.debug("Packing for %s failed.", self._name, exc_info=error)
            text = str(error) if isinstance(error, CannotTravel) else ""
            raise NeedsReactor(text or f"uses something that can't be pickled ({error})")
        # A function may be unfit only for what its globals hold, and then a stub will do.
        culprits = [i for i in unfit if not isinstance(values[i], type)] or list(unfit)
        for index in culprits:
            owner, name = key_of(places[index])
            if owner == AMBIENT or (owner != SPIDER and name.startswith("__")):
                raise NeedsReactor(unfit[index])
            self.terms.unfit[owner, name] = (values[index], unfit[index])

    def flaw_of(self, label: str, value: Any, size: list[int] | None = None) -> str | None:
        """Why a value can't travel, if so."""
        unpicklable = f"uses {label}, a {type(value).__name__} that can't be pickled"
        try:
            data = self._pickle(value, None).data
        except CannotTravel as error:
            if OUTSIDE in str(error) and pickling.dump(self._lender, value) is None:
                return unpicklable  # and so @in_worker would be bad advice
            return f"uses {label}, which holds {error}" if str(error)[:2] == "a " else str(error)
        except Exception:  # any object's own hooks may run here
            logger.debug("Pickling %s failed.", label, exc_info=True)
            return unpicklable
        if size:
            size[0] = len(data)
        return None

    def _explain(self) -> None:
        if not logger.isEnabledFor(logging.DEBUG):
            return
        forms = {Counted: " as a counter", Tabled: " entry by entry"}
        names = ", ".join(
            describe(place) + forms.get(type(self.terms.form_of(place, value)), "")
            for key, place in self.reach.places.items()
            if key_of(place)[0] != AMBIENT and key not in self.terms.unfit
            if (value := self._read(place)) is not ABSENT
        )
        if names != self._said:
            self._said = names
            logger.debug("%s is lent %s.", self._name, names)


def _outline(cls: type) -> tuple[type, dict[str, bool], str]:
    names = {n: inspect.isdatadescriptor(vars(cls)[n]) for n in members.lent_members(cls)}
    is_imported = origins.is_found_by_name(cls) and origins.is_importable(cls.__module__)
    return cls, names, origins.defaults_of(cls) if is_imported and members.is_model(cls) else ""


def _methods_of(cls: type) -> frozenset[str]:
    """The names under which the spider has a plain method of the user's."""
    found: dict[str, bool] = {}
    for base in reversed(cls.__mro__):
        is_users = not origins.is_library_code(base)
        for name, member in vars(base).items():
            found[name] = is_users and isinstance(member, FunctionType) and name[:2] != "__"
    return frozenset(name for name, is_method in found.items() if is_method)
