"""What a job holds in place of a table or a counter. They note each read, and put writes off.

One is handed only to a line of code that `sites` has shown to use it for a single operation, so it
never has to pass for the real thing.
"""

from __future__ import annotations

import copy
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NoReturn

from scrapy_offparse._guards.code.kinds import ATOMS, Fixture
from scrapy_offparse._guards.code.sites import Use, use_on_line
from scrapy_offparse._guards.state import sets, tables
from scrapy_offparse._guards.state.places import ABSENT, Place
from scrapy_offparse._guards.state.tables import ADD, APPEND, DROP, NUMBERS, PUT, Entry, TableReads

_iadd: Callable[[Any, Any], Any] = operator.iadd
_isub: Callable[[Any, Any], Any] = operator.isub
_MANY_USES = 5000
_KEYS_OF_A_MEMO = 16


class Sum(Fixture):
    """The left side of ``x += amount``, for as long as that statement runs."""

    def __init__(self, add: Callable[[Any], Any], read: Callable[[], Any]) -> None:
        self._add, self._read = add, read

    def __add__(self, amount: Any) -> Any:
        return self._add(amount) if type(amount) in NUMBERS else self._read() + amount

    def __sub__(self, amount: Any) -> Any:
        return self._add(-amount) if type(amount) in NUMBERS else self._read() - amount

    def __iadd__(self, amount: Any) -> Any:
        return self._add(amount) if type(amount) in NUMBERS else _iadd(self._read(), amount)

    def __isub__(self, amount: Any) -> Any:
        return self._add(-amount) if type(amount) in NUMBERS else _isub(self._read(), amount)


class CounterProxy(Fixture):
    """A number that the job may add to without depending on it."""

    def __init__(self, value: float, give_up: Callable[[], NoReturn]) -> None:
        self._value = value
        self.give_up = give_up
        self.amounts: list[Any] = []
        self.additions = 0
        self.was_read = False

    def read(self) -> Any:
        self.was_read = True
        return self._value

    def start_sum(self, holder: object) -> Sum:
        """``holder`` is what the statement is to store back."""
        before = self.additions

        def unchanged() -> CounterProxy:
            return self if self.additions == before else self.give_up()

        return Sum(lambda amount: unchanged()._note(amount) and holder, lambda: unchanged().read())

    def _note(self, amount: Any) -> CounterProxy:
        # Floats round at each step, so only whole numbers can be added up beforehand.
        if self.amounts and type(self._value) is type(amount) is type(self.amounts[-1]) is int:
            self.amounts[-1] += amount
        else:
            self.amounts.append(amount)
        self._value += amount
        self.additions += 1
        return self


class _Added(Fixture):
    def __init__(self, key: Any, default: Any, amount: Any) -> None:
        self.key, self.value = key, (default, amount)


