"""Notices any change in a graph of objects, far faster than pickling it again, and repeats it."""

from __future__ import annotations

import gc
import types
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain
from operator import attrgetter, is_
from typing import Any, NamedTuple

from scrapy_offparse._compat import runtime
from scrapy_offparse._compat.http import fields_of, slots_of
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.kinds import ATOMS, CONTAINERS, Kind, kind_of
from scrapy_offparse._guards.state import sets

_flat = chain.from_iterable
_definition = attrgetter("__code__", "__defaults__", "__kwdefaults__", "__dict__")


class Edit(NamedTuple):
    """The new state of one object."""

    target: Any
    items: Any = None
    """A list; of pairs for a dict."""
    fields: dict[str, Any] | None = None
    steps: list[sets.Step] | None = None
    """For a set, whose order depends on how it came by its items."""


class _Bare:
    """Shows what a container holds, whatever its class would say."""

    def __init__(self, container: Any) -> None:
        self.container, self._base = container, base_of(container)

    def __len__(self) -> int:
        return int(self._base.__len__(self.container)) + len(sets.steps_of(self.container) or ())

    def __iter__(self) -> Iterator[Any]:
        # Steps that cancel out may still have changed a set's order.
        return chain(self._base.__iter__(self.container), sets.steps_of(self.container) or ())


class Watch:
    """Compares by identity what every mutable object in the graph refers to.

    Only an object that hides its state, such as an iterator, has to be pickled with ``dump``.
    """

    def __init__(
        self,
        roots: Iterable[object],
        dump: Callable[[Any], object],
        skip: Iterable[int] = (),
        held: Container[int] = (),
    ) -> None:
        """``held`` has the ids of what the project's image watches already."""
        self._dump = dump
        self._containers: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        self._objects: list[Any] = []
        self._sparse: list[object] = []
        """Objects with an empty slot. The collector doesn't say which slot that is."""
        self._opaque: list[object] = []
        self._functions: list[object] = []
        self._holders: dict[int, Any] = {}
        """From the id of a ``__dict__`` to its object."""
        self.ids: set[int] = set()
        pending, seen, skipped = list(roots), self.ids, set(skip)
        while pending:
            value = pending.pop()
            cls: type = type(value)
            kind = kind_of(cls)
            is_new = kind is not Kind.CONSTANT and (key := id(value)) not in seen
            if is_new and key not in skipped and key not in held:
                seen.add(key)
                pending += [v for v in self._enter(value, kind) if type(v) not in ATOMS]
        self.is_empty = not (self._containers or self._objects or self._opaque)
        self._remember()

    def _enter(self, value: Any, kind: Kind) -> Iterable[object]:
        """Start watching one object, and return those it leads to."""
        cls: type = type(value)
        if kind is Kind.FROZEN and sets.is_stand_in(value):
            return frozenset.__iter__(value)
        if kind is Kind.FROZEN:
            return gc.get_referents(value)
        if kind is Kind.FUNCTION:
            return self._enter_function(value)
        if kind is Kind.OPAQUE:
            self._opaque.append(value)
            return ()
        if sets.is_stand_in(value):
            self._containers.append(_Bare(value))
            return set.__iter__(value)
        inside: list[object] = []
        if cls.__dictoffset__:
            inside.append(self._attributes(value))
        if kind is Kind.OBJECT or slots_of(cls):
            self._objects.append(value)
            inside += gc.get_referents(value)
            if slots_of(cls) and not slots_of(cls).keys() <= fields_of(value).keys():
                self._sparse.append(value)
        if kind is Kind.CONTAINER:
            self._containers.append(value if cls in CONTAINERS else _Bare(value))
            inside += self._containers[-1]
            if isinstance(value, dict):
                self._dicts.append(value)
                inside += dict.values(value)
        return inside

    def _attributes(self, value: Any) -> Any:
        attributes = object.__getattribute__(value, "__dict__")
        self._holders[id(attributes)] = value
        return attributes

    def _enter_function(self, function: Any) -> Iterable[object]:
        if type(function) is runtime.CACHED_FUNCTION or origins.is_library_code(function):
            return ()
        inside = [self._attributes(function), function.__kwdefaults__]
        inside += [function.__defaults__, function.__closure__]
        self._functions.append(function)
        if not origins.home_of(function):
            self._containers.append(function.__globals__)
            self._dicts.append(function.__globals__)
            inside += origins.own_globals(function).values()
        return inside

    def _remember(self) -> None:
        self._sizes = list(map(len, self._containers))
        self._items = list(_flat(self._containers))
        self._values = list(_flat(map(dict.values, self._dicts)))
        self._referents = list(map(gc.get_referents, self._objects))
        self._filled = [set(fields_of(value)) for value in self._sparse]
        self._dumps = list(map(self._dump, self._opaque))
        self._definitions = list(_flat(map(_definition, self._functions)))

    def changed(self) -> bool:
        containers, objects = self._containers, self._objects
        if self._sizes != list(map(len, containers)):
            return True
        if self._items and not (
            all(map(is_, self._items, _flat(containers)))
            and all(map(is_, self._values, _flat(map(dict.values, self._dicts))))
        ):
            return True
        if objects and not _same(list(_flat(self._referents)), gc.get_referents(*objects)):
            return True
        if self._sparse and self._filled != [set(fields_of(value)) for value in self._sparse]:
            return True
        return self._has_changed_unseen()

    def _has_changed_unseen(self) -> bool:
        if self._opaque and self._dumps != list(map(self._dump, self._opaque)):
            return True
        return not all(map(is_, self._definitions, _flat(map(_definition, self._functions))))

    def edits(self) -> list[Edit] | None:
        """What has changed. None if it can't be put into words, as an iterator's progress."""
        if not self.changed():
            return []
        if self._has_changed_unseen():
            return None
        edits, holders, start, first_value = [], {}, 0, 0
        for container, size in zip(self._containers, self._sizes, strict=True):
            same = _same(self._items[start : start + size], list(container))
            start += size
            container = container.container if type(container) is _Bare else container
            if isinstance(container, dict):
                values = self._values[first_value : first_value + size]
                same = same and _same(values, list(dict.values(container)))
                first_value += size
            if not same and id(container) in self._holders:
                holder = self._holders[id(container)]
                holders[id(holder)] = holder
            elif not same and sets.is_stand_in(container):
                steps = list(sets.steps_of(container) or ())
                edits.append(Edit(container, items=steps[-1:], steps=steps))
            elif not same and isinstance(container, set) and type(container) is not set:
                return None  # its order depends on steps that nobody noted
            elif not same:
                edits.append(Edit(container, items=_items(container)))
        for value, referents in zip(self._objects, self._referents, strict=True):
            if not _same(referents, gc.get_referents(value)):
                holders[id(value)] = value
        for value, filled in zip(self._sparse, self._filled, strict=True):
            if filled != set(fields_of(value)):
                holders[id(value)] = value
        return edits + [Edit(holder, fields=_fields(holder)) for holder in holders.values()]


