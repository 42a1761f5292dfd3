"""Keeps the pipelines that a replay runs from acting outside the process.

Python announces most such effects as audit events, whatever path leads to them. The first one ends
the process before it takes place, so no ``except``, ``finally`` or finaliser can try again. For the
ways out that raise no event, each pipeline's code is read.
"""

from __future__ import annotations

import gc
import importlib
import io
import os
import pickle
import socket
import sys
import threading
import traceback
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import IO, Any, NoReturn

from scrapy.utils.misc import load_object

from scrapy_offparse._compat import installed_files
from scrapy_offparse._guards.code import compiled, origins, sites
from scrapy_offparse._marks import IN_WORKER, mark_of
from scrapy_offparse._trial.model import MAKES_REQUESTS
from scrapy_offparse._workers.pool import forking

# Any other event counts as an effect.
_HARMLESS = (
    *("import", "exec", "compile", "marshal.", "object.", "builtins.id", "sys.", "cpython.", "gc."),
    *("code.__new__", "function.__new__", "array.__new__", "pickle.", "glob.", "pathlib.Path."),
    *("os.listdir", "os.scandir", "os.walk", "time.sleep", "socket.gethostname", "urllib.Request"),
)
_WORDS = {"open": "writes a file", "sqlite3.connect": "opens a database"}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# What these are given runs later, with no frame of the pipeline's on the stack.
_DEFERRING = ("twisted.", "asyncio.", "threading.", "concurrent.", "multiprocessing.", "atexit.")
_DEFERRING_IN_SCRAPY = ("scrapy.utils.asyncio.", "scrapy.mail.")
# lxml, NumPy and os write with no event.
_WRITERS = "write write_c14n write_output xmlfile htmlfile tofile writev pwrite mkfifo"
_BY_NAME = {
    "engine": MAKES_REQUESTS,
    **dict.fromkeys(("__import__", "load_object"), "loads code by name"),
    **dict.fromkeys(_WRITERS.split(), "may write a file"),
}
# Their objects use what they hold, whether or not the pipeline names it.
_TRANSPARENT = ("builtins", "functools", "csv", "scrapy.exporters")
_MOST_ENTRIES = 200


class StoreGuard:
    """To be made before the project is imported."""

    def __init__(self, unsafe: dict[str, str], answers: IO[bytes]) -> None:
        self.spider: object = None
        self._unsafe, self._answers, self._pid = unsafe, answers, os.getpid()
        self._classes: dict[str, Any] = {}
        self._owners: dict[CodeType, str] = {}
        self._loading: str | None = None
        self._others_effects = 0
        self._read_at: object = None
        # Behind import_module, which must stay itself, since modules are pickled through it.
        imports = sys.modules["importlib._bootstrap"].__dict__
        self._import, imports["_gcd_import"] = imports["_gcd_import"], self._import_module

        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event.startswith(_HARMLESS) or not (self._classes or self._loading):
                return
            if event != "open" or (args[2] & _WRITING and args[0] != os.devnull):
                self._judge(_WORDS.get(event) or f"calls {event}", sys._getframe(1))

        sys.addaudithook(hook)

    def objection_to(self, name: str, path: Any) -> str | None:
        """Why a pipeline can't run. If there is no reason, it is guarded from now on."""
        self._loading = name
        try:
            if not (reason := self._unsafe.get(name) or self._read(name, load_object(path))):
                self._classes[name] = load_object(path)
        except Exception as error:  # importing runs the module's own code
            reason = f"can't be loaded: {type(error).__name__}: {error}"
        self._loading = None
        return reason

    def look_again(self, pipelines: list[Any]) -> None:
        """A pipeline could write through what other code has opened since the last look."""
        state = self._others_effects, list(map(type, vars(self.spider).values()))
        if state != self._read_at:
            self._read_at = state
            for name, cls in self._classes.items():
                self._loading = name
                if reason := self._read(name, [p for p in pipelines if type(p) is cls]):
                    self._stop([name], reason)
            self._loading = None

    def _read(self, name: str, *more: Any) -> str | None:
        reading = Reading(self._classes.get(name, more[0]), more, self.spider)
        for function in () if reading.objection else reading.functions:
            self._owners.update(dict.fromkeys(origins.code_objects(function.__code__), name))
        return reading.objection

    def _import_module(self, *args: Any) -> Any:
        """What a pipeline loads by name is read before the pipeline gets it."""
        module = self._import(*args)
        owner = self._owners.get(sys._getframe(2).f_code)
        if owner and (why := self._read(owner, module, *vars(module).values())):
            self._stop([owner], why)
        return module

    def _judge(self, action: str, innermost: FrameType) -> None:
        if innermost.f_code.co_filename.startswith("<frozen importlib"):
            return  # a bytecode file
        if innermost.f_globals is vars(installed_files):
            return  # a sealed worker is reading a library's data
        modules, owner = set(), None
        for frame, _ in traceback.walk_stack(innermost):
            modules.add(module := str(frame.f_globals.get("__name__")))
            if frame.f_code.co_name == "<module>" and not origins.is_user_module(module):
                return  # libraries are made to be imported
            if reader := self._owners.get(frame.f_code):
                # Several pipelines may have inherited one method.
                cls = frame.f_locals.get("cls", type(frame.f_locals.get("self")))
                owner = next((name for name, c in self._classes.items() if c is cls), reader)
        if owner:
            self._stop([owner], action)
        if self._loading:
            self._stop([self._loading], f"{action} when it is imported")
        is_ours = any(module.startswith("scrapy_offparse") for module in modules)
        if any(map(origins.is_user_module, modules - {"__main__"})):
            self._others_effects += 1
        elif not is_ours and threading.current_thread() is not threading.main_thread():
            self._stop(list(self._classes), f"may have started a thread that {action}")

    def _stop(self, names: list[str], reason: str) -> NoReturn:
        if os.getpid() != self._pid:
            # A worker's job that raises runs again on the reactor, and is stopped there.
            raise PermissionError(f"A trial runs no pipeline that {reason}")
        try:
            pickle.dump(dict.fromkeys(names, reason), self._answers)
            self._answers.flush()
        finally:
            os._exit(1)


