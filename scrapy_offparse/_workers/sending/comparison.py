"""Compares the libraries that a job has run with those of the crawling process."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.libraries.digests import LibraryWatch, first_difference
from scrapy_offparse._workers.wire import plain

_NONE: tuple[frozenset[str], bytes] = frozenset(), plain.dumps(frozenset())
_unpickled = lru_cache(maxsize=64)(plain.loads)


class LibraryComparison:
    def __init__(self, owners: Iterable[object], *, forks: bool) -> None:
        self._watch = LibraryWatch.shared(origins.users_classes(owners), forks=forks)
        self._known: dict[bytes, tuple[frozenset[str], bytes]] = {}
        self._latest: dict[bytes, bytes] = {}
        self._told: dict[bytes, dict[str, bytes]] = {}

    def known_to(self, stage: bytes) -> bytes:
        """The names of the modules that a stage has been seen to run, pickled."""
        return self._known.get(stage, _NONE)[1]

    def difference(self, stage: bytes, reported: bytes) -> str | None:
        """The name of a module that the worker has in another state."""
        names, theirs = _unpickled(reported)
        known = self._known.get(stage, _NONE)[0]
        if not names <= known:
            self._watch.forget(known)
            self._known[stage] = known | names, plain.dumps(known | names)
        self._latest[stage] = reported
        ours = self._watch.state(names).digests
        return None if ours == theirs else first_difference(theirs, ours)

    def holder(self, stage: bytes, written: list[object]) -> str | None:
        """A module of the last job that holds one of the objects whose copies it wrote to."""
        return self._watch.holder(_unpickled(self._latest[stage])[0], written)

    def has_changed_for(self, stage: bytes) -> bool:
        """Whether a worker is not known to be current. Tells each change once.

        Marked work may set a library up in its worker, which no new worker would mend.
        """
        if not self._latest.get(stage):
            is_first = stage not in self._latest and any(self._latest.values())
            self._latest[stage] = b""
            return is_first
        names, theirs = _unpickled(self._latest[stage])
        ours, told = self._watch.state(names).digests, self._told.get(stage)
        self._told[stage] = ours
        return ours not in (theirs, told)