def _same(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(map(is_, old, new))


def _items(container: Any) -> list[Any]:
    if isinstance(container, dict):
        keys = base_of(container).__iter__(container)
        return [(key, dict.__getitem__(container, key)) for key in keys]
    return list(base_of(container).__iter__(container))


def _fields(value: Any) -> dict[str, Any]:
    if type(value) is types.CellType:
        return dict(zip(["cell_contents"], gc.get_referents(value), strict=False))
    return dict(vars(value)) if type(value) is types.FunctionType else fields_of(value)


def base_of(container: Any) -> Any:
    """A subclass's own methods have done their work in the worker, and must not run again."""
    return next(base for base in CONTAINERS if isinstance(container, base))


def apply(edit: Edit) -> None:
    """Change an object in place, disturbing as little as the edit did: others may be iterating."""
    target, items, fields, steps = edit
    if fields is not None:
        return _set_fields(target, fields)
    base = base_of(target)
    if steps is not None:
        for name, member in steps:
            getattr(set, name)(target, member)
    elif base is set:
        kept = set(_typed(items))
        set.difference_update(target, [key for _, key in set(_typed(set.copy(target))) - kept])
        set.update(target, items)
    elif base in (list, bytearray):
        base.__setitem__(target, slice(None), items)
    elif base is deque:
        deque.clear(target)
        deque.extend(target, items)
    else:
        _set_items(base, target, items)


def _typed(keys: Iterable[Any]) -> list[tuple[type, Any]]:
    """1, 1.0 and True are one key, but code can tell which of them is there."""
    return [(type(key), key) for key in keys]


def _set_items(base: Any, target: Any, items: list[tuple[Any, Any]]) -> None:
    if _typed(base.keys(target)) != _typed(key for key, _ in items[: base.__len__(target)]):
        base.clear(target)
    for key, value in items:
        base.__setitem__(target, key, value)


def _set_fields(target: Any, fields: dict[str, Any]) -> None:
    cls: type = type(target)
    if cls is types.CellType:
        target.cell_contents = fields.get("cell_contents")
        if not fields:
            del target.cell_contents
        return
    slots, before = ({}, {}) if cls is types.FunctionType else (slots_of(cls), fields_of(target))
    for name, slot in slots.items():
        if name in fields and (name not in before or before[name] is not fields[name]):
            slot.__set__(target, fields[name])
        elif name in before and name not in fields:
            slot.__delete__(target)
    if cls.__dictoffset__:
        rest = [item for item in fields.items() if item[0] not in slots]
        _set_items(dict, object.__getattribute__(target, "__dict__"), rest)
