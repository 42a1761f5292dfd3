"""Reads a stage's code for the ways out of the process that raise no audit event in its name."""

from __future__ import annotations

import io
import socket
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from scrapy_offparse._guards.code import compiled, hazards, members, origins
from scrapy_offparse._guards.code.kinds import ATOMS
from scrapy_offparse._guards.code.sites import read
from scrapy_offparse._marks import IN_WORKER, mark_of
from scrapy_offparse._reasons import Cause, site_of
from scrapy_offparse._workers.pool import forking

# What these are given runs later, with no frame of the stage's on the stack.
_DEFERRING = (
    *("twisted.", "asyncio.", "threading.", "concurrent.", "multiprocessing.", "atexit."),
    *("scrapy.utils.asyncio.", "scrapy.mail.", "scrapy.pipelines."),
)
_BY_NAME = {
    "engine": "uses the engine",
    "tofile": "may write a file through NumPy",
    **dict.fromkeys(("import_module", "__import__", "load_object"), "loads code by name"),
}
_MOST_ENTRIES = 200


class Reading:
    """Follows every name that the code mentions, on every object of the user's that it reaches."""

    def __init__(self, parts: list[Any], spider: object) -> None:
        self.functions: list[FunctionType] = []
        classes = [part for part in parts if isinstance(part, type)]
        self._packages = {_package(base) for cls in classes for base in cls.__mro__}
        self._packages -= {"scrapy", *sys.stdlib_module_names}
        self._spider = spider
        self._names: set[str] = set()
        self._holders: list[Any] = [vars(each) for each in _with_classes(spider)]
        self._pending = list(parts)
        self.objection = self._walk() or self._through_lxml()

    def _walk(self) -> str | None:
        seen: dict[int, Any] = {id(self._spider): self._spider}
        while self._pending:
            value = self._pending.pop()
            if type(value) not in ATOMS and id(value) not in seen:
                seen[id(value)] = value
                if objection := self._enter(value):
                    return objection
            if not self._pending:
                named = (held[name] for held in self._holders for name in self._names & held.keys())
                self._pending = [v for v in named if type(v) not in ATOMS and id(v) not in seen]
        return None

    def _enter(self, value: Any) -> str | None:
        kind: Any = type(value)
        if issubclass(kind, dict | list | tuple | set | frozenset):
            entries = dict.values(value) if issubclass(kind, dict) else value
            self._pending += [each for each, _ in zip(entries, range(_MOST_ENTRIES), strict=False)]
        if kind is FunctionType:
            self._pending += [value.__defaults__, vars(value)]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # empty
                    self._pending.append(cell.cell_contents)
            module = value.__globals__.get("__name__", "")
            return self._read(value) if self._is_own(module) else _objection_to(module)
        if issubclass(kind, ModuleType):
            if self._is_own(value.__name__):
                self._holders.append(vars(value))
            return _objection_to(value.__name__)
        if issubclass(kind, type):
            for base in value.__mro__:
                if self._is_own(base.__module__):
                    self._pending += vars(base).values()
            return next(filter(None, (_objection_to(b.__module__) for b in value.__mro__)), None)
        if _is_open_store(value):
            return f"can reach a {kind.__name__} that other code has opened"
        self._pending += [kind, *members.functions_of(value)]
        if kind is partial:
            self._pending += [value.func, value.args, value.keywords]
        elif kind.__name__ in ("method", "builtin_function_or_method"):
            self._pending.append(value.__self__)
        elif kind.__module__ == "_csv":
            return "can reach a CSV file that other code has opened"
        elif kind.__dictoffset__ and _package(kind) != "logging":
            self._holders.append(vars(value))
            if kind.__module__ in ("csv", "scrapy.exporters"):
                self._pending += vars(value).values()
        return None

    def _read(self, function: FunctionType) -> str | None:
        self.functions.append(function)
        facts = read(function)
        self._names |= facts.names | facts.strings
        self._pending += map(function.__globals__.get, facts.globals)
        for name, level in facts.imports:
            with suppress(ImportError):
                package = function.__globals__.get("__package__")
                self._pending.append(import_module("." * level + name, package))
        for mention in facts.mentions:
            if mention.name in _BY_NAME:
                return f"{_BY_NAME[mention.name]} ({site_of(mention.code, mention.line)})"
        if mark_of(function) == IN_WORKER and not forking.is_possible():
            return "is marked @in_worker, and a worker on this system can't be watched"
        hazard = hazards.in_function(function)
        return str(hazard) if hazard and hazard.cause is Cause.EFFECT else None

    def _through_lxml(self) -> str | None:
        return next(map(str, filter(None, map(hazards.without_a_seal, self.functions))), None)

    def _is_own(self, module: str) -> bool:
        package = str(module).partition(".")[0]
        is_users = module in sys.modules and origins.is_user_module(module)
        return package != "scrapy_offparse" and (is_users or package in self._packages)


def _objection_to(module: str) -> str | None:
    if f"{module}.".startswith(_DEFERRING):
        return f"uses {module}, which can act for it later"
    reason = compiled.objection_to(str(module))
    return reason and reason.detail


def _is_open_store(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, io.IOBase) and not issubclass(kind, io.BytesIO | io.StringIO):
        return not value.closed and value.writable()
    return issubclass(kind, socket.socket) or _package(kind) in ("sqlite3", "mmap", "tempfile")


def _with_classes(value: object) -> list[Any]:
    classes = origins.users_classes([value])
    return [] if value is None else [value, *classes]


def _package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]
