"""One job's reads and writes, as its worker sees them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from time import thread_time
from typing import Any, NoReturn

from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.state import tables
from scrapy_offparse._guards.state.changes import Writes
from scrapy_offparse._guards.state.places import Place, describe
from scrapy_offparse._guards.state.proxies import CounterProxy, Sum, TableProxy
from scrapy_offparse._guards.state.watch import Edit, Watch
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._workers.wire.messages import CONSTANTS, ENTRIES, CounterRef, Report, TableRef
from scrapy_offparse._workers.wire.pickling import Known

CARRIED = frozenset(
    ("the request", n) for n in ("meta", "cb_kwargs", "request", "headers", "flags")
)


class Timer:
    """Adds up the CPU time of the blocks that it is entered for."""

    seconds = 0.0

    def __enter__(self) -> Timer:
        self.seconds -= thread_time()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds += thread_time()


class Transaction:
    def __init__(self, watch: Callable[[list[Any]], Watch], check: Callable[[], None]) -> None:
        """``check`` stops a job that has changed what no transaction covers."""
        self.report = Report()
        self.aside = Timer()
        """For our own work in the middle of the job, which would make a trip look worthwhile."""
        self.known = Known()
        self.values: dict[Place, Any] = {}
        self.whole: Place | None = None
        self.has_edited_state = False
        self._watch, self._check = watch, check
        self._assigned: defaultdict[Place, int] = defaultdict(int)
        """The owners' attributes that the job has set, if only to the value that they had."""
        self._watches: list[tuple[str, frozenset[Place], Watch]] = []
        self._counters: dict[Place, CounterProxy] = {}
        self._tables: dict[Place, TableProxy] = {}
        self._parts: dict[int, Any] = {}
        self._constants: dict[int, Any] = {}
        self._edited: list[int] = []
        self._at_first_output: tuple[dict[int, list[Any]], dict[Place, int]] | None = None
        self._is_in_pipelines = False
        self.known.add(ENTRIES, self._parts)
        self.known.add(CONSTANTS, self._constants)

    def watch(self, label: str, names: frozenset[Place], watch: Watch) -> None:
        self._watches.append((label, names, watch))

    def take(self, place: Place, value: Any, watch: Watch | None, mirror: Any) -> None:
        """A value as it was sent."""
        if type(value) is CounterRef:
            value = self._counters[place] = CounterProxy(value.value, partial(self._give_up, place))
        elif type(value) is TableRef:
            give_up = partial(self._give_up, place)
            value = TableProxy(place, value.kind, value.factory, mirror, self._on_entry, give_up)
            self._tables[place] = value
        elif watch:
            self.watch(describe(place), frozenset({place}), watch)
        self.values[place] = value

    def _give_up(self, place: Place) -> NoReturn:
        self.whole = place
        refuse(Cause.LIMIT, f"needs all of {describe(place)}")

    def _on_entry(self, entry: tables.Entry, value: Any) -> None:
        self.report.entries.append(entry)
        for part in tables.constants_in(value):
            self.known.references[id(part)] = CONSTANTS, len(self._constants)
            self._constants[len(self._constants)] = part
        if parts := list(tables.containers_in(value)):
            for part in parts:
                self.known.references[id(part)] = ENTRIES, len(self._parts)
                self._parts[len(self._parts)] = part
            self.watch(describe(entry.table), frozenset({entry.table}), self._watch([value]))

    def note_read(self, place: Place) -> None:
        if self._is_in_pipelines:
            self.report.sharing.read_by_pipelines.add(place)
        if place not in self._assigned:
            self.report.attributes.add(place)

    def assign(self, place: Place, value: Any) -> None:
        if type(value) is not CounterProxy or value is not self.values.get(place):  # a sum's end
            self._assigned[place] += 1
            self.values[place] = value

    def note_log_line(self) -> None:
        edited = (self._watches[index][1] for index in self._edits())
        self.report.sharing.written_at_log.update(self._marks(), *edited)

    def note_first_output(self) -> None:
        self._at_first_output = _traces(self._edits()), self._marks()

    @contextmanager
    def in_pipelines(self) -> Iterator[None]:
        """Notes what is written meanwhile."""
        marks, edits = self._marks(), _traces(self._edits())
        self._is_in_pipelines = True
        yield
        self._is_in_pipelines = False
        self.report.sharing.piped |= self._moved_since(marks)
        for index in _moved(edits, _traces(self._edits())):
            self.report.sharing.piped |= self._watches[index][1] - CARRIED

    def _marks(self) -> dict[Place, int]:
        """How often each place has been written in another way than by an edit."""
        marks = self._assigned.copy()
        for place, counter in self._counters.items():
            marks[place] += counter.additions
        for place, table in self._tables.items():
            marks[place] += len(table.operations)
        return {place: count for place, count in marks.items() if count}

    def _moved_since(self, before: dict[Place, int]) -> set[Place]:
        return {place for place, count in self._marks().items() if count != before.get(place)}

    def finish(self) -> tuple[Writes, list[tuple[str, Watch]]]:
        """The writes, and the watches whose objects changed after the first output."""
        report, edits = self.report, self._edits()
        self._edited = list(edits)
        late: list[tuple[str, Watch]] = []
        if self._at_first_output:
            report.sharing.late = self._moved_since(self._at_first_output[1])
            for index in _moved(self._at_first_output[0], _traces(edits)):
                label, names, watch = self._watches[index]
                report.sharing.late |= names
                late.append((label, watch))
        report.counters = {place for place, each in self._counters.items() if each.was_read}
        operations = {}
        for place, table in self._tables.items():
            table.check_sums()
            if table.was_used:
                report.tables[place] = table.reads
                report.written_keys[place] = list({key: 0 for _, key, _ in table.operations})
            if table.operations:
                operations[place] = table.operations
        unique = {(id(e.target), e.fields is None): e for each in edits.values() for e in each}
        sums = [(place, each.amounts) for place, each in self._counters.items() if each.amounts]
        writes = Writes(
            list(unique.values()), list(map(self._binding, self._assigned)), sums, operations
        )
        edited = [names for index in edits if (names := self._watches[index][1]) != CARRIED]
        report.wrote, self.has_edited_state = bool(writes), bool(edited)
        report.sharing.written = set(self._marks()).union(*edited)
        return writes, late

    def first_write(self) -> str:
        edited = (self._watches[index][0] for index in self._edited)
        return next(chain(edited, map(describe, self._marks())))

    def _edits(self) -> dict[int, list[Edit]]:
        self._check()
        found = {}
        for index, (label, names, watch) in enumerate(self._watches):
            edits = watch.edits()
            if edits is None or not all(map(self._can_be_found, edits)):
                _cannot_copy_back(label, max(name for _, name in names))
            if edits:
                found[index] = edits
        return found

    def _can_be_found(self, edit: Edit) -> bool:
        return id(edit.target) in self.known.references and not origins.singleton(edit.target)

    def _binding(self, place: Place) -> tuple[Place, Any]:
        if issubclass(type(value := self.values[place]), Sum | CounterProxy | TableProxy):
            _cannot_copy_back(describe(place), place[1])
        return place, value


def _cannot_copy_back(label: str, name: str) -> NoReturn:
    refuse(Cause.CANNOT_COMMIT, f"changes {label} in a way that can't be copied back", about=name)


def _traces(edits: dict[int, list[Edit]]) -> dict[int, list[Any]]:
    """For each watch that shows a change: objects, which the next change would replace."""
    return {i: [part for edit in each for part in _parts_of(edit)] for i, each in edits.items()}


def _moved(before: dict[int, list[Any]], now: dict[int, list[Any]]) -> list[int]:
    indexes = now.keys() | before.keys()
    return [i for i in indexes if [*map(id, now.get(i, ()))] != [*map(id, before.get(i, ()))]]


def _parts_of(edit: Edit) -> list[Any]:
    if edit.fields is not None:
        return [edit.target, *chain.from_iterable(edit.fields.items())]
    is_dict = isinstance(edit.target, dict)
    return [edit.target, *(chain.from_iterable(edit.items) if is_dict else edit.items)]
