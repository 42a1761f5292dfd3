"""Puts lent values into a worker's namespaces, finds what a job rebinds, and takes it all out."""

from __future__ import annotations

from collections.abc import Iterator
from operator import is_
from types import ModuleType
from typing import Any

from scrapy_offparse._state.places import ABSENT, Place, bind, namespace_of

# Python and pydantic add these when they first need them.
_ADDED_BY_PYTHON = (
    *("__warningregistry__", "__slotnames__", "__annotat", "__builtins__", "__abstractmethods__"),
    *("__pydantic_", "__signature__", "__conditional_annotations__"),
)


class Namespaces:
    def __init__(self) -> None:
        self._entered: dict[int, tuple[Any, dict[str, Any], dict[str, Any]]] = {}
        """For each owner: what importing gave, and what the job was given."""

    def enter(self, owner: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        if id(owner) not in self._entered:
            namespace = namespace_of(owner)
            self._entered[id(owner)] = owner, dict(namespace), dict(namespace)
        return self._entered[id(owner)]

    def imported(self, owner: Any, name: str) -> Any:
        return self.enter(owner)[1].get(name, ABSENT)

    def put(self, owner: Any, name: str, value: Any) -> None:
        """Does nothing if the job has bound the name itself."""
        given = self.enter(owner)[2]
        now = namespace_of(owner).get(name, ABSENT)
        if now is given.get(name, ABSENT) and now is not value:
            bind(owner, name, value)
        given.pop(name, None) if value is ABSENT else given.update({name: value})

    def rebound(self) -> Iterator[tuple[Place, Any]]:
        for owner, _, given in self._entered.values():
            for name in _differences(owner, given):
                yield (owner, name), namespace_of(owner).get(name, ABSENT)

    def restore(self) -> None:
        """What is imported later then meets its neighbours as they were imported."""
        for owner, imported, _ in self._entered.values():
            for name in _differences(owner, imported):
                bind(owner, name, imported.get(name, ABSENT))
        self._entered.clear()


def _differences(owner: Any, before: dict[str, Any]) -> list[str]:
    now = namespace_of(owner)
    is_same = len(now) == len(before) and all(map(is_, now.values(), before.values()))
    if is_same and all(map(is_, now, before)):
        return []
    names = [name for name, value in now.items() if before.get(name, ABSENT) is not value]
    names += [name for name in before if name not in now]
    return [
        name
        for name in names
        if not name.startswith(_ADDED_BY_PYTHON) and not _is_submodule(owner, name, now.get(name))
    ]


def _is_submodule(owner: Any, name: str, value: Any) -> bool:
    both = isinstance(owner, ModuleType) and issubclass(type(value), ModuleType)
    return both and value.__name__ == f"{owner.__name__}.{name}"
