"""Treats the library modules that a job runs as state. Each process watches its own."""

from __future__ import annotations

import gc
import hashlib
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from scrapy import Spider

from scrapy_offparse._compat import memory
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.libraries.image import Global, LibraryImage, Part, module_of

_MOST_FALSE_ALARMS = 1
_watches: WeakValueDictionary[object, LibraryWatch] = WeakValueDictionary()


class Scan:
    """Tells in microseconds that nothing in some objects has changed."""

    def __init__(self, views: dict[int, Any], others: dict[int, Any], probes: list[Any]) -> None:
        self.views, self.others, self.probes = views, others, probes
        # By address, which spares the processor's caches.
        self._views = tuple(map(views.__getitem__, sorted(views)))
        self._others = tuple(map(others.__getitem__, sorted(others)))
        self._with_data = [each for each in self._others if _holds_data(each)]
        self._tables = [each for each in self._others if _is_a_table(each)]
        self._before = self._read()

    @classmethod
    def of(cls, image: LibraryImage, *, by_content: bool, by_identity: bool = False) -> Scan:
        objects = {id(each): each for each in image.objects}
        views = {} if by_content else {key: memory.view_of(each) for key, each in objects.items()}
        views = {key: view for key, view in views.items() if view is not None}
        others = {key: objects[key] for key in objects.keys() - views}
        # The scan itself keeps these alive, so their ids stay theirs.
        ids = [lambda: list(map(id, gc.get_referents(*others.values())))] * by_identity
        return cls(views, others, image.probes + ids)

    @classmethod
    def of_all(cls, scans: list[Scan]) -> Scan:
        views = dict(chain.from_iterable(scan.views.items() for scan in scans))
        others = dict(chain.from_iterable(scan.others.items() for scan in scans))
        return cls(views, others, [probe for scan in scans for probe in scan.probes])

    def _read(self) -> tuple[object, ...]:
        return (
            b"".join(self._views),
            gc.get_referents(*self._others),
            list(map(type, gc.get_referents(*self._with_data))),  # 1 and True are equal
            list(chain.from_iterable(map(dict.keys, self._tables))),  # the collector skips these
            [probe() for probe in self.probes],
        )

    def has_changed(self) -> bool:
        try:  # lists skip identical elements, far faster than any loop with "is"
            return self._read() != self._before
        except Exception:  # an array, say, has no plain answer to "=="
            return True


class State(NamedTuple):
    """Of some modules, with the parts of others that they hold."""

    digests: dict[str, bytes]
    images: list[LibraryImage]


class LibraryWatch:
    def __init__(self, guarded: frozenset[type], *, forks: bool) -> None:
        self._guarded = guarded
        self._forks = forks
        self._images: dict[object, tuple[LibraryImage, Scan]] = {}
        self._false_alarms: Counter[object] = Counter()
        self._groups: dict[frozenset[str], tuple[Scan, State]] = {}

    @staticmethod
    def shared(guarded: Iterable[type], *, forks: bool) -> LibraryWatch:
        """A fork gets the crawling process's, with the images that it has made so far."""
        classes = frozenset(guarded)
        return _watches.setdefault((classes, forks), LibraryWatch(classes, forks=forks))

    def state(self, names: frozenset[str]) -> State:
        """As it is now. Its digests are the same object for as long as they are equal."""
        scan, before = self._groups.get(names, (None, State({}, [])))
        if scan and not scan.has_changed():
            return before
        images, scans = zip(*self._reached(names), strict=True)
        parts = defaultdict(set)
        for image in images:
            parts[image.module].add(image.digest)
        digests = {
            module: hashlib.blake2b(b"".join(sorted(each)), digest_size=12).digest()
            for module, each in parts.items()
        }
        now = State(before.digests if digests == before.digests else digests, list(images))
        self._groups[names] = Scan.of_all(list(scans)), now
        return now

    def holder(self, names: frozenset[str], objects: list[object]) -> str | None:
        """The module that holds one of some objects, as of its last `state`."""
        scan, state = self._groups.get(names, (None, State({}, [])))
        ids = {
            key for key in map(id, objects) if scan and (key in scan.views or key in scan.others)
        }
        images = (each for each in state.images if ids and ids.intersection(map(id, each.objects)))
        return next((image.module for image in images), None)

    def forget(self, names: frozenset[str]) -> None:
        self._groups.pop(names, None)

    def _reached(self, names: frozenset[str]) -> Iterator[tuple[LibraryImage, Scan]]:
        pending: list[Part] = list(names)
        seen = set()
        while pending:
            part = pending.pop()
            if (key := id(part) if isinstance(part, type) else part) in seen:
                continue
            seen.add(key)
            image, scan = self._current(key, part)
            yield image, scan
            pending += [cls for cls in image.classes if _is_followed(cls, names)]
            for function in image.foreign:
                if (home := str(function.__globals__.get("__name__"))) not in names:
                    pending += [Global(home, name) for name in origins.own_globals(function)]

    def _current(self, key: object, part: Part) -> tuple[LibraryImage, Scan]:
        before, scan = self._images.get(key, (None, None))
        if not scan or scan.has_changed():
            image = LibraryImage(self._guarded, forks=self._forks).take(part)
            # A view also shows a change that has been undone, which some code makes all the time.
            if before and before.digest == image.digest:
                self._false_alarms[key] += 1
            by_content = self._false_alarms[key] > _MOST_FALSE_ALARMS
            self._images[key] = image, Scan.of(image, by_content=by_content)
        return self._images[key]


def _holds_data(value: object) -> bool:
    """As opposed to an instance, which refers only to its ``__dict__`` and its class."""
    return not all(type(each) in (dict, type) for each in gc.get_referents(value))


def _is_a_table(value: Any) -> bool:
    """As opposed to the namespace of a module or a class, where nothing is renamed."""
    return issubclass(type(value), dict) and dict.keys(value).isdisjoint(("__name__", "__module__"))


def _is_followed(cls: type, names: frozenset[str]) -> bool:
    """Spiders and the standard library's classes are watched with their modules."""
    module = module_of(cls)
    is_standard = module.partition(".")[0] in sys.stdlib_module_names
    return module in names or not (is_standard or issubclass(cls, Spider))


def first_difference(one: dict[str, bytes], other: dict[str, bytes]) -> str | None:
    return min((name for name, _ in one.items() ^ other.items()), default=None)