class TableProxy(Fixture):
    def __init__(
        self,
        place: Place,
        kind: type,
        factory: Any,
        mirror: Any,
        on_entry: Callable[[Entry, Any], None],
        give_up: Callable[[], NoReturn],
    ) -> None:
        self.reads = TableReads()
        self.operations: list[tables.Operation] = []
        self._place, self._kind, self._factory = place, kind, factory
        self._mirror = mirror
        self._on_entry, self.give_up = on_entry, give_up
        self._own: dict[Any, Any] = {}
        """Entries that the job has written or taken."""
        self._unseen: dict[Any, list[tuple[Any, Any]]] = {}
        """Sums for entries that it hasn't."""
        self._appended: list[Any] = []
        self._open_sums = self._uses = 0

    @property
    def was_used(self) -> bool:
        return bool(self.operations or self._own or self.reads != TableReads())

    def check_sums(self) -> None:
        """Where working an amount out has failed, the real table would have been read first."""
        if self._open_sums:
            self.give_up()

    def __getattr__(self, name: str) -> NoReturn:
        self.give_up()

    def _only(self, *kinds: type) -> None:
        if not issubclass(self._kind, kinds):
            self.give_up()

    def _check(self, key: Any) -> None:
        if type(key) is not str and not tables.is_key(key):
            self.give_up()
        self._uses += 1
        if self._uses == _MANY_USES and self._is_a_lookup():
            self.give_up()

    def _is_a_lookup(self) -> bool:
        """A small table that is read over and over is far cheaper without a proxy."""
        # A memo that this job is filling. A seen-set would be asked for many keys.
        is_memo = max(len(self.operations), len(self.reads.present)) <= _KEYS_OF_A_MEMO
        is_read = not self.operations or (is_memo and self._mirror is not None)
        return is_read and len(self._table()) <= tables.SMALL

    def _table(self) -> Any:
        return self.give_up() if self._mirror is None else self._mirror

    def _has(self, key: Any) -> bool:
        self._check(key)
        if key in self._own:
            return self._own[key] is not ABSENT
        return key in self._unseen or self._had(key)

    def _had(self, key: Any) -> bool:
        present = self.reads.present[key] = key in self._table()
        return present

    def _take(self, key: Any) -> Any:
        self._check(key)
        if key not in self._own:
            seen = value = tables.entry_of(self._table(), key)
            if type(seen) not in ATOMS:
                value = copy.deepcopy(seen, self._stand_ins(seen))
            self._on_entry(Entry(self._place, key, seen), value)
            for default, amount in self._unseen.pop(key, ()):
                value = default if value is ABSENT else value
                value = value + amount if type(value) in NUMBERS else self.give_up()
            self._own[key] = value
        return self._own[key]

    def _stand_ins(self, value: Any) -> dict[int, Any]:
        """For the sets in an entry, by their ids. A mirror doesn't know their order."""
        parts = chain(tables.containers_in(value), tables.constants_in(value))
        found = (part for part in parts if type(part) in (set, frozenset))
        return {id(each): sets.stand_in(type(each), each, None, self.give_up) for each in found}

    def _put(self, key: Any, value: Any) -> None:
        self._check(key)
        self._own[key] = value
        self._unseen.pop(key, None)
        self.operations.append((DROP, key, None) if value is ABSENT else (PUT, key, value))

    def _sum(self, key: Any, default: Any, read: Callable[[], Any]) -> Any:
        """A `Sum` if the calling line only adds to the entry, or else the entry."""
        frame = sys._getframe(2)
        self._check(key)
        use = use_on_line(frame, self._place[1])
        known = 0 if self._mirror is None else self._mirror.get(key, default)
        if use is not Use.ADD_AT or key in self._own or type(known) not in NUMBERS:
            return read()
        before = len(self.operations)
        self._open_sums += 1

        def unchanged(result: Any) -> Any:
            self._open_sums -= 1
            touched = any(operation[1] == key for operation in self.operations[before:])
            return self.give_up() if touched else result

        return Sum(
            lambda amount: unchanged(_Added(key, default, amount)), lambda: unchanged(read())
        )

    def __contains__(self, key: Any) -> bool:
        if self._kind is not list:
            return self._has(key)
        self._check(key)
        return key in self._appended or self._had(key)

    def __len__(self) -> int:
        size = self.reads.size = len(self._table())
        if self._kind is list:
            return size + len(self._appended)
        return size + sum(self._has(key) - self._had(key) for key in [*self._own, *self._unseen])

    def __getitem__(self, key: Any) -> Any:
        if self._kind is list:
            return self._at(key)
        self._only(dict)
        default = 0 if self._kind is Counter else self._factory() if self._factory else ABSENT

        def read() -> Any:
            if (value := self._take(key)) is not ABSENT:
                return value
            if default is ABSENT:
                raise KeyError(key)
            if self._factory:
                self._put(key, default)
            return default

        return self._sum(key, default, read)

    def _at(self, index: Any) -> Any:
        if type(index) is not int:
            self.give_up()
        size = len(self._table())
        if not 0 <= index < size:
            if not -len(self) <= index < len(self):
                raise IndexError("list index out of range")
            index %= len(self)
        return self._take(index) if index < size else self._appended[index - size]

    def get(self, key: Any, default: Any = None, /) -> Any:
        self._only(dict)
        return self._sum(key, default, lambda: default if (v := self._take(key)) is ABSENT else v)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._only(dict)
        if type(value) is not _Added:
            return self._put(key, value)
        if not tables.same(key, value.key):
            self.give_up()
        if key in self._own:  # the amount was worked out from the entry itself
            old = value.value[0] if self._own[key] is ABSENT else self._own[key]
            return self._put(key, old + value.value[1] if type(old) in NUMBERS else self.give_up())
        self._unseen.setdefault(key, []).append(value.value)
        self.operations.append((ADD, key, value.value))

    def __delitem__(self, key: Any) -> None:
        self._only(dict)
        if self._has(key):
            self._put(key, ABSENT)
        elif self._kind is not Counter:
            raise KeyError(key)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        self._only(dict)
        if self._take(key) is ABSENT:
            self._put(key, default)
        return self._own[key]

    def pop(self, *args: Any) -> Any:
        self._only(dict)
        if len(args) not in (1, 2):
            self.give_up()
        value = self._take(args[0])
        if value is ABSENT:
            return {}.pop(*args)
        self._put(args[0], ABSENT)
        return value

    def update(self, *args: Any, **kwargs: Any) -> None:
        self._only(dict, set)
        if self._kind is set:
            # A set makes room in advance for another set or a dict, which changes its order.
            is_sized = any(isinstance(each, set | frozenset | dict) for each in args)
            for key in self.give_up() if kwargs or is_sized else chain.from_iterable(args):
                self._put(key, True)
        elif self._kind is Counter:
            for key, count in self._whole(Counter, args, kwargs).items():
                self._check(key)
                self[key] = _Added(key, 0, count) if type(count) is int else self.give_up()
        else:
            for key, value in self._whole(dict, args, kwargs).items():
                self._put(key, value)

    def _whole(self, cls: Any, args: Any, kwargs: Any) -> Any:
        """The real method would have kept what came before an error."""
        before = len(self.operations), len(self._own), len(self.reads.present)
        try:
            entries = cls(*args, **kwargs)
        except Exception:  # the callback meets it again on the reactor
            self.give_up()
        after = len(self.operations), len(self._own), len(self.reads.present)
        return entries if after == before else self.give_up()

    def add(self, key: Any, /) -> None:
        self._only(set)
        self._put(key, True)

    def discard(self, key: Any, /) -> None:
        self._only(set)
        self._put(key, ABSENT)

    def remove(self, key: Any, /) -> None:
        self._only(set)
        if not self._has(key):
            raise KeyError(key)
        self._put(key, ABSENT)

    def append(self, value: Any, /) -> None:
        self._only(list)
        self._appended.append(value)
        self.operations.append((APPEND, None, value))

    def extend(self, values: Iterable[Any], /) -> None:
        self._only(list)
        for value in values:
            self.append(value)
