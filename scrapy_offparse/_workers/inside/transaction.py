"""One job's reads and writes, as its worker sees them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from time import thread_time
from types import ModuleType
from typing import Any, NoReturn

from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.state import tables
from scrapy_offparse._guards.state.changes import Writes
from scrapy_offparse._guards.state.places import ABSENT, Name, Place, describe, key_of, name_of
from scrapy_offparse._guards.state.proxies import CounterProxy, Sum, TableProxy
from scrapy_offparse._guards.state.watch import Edit, Watch, WatchGroup
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._workers.inside.guards import Guard, Unsent
from scrapy_offparse._workers.inside.namespaces import Namespaces
from scrapy_offparse._workers.wire.messages import CONSTANTS, ENTRIES, CounterRef, Report, TableRef
from scrapy_offparse._workers.wire.pickling import Known

CARRIED_LABEL = "what its request carries"
CARRIED = frozenset[Name]((None, n) for n in ("meta", "cb_kwargs", "request", "headers", "flags"))


class Timer:
    """Adds up the CPU time of the blocks that it is entered for."""

    seconds = 0.0

    def __enter__(self) -> Timer:
        self.seconds -= thread_time()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds += thread_time()


class Transaction:
    def __init__(
        self,
        watch: Callable[[list[Any]], Watch],
        mirrors: Mapping[int, Any],
        namespaces: Namespaces,
    ) -> None:
        self.report = Report()
        self.aside = Timer()
        """For our own work in the middle of the job, which would make a trip look worthwhile."""
        self.known = Known()
        self.namespaces = namespaces
        self.owners: dict[str, Any] = {}
        self.assigned: Counter[tuple[str, str]] = Counter()
        """The owners' attributes that the job has set, if only to the value that they had."""
        self.guards: dict[object, Guard] = {}
        self.cache_hits: list[tuple[Any, tuple[Any, ...]]] = []
        self.whole: int | None = None
        self._watch = watch
        self._mirrors = mirrors
        self._watches: list[tuple[str, frozenset[Name], Watch]] = []
        self._groups: list[tuple[WatchGroup, range]] = []
        self._counters: dict[int, tuple[Place, CounterProxy]] = {}
        self._tables: dict[int, tuple[Place, TableProxy]] = {}
        self._parts: dict[int, Any] = {}
        self._edited: list[int] = []
        self._at_first_output: dict[int, list[Any]] | None = None
        self._constants: dict[int, Any] = {}
        self._marks_at_first_output: dict[Name, Any] = {}
        self.is_in_pipelines = False
        self.known.add(ENTRIES, self._parts)
        self.known.add(CONSTANTS, self._constants)

    def watch(self, label: str, names: frozenset[Name], watch: Watch) -> None:
        self._watches.append((label, names, watch))

    def watch_all(
        self, watches: list[tuple[str, frozenset[Name], Watch]], group: WatchGroup | None
    ) -> None:
        first = len(self._watches)
        self._watches += watches
        if group:
            self._groups.append((group, range(first, len(self._watches))))

    def guard(self, place: Place, form: CounterRef | TableRef) -> Guard:
        def give_up() -> NoReturn:
            self.whole = form.token
            refuse(Cause.LIMIT, f"needs all of {describe(place)}")

        def on_entry(entry: tables.Entry, value: Any) -> None:
            self.report.entries.append(entry)
            for part in tables.constants_in(value):
                self.known.references[id(part)] = CONSTANTS, len(self._constants)
                self._constants[len(self._constants)] = part
            if parts := list(tables.containers_in(value)):
                for part in parts:
                    self.known.references[id(part)] = ENTRIES, len(self._parts)
                    self._parts[len(self._parts)] = part
                self.watch(describe(place), frozenset({name_of(place)}), self._watch([value]))

        content: CounterProxy | TableProxy
        if isinstance(form, CounterRef):
            content = CounterProxy(place[1], form.value, give_up)
            self._counters[form.token] = place, content
        else:
            mirror = self._mirrors.get(form.token) if form.is_mirrored else None
            content = TableProxy(
                place[1], form.token, form.kind, form.factory, mirror, on_entry, give_up
            )
            self._tables[form.token] = place, content
        content.is_global = isinstance(place[0], ModuleType)
        guard = self.guards[key_of(place)] = Guard(place[1], content, give_up)
        guard.owner = place[0]
        return guard

    def note_log_line(self) -> None:
        edited = (self._watches[index][1] for index in self._edits(of_code=False))
        self.report.written_at_log.update(self._marks(), *edited)

    def note_first_output(self) -> None:
        self._at_first_output = _traces(self._edits(of_code=False))
        self._marks_at_first_output = self._marks()

    @contextmanager
    def in_pipelines(self) -> Iterator[None]:
        """Notes what is written meanwhile."""
        marks, edits = self._marks(), _traces(self._edits(of_code=False))
        self.is_in_pipelines = True
        yield
        self.is_in_pipelines = False
        self.report.piped |= self._moved_since(marks)
        for index in _moved(edits, _traces(self._edits(of_code=False))):
            self.report.piped |= self._watches[index][1] - CARRIED

    def _marks(self) -> dict[Name, Any]:
        """For each place that is written in another way than by an edit: what a write replaces."""
        owners = set(map(id, self.owners.values()))
        rebound = (each for each in self.namespaces.rebound() if id(each[0][0]) not in owners)
        marks: dict[Name, Any] = {name_of(place): (id(value), value) for place, value in rebound}
        marks.update({place: (count,) for place, count in self.assigned.items()})
        marks.update(
            {name_of(p): (each.additions,) for p, each in self._counters.values() if each.additions}
        )
        marks.update(
            {
                name_of(p): (len(each.operations),)
                for p, each in self._tables.values()
                if each.operations
            }
        )
        return marks

    def _moved_since(self, before: dict[Name, Any]) -> set[Name]:
        now = self._marks()
        return {
            n for n in now.keys() | before.keys() if now.get(n, ())[:1] != before.get(n, ())[:1]
        }

    def finish(self) -> tuple[Writes, list[tuple[str, Watch]]]:
        """The writes, and the watches whose objects changed after the first output."""
        report, edits = self.report, self._edits(of_code=True)
        self._edited = list(edits)
        late: list[tuple[str, Watch]] = []
        if self._at_first_output is not None:
            report.late = self._moved_since(self._marks_at_first_output)
            for index in _moved(self._at_first_output, _traces(edits)):
                label, names, watch = self._watches[index]
                report.late |= names
                late.append((label, watch))
        report.counters = {token for token, (_, each) in self._counters.items() if each.was_read}
        operations = {}
        for token, (_, table) in self._tables.items():
            table.check_sums()
            if table.was_used:
                report.tables[token] = table.reads
                report.written_keys[token] = list({key: 0 for _, key, _ in table.operations})
            if table.operations:
                operations[token] = table.operations
        unique = {(id(e.target), e.fields is None): e for each in edits.values() for e in each}
        sums = [(place, each.amounts) for place, each in self._counters.values() if each.amounts]
        writes = Writes(list(unique.values()), self._bindings(), sums, operations)
        report.wrote = bool(writes)
        places = [place for place, _ in [*writes.bindings, *sums]]
        places += [self._tables[token][0] for token in operations]
        watched = (self._watches[index][1] for index in edits)
        report.written = set(map(name_of, places)).union(*(n for n in watched if n != CARRIED))
        return writes, late

    def first_write(self, writes: Writes) -> str:
        edited = (self._watches[index][0] for index in self._edited)
        places = (place for place, _ in [*writes.bindings, *writes.sums])
        tabled = (self._tables[token][0] for token in writes.operations)
        return next(chain(edited, map(describe, chain(places, tabled))))

    def _edits(self, *, of_code: bool) -> dict[int, list[Edit]]:
        found = {}
        quiet = (indexes for group, indexes in self._groups if not group.may_have_changed())
        for index in sorted(set(range(len(self._watches))).difference(*quiet)):
            label, names, watch = self._watches[index]
            edits = watch.edits() if of_code or not watch.is_code else []
            if edits is None or not all(map(self._can_be_found, edits)):
                refuse(
                    Cause.CANNOT_COMMIT,
                    f"changes {label} in a way that can't be copied back",
                    about=max(name for _, name in names),
                )
            if edits:
                found[index] = edits
        return found

    def _can_be_found(self, edit: Edit) -> bool:
        return id(edit.target) in self.known.references and not origins.singleton(edit.target)

    def _bindings(self) -> list[tuple[Place, Any]]:
        found: dict[object, tuple[Place, Any]] = {}
        labels = {id(owner): label for label, owner in self.owners.items()}
        assigned = (
            ((label, name), namespace_of(self.owners[label]).get(name, ABSENT))
            for label, name in sorted(self.assigned)
        )
        for (owner, name), value in chain(self.namespaces.rebound(), assigned):
            place = (labels.get(id(owner), owner), name)
            guard = self.guards.get(key_of(place))
            if guard and (value is guard or value is guard.content):
                continue  # the end of a sum
            is_dunder = name.startswith("__") and name.endswith("__")
            if is_dunder or issubclass(type(value), Guard | Unsent | Sum | TableProxy):
                refuse(
                    Cause.CANNOT_COMMIT,
                    f"changes {describe(place)} in a way that can't be copied back",
                    about=name,
                )
            found[key_of(place)] = place, value
        return list(found.values())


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
