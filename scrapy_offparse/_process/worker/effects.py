"""Stops a job before it has an effect outside the process, so that it can be discarded unseen.

Python announces such effects as audit events. An event that isn't known to be harmless counts.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from scrapy_offparse._analysis import origins
from scrapy_offparse._process.worker import imports
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._state import files
from scrapy_offparse._state.stopping import NeedsReactor, refusals, refuse

HARMLESS_EVENTS = (
    *("import", "exec", "compile", "marshal.", "object.", "builtins.id", "sys.", "cpython."),
    *("code.__new__", "function.__new__", "array.__new__", "gc.get_referents", "pickle."),
    *("os.listdir", "os.scandir", "os.walk", "os.fwalk", "os.getxattr", "os.listxattr", "glob."),
    *("os.add_dll_directory", "pathlib.Path.", "time.sleep", "mmap.__new__", "msvcrt."),
    *("winreg.Open", "winreg.Query", "winreg.Enum", "winreg.Connect", "winreg.Expand"),
    *("socket.__new__", "socket.gethostname", "socket.getservby", "urllib.Request"),
    # These go on to events of their own.
    *("shutil.copy", "shutil.move", "shutil.make_archive", "shutil.unpack_archive"),
)
_ON_PATHS = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.chmod", "os.utime"), 1),
    "os.truncate": 1,
    "shutil.rmtree": 1,
    "open": 1,
    "os.rename": 2,
}
WORDS = {
    "open": "writes a file",
    "os.mkdir": "makes a folder",
    "os.remove": "removes a file",
    "os.rename": "renames a file",
    "os.truncate": "truncates a file",
    "shutil.rmtree": "removes a folder",
    "sqlite3.connect": "opens a database",
    **dict.fromkeys(("socket.connect", "socket.getaddrinfo"), "opens a connection"),
    **dict.fromkeys(("os.system", "subprocess.Popen", "os.posix_spawn"), "runs a command"),
    **dict.fromkeys(
        ("_thread.start_new_thread", "_thread.start_joinable_thread"), "starts a thread"
    ),
}
# Repeating the rest at the top level of a module, as with makedirs(exist_ok=True), does no harm.
_NOT_AT_IMPORT = (
    WORDS.keys()
    - {"os.mkdir", "socket.getaddrinfo"}
    - {event for event in WORDS if event.startswith("_thread")}
)
STARTS_THREAD = Reason(Cause.EFFECT, "starts a thread")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class _Thread(threading.local):
    runs_jobs = False
    is_stray = False


class Effects:
    def __init__(self) -> None:
        self.thread = _Thread()
        self.is_marked = self.forbids_threads = False
        self.happened = self.sets_environment = False
        self.read: dict[str, files.Signature] = {}
        self._temporary: list[str] = []
        self._harmless: set[str] = set()
        with suppress(OSError):
            tempfile.gettempdir()  # its first call writes a probe
        harmless, judge = self._harmless, self._judge

        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event not in harmless:
                judge(event, args)

        sys.addaudithook(hook)
        threading.setprofile(self._on_new_thread)

    def _on_new_thread(self, *_: Any) -> None:
        """Before 3.12 Python doesn't announce a thread. It then runs, but can have no effect."""
        sys.setprofile(None)
        if self.forbids_threads and not threading.current_thread().name.startswith("offparse"):
            self.thread.runs_jobs = self.thread.is_stray = True
            refusals.append(NeedsReactor(STARTS_THREAD))

    def _judge(self, event: str, args: tuple[Any, ...]) -> None:
        if event.startswith(HARMLESS_EVENTS):
            return self._harmless.add(event)
        if event == "open" and only_reads(*args):
            return self._note_read(args[0])
        module = imports.is_importing()
        if not (module or self.thread.runs_jobs) or _is_a_library_importing():
            return
        if module:
            return _at_import(module, event, args)
        if event in ("os.putenv", "os.unsetenv"):
            self.sets_environment |= _is_called_by_the_user()
            if not self.is_marked:
                refuse(Cause.CANNOT_COMMIT, "changes os.environ")
        if self.is_marked and not self.thread.is_stray:
            self.happened = True
        elif event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            self._temporary.append(os.path.abspath(os.fsdecode(args[0])))
        elif not self._is_on_own_files(event, args):
            refuse(Cause.EFFECT, WORDS.get(event) or f"calls {event}")

    def _note_read(self, path: Any) -> None:
        if self.thread.runs_jobs and isinstance(path, str | bytes | os.PathLike):
            path = os.path.abspath(os.fsdecode(path))
            if files.is_state(path) and path not in self.read and not self._is_own(path):
                self.read[path] = files.signature(path)

    def _is_on_own_files(self, event: str, args: tuple[Any, ...]) -> bool:
        caller = sys._getframe(3).f_globals.get("__name__")
        # rmtree() has been judged by its root, and tempfile opens nothing but what it has made.
        if (caller, event) in (("shutil", "os.remove"), ("shutil", "os.rmdir")) and args[1] != -1:
            return True
        if caller == "tempfile" and event in ("open", "_winapi.CreateFile"):
            return True
        paths = args[: _ON_PATHS.get(event, 0)]
        return bool(paths) and all(map(self._is_own, paths))

    def _is_own(self, path: Any) -> bool:
        if isinstance(path, int):  # its opening was judged
            return path > 2
        path = os.path.abspath(os.fsdecode(path))
        return any(path == own or path.startswith(own + os.sep) for own in self._temporary)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """For our own work on the thread that runs jobs."""
        self.thread.runs_jobs = False
        try:
            yield
        finally:
            self.thread.runs_jobs = True

    def clear_up(self) -> bool:
        """Remove the temporary files that a job has left, and say whether there were any."""
        left = [path for path in self._temporary if os.path.lexists(path)]
        for path in left:
            with suppress(OSError), self.allowed():
                shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)
        self._temporary.clear()
        return bool(left)


def only_reads(path: Any, mode: Any, flags: int) -> bool:
    is_open_already = isinstance(path, int) and path > 2
    return not flags & _WRITING or is_open_already or path == os.devnull


def _at_import(module: str, event: str, args: tuple[Any, ...]) -> None:
    if event in _NOT_AT_IMPORT:
        action = f"opens {args[0]} for writing" if event == "open" else WORDS[event]
        refuse(Cause.WOULD_DIFFER, f"uses {module}, which {action} when it is imported")


def _is_called_by_the_user() -> bool:
    frame: Any = sys._getframe(3)
    while frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return origins.is_user_module(frame.f_globals.get("__name__") or "builtins")


def _is_a_library_importing() -> bool:
    """Libraries are made to be imported by many processes, and Python writes bytecode files."""
    frame: Any = sys._getframe(3)
    if "importlib" in frame.f_code.co_filename:
        return True
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    is_imported = bool(frame and frame.f_back) and "importlib" in frame.f_back.f_code.co_filename
    return is_imported and not origins.is_user_module(frame.f_globals.get("__name__", ""))
