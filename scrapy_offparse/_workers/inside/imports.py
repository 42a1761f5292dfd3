"""Lets a worker import the user's modules, guarded, without repeating what their top level does."""

from __future__ import annotations

import io
import linecache
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any
from zipimport import zipimporter

from scrapy_offparse._guards.code import compiled, origins
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._workers.inside.guards import GuardedModule, Script
from scrapy_offparse._workers.wire.messages import Setup, Topic


class _Current(threading.local):
    module: str | None = None


_current = _Current()


def is_importing() -> str | None:
    """The user's module whose top level is running."""
    return _current.module


class Finder:
    def __init__(self, setup: Setup) -> None:
        self._files, self._loaded_at = setup.files, setup.loaded_at
        self.loaded = 0
        self.ask: Callable[[Topic, object, object], Any] | None = None
        """Set once jobs run."""
        self.is_marked = setup.is_marked
        self.acted_unseen = False
        self._is_forked = setup.is_forked
        origins.claim_packages(setup.packages)
        for module in origins.user_modules().values() if setup.is_forked else ():
            if type(module) is ModuleType:
                module.__class__ = GuardedModule
        for name in setup.unimportable:
            sys.modules[name] = Script(name)
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._is_forked and not self.is_marked:
            self._refuse_import(name)
            return None
        if name in self._files:
            if origins.is_edited(file := self._files[name], self._loaded_at):
                refuse(
                    Cause.WOULD_DIFFER, f"uses {name}, whose file has changed since the crawl began"
                )
        elif (
            not self.ask or compiled.is_harmless(name) or not (file := self._unsurveyed(name, path))
        ):
            return None
        self.loaded += 1
        return spec_from_file_location(name, file, loader=_Loader(name, file))

    def _refuse_import(self, name: str) -> None:
        """A sealed worker can read no file. So the crawling process imports the module, and the
        next worker inherits that.
        """
        if self.ask and self.ask(Topic.IMPORT, None, name):
            refuse(Cause.STALE, f"imports {name}")
        # Only an import statement takes this error for the answer. find_spec() expects None.
        if self.ask and sys._getframe(3).f_code.co_name != "_find_and_load_unlocked":
            refuse(Cause.EFFECT, f"looks for the module {name}")
        if self.ask:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def _spec_of(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        return next(filter(None, others), None)

    def _unsurveyed(self, name: str, path: Sequence[str] | None) -> str:
        """The file of a module of the user's that was not loaded when the pool started."""
        spec = self._spec_of(name, path)
        file = spec and spec.has_location and spec.origin
        if file and file.endswith(tuple(EXTENSION_SUFFIXES)) and not is_importing():
            self.acted_unseen = True
            if not self.is_marked and GuardedModule.is_watching():
                refuse(Cause.EFFECT, f"loads compiled code of {name}, which may act unseen")
        if not file or not file.endswith(".py") or not origins.is_user_code(name, file):
            return ""
        assert self.ask
        if not self.is_marked and not self.ask(Topic.MODULE, None, name):
            refuse(Cause.FIRST_USE, f"is the first to import {name}")
        return file


class _Loader(SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        if path == self.path and not os.path.exists(path):
            return zipimporter(os.path.dirname(path)).get_data(path)
        return super().get_data(path)

    def exec_module(self, module: ModuleType) -> None:
        outer, _current.module = _current.module, module.__name__
        try:
            # The crawling process has printed it all once already.
            with redirect_stdout(_nowhere()), redirect_stderr(_nowhere()):
                super().exec_module(module)
        finally:
            _current.module = outer
        if type(module) is ModuleType:  # no job is sent any other
            module.__class__ = GuardedModule


def _nowhere() -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(), errors="replace")


def take_sources_from(ask: Callable[[Topic, object, object], Any]) -> None:
    """Reading code and formatting a traceback both need source files, which no job may open."""
    read = linecache.updatecache

    def update(filename: str, module_globals: Any = None) -> list[str]:
        if not filename.endswith(".py"):
            return read(filename, module_globals)
        lines: list[str] = ask(Topic.SOURCE, (module_globals or {}).get("__name__"), filename)
        linecache.cache[filename] = 0, None, lines, filename
        return lines

    vars(linecache).update(updatecache=update, checkcache=lambda filename=None: None)
