"""Finds the library modules that a job runs, and notices when it writes to one."""

from __future__ import annotations

import cProfile
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import Any

from scrapy_offparse._guards.code import compiled, origins
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.libraries import exemptions
from scrapy_offparse._guards.libraries.digests import LibraryWatch, first_difference
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.inside import tripwires

CHANGED_AT_LOG = Reason(
    Cause.ORDER, "logs while it has changed a library, which a handler may read"
)
UNGUARDED = Reason(Cause.FIRST_USE, "is sent something of a library that was not loaded")


@dataclass
class LibraryUsage:
    """What one stage is known to run."""

    names: frozenset[str] = frozenset({"builtins"})
    digests: dict[str, bytes] = field(default_factory=dict)
    files: list[Any] = field(default_factory=list)
    handle: tuple[str, str] | None = None
    """A module that holds something open, and its type."""


class Libraries:
    def __init__(self, guarded: Iterable[type], *, forks: bool) -> None:
        self._watch = LibraryWatch.shared(guarded, forks=forks)
        self._names: dict[ModuleType, str] = {}
        self._unarmed: set[ModuleType] = set()
        self._by_file: dict[str, str] = {}
        self._met: set[str] = set()
        self._used: set[str] = set()
        self._usage = LibraryUsage()
        tripwires.Tripwire.on_use = self._on_use
        if sys.version_info >= (3, 12):  # the crawl may be under a profiler itself
            sys.monitoring.free_tool_id(sys.monitoring.PROFILER_ID)

    def prepare(self, usage: LibraryUsage, known: frozenset[str]) -> None:
        """Before a job. ``known`` are the modules that other workers have seen it run."""
        self._meet_new_modules()
        # After its own last job they were looked at, and only our own code has run since.
        if not self._add(usage, known) and usage is not self._usage:
            self._look(usage)
        self._usage = usage
        self._used.clear()
        for module in list(self._unarmed):
            if self._names[module] not in usage.names:
                self._unarmed.remove(module)
                tripwires.arm(module)

    def _meet_new_modules(self) -> bool:
        if len(self._met) == len(sys.modules):
            return False
        for name in sys.modules.keys() - self._met:
            module = sys.modules[name]
            if issubclass(type(module), ModuleType) and _is_watched(name):
                namespace = namespace_of(module)
                if sys.modules.get(own := namespace.get("__name__", "")) is module:
                    name = own
                files = str(namespace.get("__file__")), f"<frozen {name}>"
                self._by_file.update(dict.fromkeys(files, name))
                self._names[module] = name
                self._unarmed.add(module)
        self._met = set(sys.modules)
        return True

    def _on_use(self, module: ModuleType, attribute: str, asker: str) -> None:
        name = self._names[module]
        if attribute == "__dict__" and compiled.is_harmless(asker):
            return  # a search of all modules, or the place of a class
        if asker.startswith("scrapy_offparse") and attribute not in namespace_of(module):
            return  # pickle's search for the module of something
        self._used.add(name)
        tripwires.disarm(module)
        self._unarmed.add(module)

    @contextmanager
    def running(self, *, is_profiled: bool) -> Iterator[None]:
        """Around the user's code, once all that it is sent has been loaded."""
        if len(self._met) != len(sys.modules):
            refuse(*UNGUARDED)
        with self._profiling() if is_profiled else nullcontext():
            yield

    @contextmanager
    def _profiling(self) -> Iterator[None]:
        """Finds the modules whose functions are called by name, past the tripwires."""
        profile = cProfile.Profile(subcalls=False, builtins=False)
        profile.enable()
        try:
            yield
        finally:
            profile.disable()
            codes = (entry.code for entry in profile.getstats())
            files = {code.co_filename for code in codes if isinstance(code, CodeType)}
            self._used.update(self._by_file[file] for file in files if file in self._by_file)

    def check_for_log(self) -> None:
        """In the middle of a job, which may have bound a context variable for a while."""
        if self._watch.state(self._usage.names).digests != self._usage.digests:
            refuse(*CHANGED_AT_LOG)

    def review(self, usage: LibraryUsage) -> tuple[bool, str | None]:
        """After a job: whether it met more modules, and a module that it has changed."""
        has_imported, before = self._meet_new_modules(), usage.digests
        if self._add(usage, self._used):
            return True, None
        self._look(usage)
        changed = None if usage.digests is before else first_difference(before, usage.digests)
        return has_imported, changed

    def _add(self, usage: LibraryUsage, names: set[str] | frozenset[str]) -> bool:
        if new := {
            name for name in names - usage.names if name in sys.modules and _is_watched(name)
        }:
            self._watch.forget(usage.names)
            usage.names |= new
            self._look(usage)
        return bool(new)

    def _look(self, usage: LibraryUsage) -> None:
        state = self._watch.state(usage.names)
        if state.digests is not usage.digests:
            images = state.images
            usage.digests, usage.files = state.digests, [f for i in images for f in i.files]
            usage.handle = next(((i.module, i.handle) for i in images if i.handle), None)


def flush(usage: LibraryUsage) -> None:
    """What a library has written to a file of the crawling process may be in a buffer."""
    for file in usage.files:
        with suppress(OSError, ValueError):
            file.flush()


def _is_watched(name: str) -> bool:
    return exemptions.is_watched(name) and not origins.is_user_module(name)
