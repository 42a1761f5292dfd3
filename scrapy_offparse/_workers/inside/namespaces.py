"""Puts sent values into a worker's namespaces, finds what a job rebinds, and takes it all out."""

from __future__ import annotations

from collections.abc import Iterator
from operator import is_
from types import ModuleType
from typing import Any

from scrapy_offparse._compat import memory, runtime
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.state.places import ABSENT, Place, bind

# Python and pydantic add these when they first need them.
_ADDED_BY_PYTHON = (
    *("__warningregistry__", "__slotnames__", "__annotat", "__builtins__", "__abstractmethods__"),
    *("__pydantic_", "__signature__", "__conditional_annotations__"),
)


class _Namespace:
    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self._live = runtime.dict_of(owner)
        self.imported, self.given = dict(self._live), dict(self._live)
        self._view = memory.view_of(self._live)
        self._same_at: bytes | None = None

    def rebound(self) -> list[str]:
        version = self._view and self._view.tobytes()
        if version and version == self._same_at:
            return []
        names = _differences(self.owner, self.given)
        self._same_at = None if names else version or None
        return names

    def give(self, name: str, value: Any, *, binds: bool) -> None:
        if binds:
            bind(self.owner, name, value)
        self.given.pop(name, None) if value is ABSENT else self.given.update({name: value})
        self._same_at = None


class Namespaces:
    def __init__(self) -> None:
        self._entered: dict[int, _Namespace] = {}
        self._kept = 0
        self._since_kept: list[tuple[_Namespace, str, Any]] = []

    def enter(self, owner: Any) -> _Namespace:
        if (key := id(owner)) not in self._entered:
            self._entered[key] = _Namespace(owner)
        return self._entered[key]

    def imported(self, owner: Any, name: str) -> Any:
        return self.enter(owner).imported.get(name, ABSENT)

    def put(self, owner: Any, name: str, value: Any) -> None:
        """Does nothing if the job has bound the name itself."""
        namespace = self.enter(owner)
        now, given = namespace_of(owner).get(name, ABSENT), namespace.given.get(name, ABSENT)
        self._since_kept.append((namespace, name, given))
        namespace.give(name, value, binds=now is given and now is not value)

    def rebound(self) -> Iterator[tuple[Place, Any]]:
        for each in self._entered.values():
            for name in each.rebound():
                yield (each.owner, name), namespace_of(each.owner).get(name, ABSENT)

    def keep(self) -> None:
        """What has been put in so far stays for the next job."""
        self._kept = len(self._entered)
        self._since_kept.clear()

    def rewind(self) -> None:
        """To what was kept."""
        for each in self._entered.values():
            for name in each.rebound():
                bind(each.owner, name, each.given.get(name, ABSENT))
        while self._since_kept:
            namespace, name, value = self._since_kept.pop()
            namespace.give(name, value, binds=True)
        while len(self._entered) > self._kept:
            self._entered.popitem()

    def restore(self) -> None:
        """What is imported later then meets its neighbours as they were imported."""
        for each in self._entered.values():
            for name in _differences(each.owner, each.imported):
                bind(each.owner, name, each.imported.get(name, ABSENT))
        self._entered.clear()
        self.keep()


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
