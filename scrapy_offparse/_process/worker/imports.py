"""Lets a worker import the user's modules without repeating what their top level does."""

from __future__ import annotations

import io
import os
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any
from zipimport import zipimporter

from scrapy_offparse._state import origins
from scrapy_offparse._state.refusal import refuse

_WRITING = os.O_WRONLY | os.O_RDWR
_FORBIDDEN = {
    "os.remove": "removes a file",
    "os.rename": "renames a file",
    "os.system": "runs a command",
    "os.truncate": "truncates a file",
    "shutil.rmtree": "removes a folder",
    "socket.connect": "opens a connection",
    "sqlite3.connect": "opens a database",
    "subprocess.Popen": "runs a command",
}
_importing = threading.local()


@dataclass(frozen=True)
class Modules:
    """Where the crawling process found the user's modules."""

    packages: frozenset[str]
    files: dict[str, tuple[str, int | None]]
    """Path and modification time. ``scrapy runspider`` leaves no trace of them in sys.path."""
    unimportable: list[str]

    @classmethod
    def survey(cls, packages: frozenset[str]) -> Modules:
        files, unimportable = {}, []
        for name, module in origins.user_modules().items():
            if not origins.is_importable(name):
                unimportable.append(name)
            elif (path := vars(module).get("__file__") or "").endswith(".py"):
                files[name] = (os.path.abspath(path), _modified(path))
        return cls(packages, files, unimportable)

    def install(self) -> None:
        origins.claim_packages(self.packages)
        for name in self.unimportable:
            sys.modules[name] = ModuleType(name)  # filled by what each job is lent
        sys.meta_path.insert(0, self)
        with suppress(OSError):
            tempfile.gettempdir()  # its first call writes a probe, which the guard would stop
        sys.addaudithook(_guard)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.files:
            return None
        file, modified = self.files[name]
        if _modified(file) != modified:
            refuse(f"uses {name}, whose file has changed since the crawl began")
        return spec_from_file_location(name, file, loader=_Loader(name, file))


def _modified(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:  # in an egg
        return None


class _Loader(SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        if path == self.path and not os.path.exists(path):
            return zipimporter(os.path.dirname(path)).get_data(path)
        return super().get_data(path)

    def exec_module(self, module: ModuleType) -> None:
        outer = getattr(_importing, "module", None)
        _importing.module = module.__name__
        try:
            # The crawling process has printed it all once already.
            with redirect_stdout(_nowhere()), redirect_stderr(_nowhere()):
                super().exec_module(module)
        finally:
            _importing.module = outer


def _nowhere() -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(), errors="replace")


def _guard(event: str, args: tuple[Any, ...]) -> None:
    if event != "open" and event not in _FORBIDDEN:
        return
    module = getattr(_importing, "module", None)
    if module is None or _is_a_library_importing():
        return
    if event != "open":
        refuse(f"uses {module}, which {_FORBIDDEN[event]} when it is imported")
    if args[2] & _WRITING and not isinstance(args[0], int) and args[0] != os.devnull:
        refuse(f"uses {module}, which opens {args[0]} for writing when it is imported")


def _is_a_library_importing() -> bool:
    """Libraries are made to be imported by many processes, and Python writes bytecode files."""
    frame: Any = sys._getframe(2)
    if "importlib" in frame.f_code.co_filename:
        return True
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return bool(frame) and not origins.is_user_module(frame.f_globals.get("__name__", ""))
