"""One job's reads and writes, as its worker sees them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import chain
from types import ModuleType
from typing import Any, NoReturn

from scrapy_offparse._process.wire.messages import ENTRIES, Counted, Report, Tabled
from scrapy_offparse._process.wire.pickling import Known
from scrapy_offparse._process.worker.guards import Guard, Unlent
from scrapy_offparse._process.worker.namespaces import Namespaces
from scrapy_offparse._process.worker.timer import Timer
from scrapy_offparse._state import origins, tables
from scrapy_offparse._state.changes import Writes
from scrapy_offparse._state.places import ABSENT, SPIDER, Place, describe, key_of, namespace_of
from scrapy_offparse._state.proxies import CounterProxy, Sum, TableProxy
from scrapy_offparse._state.refusal import refuse
from scrapy_offparse._state.watch import Edit, Watch

CARRIED = frozenset({"meta", "cb_kwargs", "request", "headers", "flags"})


class Transaction:
    def __init__(self, watch: Callable[[list[Any]], Watch], mirrors: Mapping[int, Any]) -> None:
        self.report = Report()
        self.lending, self.comparing = Timer(), Timer()
        self.known = Known()
        self.namespaces = Namespaces()
        self.spider: Any = None
        self.assigned: set[str] = set()
        """The spider's attributes that the job has set, if only to the value that they had."""
        self.guards: dict[object, Guard] = {}
        self.cache_hits: list[tuple[Any, tuple[Any, ...]]] = []
        self.whole: int | None = None
        self._watch = watch
        self._mirrors = mirrors
        self._watches: list[tuple[str, frozenset[str], Watch]] = []
        self._counters: dict[int, tuple[Place, CounterProxy]] = {}
        self._tables: dict[int, tuple[Place, TableProxy]] = {}
        self._parts: dict[int, Any] = {}
        self._edited: list[int] = []
        self._at_first_output: dict[int, list[Any]] | None = None
        self.known.add(ENTRIES, self._parts)

    def watch(self, label: str, names: frozenset[str], watch: Watch) -> None:
        self._watches.append((label, names, watch))

    def guard(self, place: Place, form: Counted | Tabled) -> Guard:
        def give_up() -> NoReturn:
            self.whole = form.token
            refuse(f"needs all of {describe(place)}", excusable=True)

        def on_entry(entry: tables.Entry, value: Any) -> None:
            self.report.entries.append(entry)
            if parts := list(tables.containers_in(value)):
                for part in parts:
                    self.known.references[id(part)] = ENTRIES, len(self._parts)
                    self._parts[len(self._parts)] = part
                self.watch(describe(place), frozenset({place[1]}), self._watch([value]))

        content: CounterProxy | TableProxy
        if isinstance(form, Counted):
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

    def note_first_output(self) -> None:
        self._at_first_output = _traces(self._edits(of_code=False))

    def finish(self) -> tuple[Writes, list[tuple[str, Watch]]]:
        """The writes, and the watches whose objects changed after the first output."""
        report, edits = self.report, self._edits(of_code=True)
        self._edited = list(edits)
        late: list[tuple[str, Watch]] = []
        if self._at_first_output is not None:
            before, now = self._at_first_output, _traces(edits)
            for index in now.keys() | before.keys():
                label, names, watch = self._watches[index]
                if list(map(id, now.get(index, ()))) != list(map(id, before.get(index, ()))):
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
        report.written = {name for _, name in places}.union(*(n for n in watched if n != CARRIED))
        return writes, late

    def first_write(self, writes: Writes) -> str:
        edited = (self._watches[index][0] for index in self._edited)
        places = (place for place, _ in [*writes.bindings, *writes.sums])
        tabled = (self._tables[token][0] for token in writes.operations)
        return next(chain(edited, map(describe, chain(places, tabled))))

    def _edits(self, *, of_code: bool) -> dict[int, list[Edit]]:
        found = {}
        for index, (label, names, watch) in enumerate(self._watches):
            edits = watch.edits() if of_code or not watch.is_code else []
            if edits is None or not all(map(self._can_be_found, edits)):
                refuse(f"changes {label} in a way that can't be copied back", about=max(names))
            if edits:
                found[index] = edits
        return found

    def _can_be_found(self, edit: Edit) -> bool:
        return id(edit.target) in self.known.references and not origins.singleton(edit.target)

    def _bindings(self) -> list[tuple[Place, Any]]:
        found: dict[object, tuple[Place, Any]] = {}
        attributes = namespace_of(self.spider)
        assigned = (((self.spider, n), attributes.get(n, ABSENT)) for n in sorted(self.assigned))
        for (owner, name), value in chain(self.namespaces.rebound(), assigned):
            place = (SPIDER if owner is self.spider else owner, name)
            guard = self.guards.get(key_of(place))
            if guard and (value is guard or value is guard.content):
                continue  # the end of a sum
            is_dunder = name.startswith("__") and name.endswith("__")
            if is_dunder or issubclass(type(value), Guard | Unlent | Sum | TableProxy):
                refuse(f"changes {describe(place)} in a way that can't be copied back", about=name)
            found[key_of(place)] = place, value
        return list(found.values())


def _traces(edits: dict[int, list[Edit]]) -> dict[int, list[Any]]:
    """For each watch that shows a change: objects, which the next change would replace."""
    return {i: [part for edit in each for part in _parts_of(edit)] for i, each in edits.items()}


def _parts_of(edit: Edit) -> list[Any]:
    if edit.fields is not None:
        return [edit.target, *chain.from_iterable(edit.fields.items())]
    is_dict = isinstance(edit.target, dict)
    return [edit.target, *(chain.from_iterable(edit.items) if is_dict else edit.items)]