class Reading:
    """Follows every name that a pipeline mentions, on every object that it reaches."""

    def __init__(self, cls: Any, more: tuple[Any, ...], spider: object) -> None:
        self.functions: list[FunctionType] = []
        self.objection: str | None = None
        # A pipeline from a library is read like the project's own.
        self._packages = {each.__module__.partition(".")[0] for each in getattr(cls, "__mro__", ())}
        self._packages -= {"scrapy", "scrapy_offparse", *sys.stdlib_module_names}
        self._names: set[str] = set()
        self._holders = [getattr(each, "__dict__", {}) for each in (spider, *type(spider).__mro__)]
        self._pending = [cls, *more]
        seen = {id(spider): spider}
        while self._pending and not self.objection:
            if id(value := self._pending.pop()) not in seen:
                seen[id(value)] = value
                self.objection = self._enter(value)
            if not self._pending:
                named = (held[name] for held in self._holders for name in self._names & held.keys())
                self._pending = [each for each in named if id(each) not in seen]

    def _enter(self, value: Any) -> str | None:
        kind: Any = type(value)
        if kind is FunctionType:
            self._pending += [value.__defaults__, value.__closure__, vars(value)]
            module = str(value.__globals__.get("__name__"))
            return self._read(value) if self._is_own(module) else self._objection_to(module)
        if issubclass(kind, ModuleType):
            self._holders += [vars(value)] * self._is_own(value.__name__)
            return self._objection_to(value.__name__)
        if issubclass(kind, type):
            self._pending += value.__mro__
            self._pending += vars(value).values() if self._is_own(value.__module__) else ()
            return self._objection_to(str(value.__module__))
        if "cython_function" in kind.__name__:
            return self._objection_to(str(value.__module__))
        if _is_open_store(value):
            return f"can reach a {kind.__name__} that other code has opened"
        self._pending.append(kind)
        if not kind.__dictoffset__ or kind.__module__ in _TRANSPARENT or isinstance(value, dict):
            self._pending += gc.get_referents(value)[:_MOST_ENTRIES]
        elif not kind.__module__.startswith("logging"):
            self._holders.append(vars(value))
        return None

    def _read(self, function: FunctionType) -> str | None:
        self.functions.append(function)
        facts = sites.read(function)
        self._names |= facts.names | facts.strings
        self._pending += map(function.__globals__.get, facts.globals)
        for name, level in facts.imports:
            with suppress(ImportError):
                package = function.__globals__.get("__package__")
                self._pending.append(importlib.import_module("." * level + name, package))
        if mark_of(function) == IN_WORKER and not forking.is_possible():
            return "is marked @in_worker, and a worker on this system can't be watched"
        found = sorted(facts.names & _BY_NAME.keys())
        return f"{_BY_NAME[found[0]]} ({function.__qualname__})" if found else None

    def _objection_to(self, module: str) -> str | None:
        if module.startswith("scrapy.pipelines"):
            return MAKES_REQUESTS
        if f"{module}.".startswith(_DEFERRING + _DEFERRING_IN_SCRAPY):
            return f"uses {module}, which can act for it later"
        reason = None if self._is_own(module) else compiled.objection_to_package(module)
        return reason and reason.detail

    def _is_own(self, module: str) -> bool:
        is_users = module in sys.modules and origins.is_user_module(module)
        return is_users or str(module).partition(".")[0] in self._packages


def _is_open_store(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, io.IOBase) and not issubclass(kind, io.BytesIO | io.StringIO):
        return not value.closed and value.writable()
    return issubclass(kind, socket.socket) or kind.__module__ in ("sqlite3", "mmap", "tempfile")
