"""Keeps one object one object, from parcel to parcel and from one side to the other.

Pickle would make two of a number that it meets twice, and forget that a string was interned. So
strings and numbers travel in a table of their own, with the references to what both sides have.
"""

from __future__ import annotations

import marshal
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from importlib import import_module
from itertools import count, repeat
from typing import Any

from scrapy_offparse._guards.code.kinds import ATOMS

_LIBRARY_NUMBERS = [(module, name) for module in ("numpy", "math") for name in ("nan", "inf")]


class Objects(dict[int, Any]):
    """A parcel's objects by number. Its atoms are apart, so that no job has to go through them."""

    atoms: list[Any]
    _references: tuple[Hashable, dict[int, tuple[Hashable, int]]] | None = None

    @classmethod
    def of(cls, numbered: Iterable[tuple[int, Any]], atoms: list[Any]) -> Objects:
        objects = cls(numbered)
        objects.atoms = atoms
        return objects

    @cached_property
    def positions(self) -> dict[int, int]:
        return dict(zip(map(id, self.atoms), count()))

    def references(self, name: Hashable) -> dict[int, tuple[Hashable, int]]:
        """A kept parcel is asked by every job."""
        if not self._references or self._references[0] != name:
            self._references = name, _references(name, self)
        return self._references[1]


def _references(name: Hashable, objects: Mapping[int, Any]) -> dict[int, tuple[Hashable, int]]:
    return dict(zip(map(id, objects.values()), zip(repeat(name), objects), strict=True))


class Known:
    """The objects that both sides have, so that either can point at one in place of copying it."""

    def __init__(self) -> None:
        self.objects: dict[Hashable, Mapping[int, Any]] = {}
        self.references: dict[int, tuple[Hashable, int]] = {}
        self.parcels: dict[Hashable, Objects] = {}

    def __contains__(self, key: object) -> bool:
        """By id."""
        for objects in self.parcels.values():
            if key in objects.positions:
                return True
        return key in self.references

    def add(self, name: Hashable, objects: Mapping[int, Any]) -> None:
        self.objects[name] = objects
        if isinstance(objects, Objects):
            self.parcels[name] = objects
            self.references.update(objects.references(name))
        elif objects:
            self.references.update(_references(name, objects))

    def copy(self) -> Known:
        known = Known()
        known.objects, known.references = dict(self.objects), dict(self.references)
        known.parcels = dict(self.parcels)
        return known


class Table:
    """Collects what a pickle leaves out, and gives each its position as a persistent id."""

    def __init__(self, known: Known, box: Callable[[Any], object] | None) -> None:
        self._known = known
        self.values: list[Any] = []
        self._positions: dict[int, int] = {}
        values, positions, references = self.values, self._positions, known.references
        boxes: dict[int, object] = {}
        self._boxes = boxes

        # A closure, since it runs for every object.
        def persistent_id(value: object) -> object:
            key = id(value)
            if key in positions:
                return positions[key]
            cls = type(value)
            if cls in ATOMS or key in references:
                position = positions[key] = len(values)
                values.append(value)
                return position
            if (cls is set or cls is frozenset) and box:
                return boxes.setdefault(key, box(value))
            return None

        self.persistent_id = persistent_id

    def dump(self, referred: set[int]) -> bytes:
        """``referred`` gets the ids of the known objects, but for atoms."""
        known, positions, atoms = self._known, self._positions, list(self.values)
        links: dict[int, tuple[Hashable, int]] = {}
        for name, objects in known.parcels.items():
            for key in positions.keys() & objects.positions.keys():
                links[positions[key]] = name, ~objects.positions[key]
        for key in positions.keys() & known.references.keys():
            links[positions[key]] = known.references[key]
            referred.add(key)
        numbers = {}
        for module, attribute in _LIBRARY_NUMBERS:
            number = getattr(sys.modules.get(module), attribute, None)
            if number is not None and id(number) in positions:
                numbers[positions[id(number)]] = module, attribute
        for position in links:
            atoms[position] = None
        return marshal.dumps((atoms, links, numbers, bool(self._boxes)))


def load_table(data: bytes, known: Known) -> tuple[list[Any], Callable[[Any], Any]]:
    """The values, and a ``persistent_load`` that runs no Python code for any of them."""
    values, links, numbers, has_boxes = marshal.loads(data)
    for position, (name, index) in links.items():
        is_atom = index < 0
        values[position] = (
            known.parcels[name].atoms[~index] if is_atom else known.objects[name][index]
        )
    for position, (module, attribute) in numbers.items():
        values[position] = getattr(import_module(module), attribute)
    return values, (_WithBoxes(enumerate(values)) if has_boxes else values).__getitem__


class _WithBoxes(dict[Any, Any]):
    def __missing__(self, box: Any) -> Any:
        return box.value
