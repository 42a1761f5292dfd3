"""Gives an audit event to the calls that reach outside the process without one.

For a worker that is a fresh interpreter, before any module can import one of them by name.
"""

from __future__ import annotations

import os
import select
import sys
import threading
import time
from types import BuiltinFunctionType
from typing import Any

LOOK, WAIT, THREAD = "offparse.look", "offparse.wait", "offparse.thread"

_COMPUTING = (
    *("fspath", "strerror", "urandom", "getrandom", "times", "cpu_count", "sched_getaffinity"),
    *("getcwd", "getpid", "getuid", "uname", "register_at_fork", "abort", "_exit", "_path"),
    *("putenv", "unsetenv", "open"),  # which have events of their own
    *("normpath", "splitroot", "_getfullpathname", "_LCMapStringEx"),
)
_LOOKING = ("stat", "lstat", "access", "readlink", "listdir", "scandir")


class Audited:
    """Not a function, which as an attribute of a class would be bound."""

    def __init__(self, function: Any, event: str) -> None:
        self.__wrapped__, self._event = function, event

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        sys.audit(self._event, *args[:1])
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    # For os.supports_fd and the like.
    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def install() -> None:
    gates = {id(time.sleep): Audited(time.sleep, WAIT)}
    for module in (os.path, os, sys.modules[os.name], select):
        for name, value in vars(module).items():
            if type(value) is BuiltinFunctionType and not name.startswith(_COMPUTING):
                event = (
                    LOOK if module is os.path or name in _LOOKING else f"{module.__name__}.{name}"
                )
                gates.setdefault(id(value), Audited(value, event))
    # A module that Python loads as it starts may hold one already, as pathlib does before 3.11.
    for module in list(sys.modules.values()):
        classes = [each for each in vars(module).values() if type(each) is type]
        for holder in (module, *classes):
            for name in [name for name, value in vars(holder).items() if id(value) in gates]:
                setattr(holder, name, gates[id(vars(holder)[name])])
    install_for_threads()


def install_for_threads() -> None:
    for cls, name, event in (
        (threading.Thread, "start", THREAD),
        (threading.Condition, "wait", WAIT),
    ):
        gate = Audited(getattr(cls, name), event)
        setattr(cls, name, lambda *args, _gate=gate, **kwargs: _gate(*args, **kwargs))
