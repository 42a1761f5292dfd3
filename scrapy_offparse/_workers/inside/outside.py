"""Stops a job before it reaches outside the process, so that it can be discarded unseen.

In a fork the kernel has the last word (`seal`). The guards here come first because they cost no
worker, and in a fresh interpreter they are all there is.
"""

from __future__ import annotations

import gc
import io
import os
import sys
import threading
import zoneinfo
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from scrapy_offparse import _gates
from scrapy_offparse._compat import installed_files, runtime
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._workers.inside import imports

_COMPUTING = (
    *("import", "exec", "compile", "marshal.", "object.", "builtins.id", "sys.", "cpython."),
    *("code.__new__", "function.__new__", "array.__new__", "gc.get_referents", "pickle."),
    *("socket.gethostname", "urllib.Request", "ctypes.get_errno"),
)
_LOOKING = (
    *("os.listdir", "os.scandir", "os.walk", "os.fwalk", "os.getxattr", "os.listxattr", "glob."),
    *("os.add_dll_directory", "pathlib.Path.", "time.sleep", "mmap.__new__", "msvcrt."),
    *("winreg.Open", "winreg.Query", "winreg.Enum", "winreg.Connect", "winreg.Expand"),
    *("socket.__new__", "socket.getservby", _gates.LOOK, _gates.WAIT),
    # These go on to events of their own.
    *("shutil.copy", "shutil.move", "shutil.make_archive", "shutil.unpack_archive"),
)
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
}
# Repeating the rest at the top level of a module, as with makedirs(exist_ok=True), does no harm.
_NOT_AT_IMPORT = WORDS.keys() - {"os.mkdir", "socket.getaddrinfo"}
_MORE_WORDS = {
    **dict.fromkeys(("os.listdir", "os.scandir", _gates.LOOK), "looks at a file or folder"),
    **dict.fromkeys(("tempfile.mkstemp", "tempfile.mkdtemp"), "makes a temporary file"),
    **dict.fromkeys(("time.sleep", _gates.WAIT), "waits"),
    "socket.__new__": "opens a connection",
    _gates.THREAD: "starts a thread",
}
# The first serves a read, and the second searches the heap.
_OUR_OWN = installed_files.__name__, runtime.__name__
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class _Thread(threading.local):
    runs_jobs = False


class Effects:
    def __init__(self, before_acting: Callable[[], None], *, is_marked: bool) -> None:
        """``before_acting`` is the last chance to stop marked work and still run it again."""
        self._before_acting = before_acting
        self.thread = _Thread()
        self.happened = self.sets_environment = False
        """By marked work, which alone may have effects."""
        self._is_marked, self._may_keep_a_file = is_marked, False
        self._positions: dict[int, object] = {}
        self._harmless: set[str] = set()
        harmless, judge = self._harmless, self._judge

        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event not in harmless:
                try:
                    judge(event, args)
                except Exception as error:  # which the job would take for the call's own
                    refuse(Cause.EFFECT, f"calls {event}", error=error)

        sys.addaudithook(hook)

    def flush_kept_files(self) -> None:
        """After marked work. A worker ends without closing any, and may be killed."""
        if not self._may_keep_a_file:
            return
        before, self._positions = self._positions, {}
        self.thread.runs_jobs = False  # the search has an audit event
        files = [each for each in gc.get_objects() if issubclass(type(each), _BUFFERED)]
        self.thread.runs_jobs = True
        # Text first, which goes on into its buffer.
        for file in sorted(files, key=lambda each: not isinstance(each, io.TextIOWrapper)):
            with suppress(ValueError):  # it is closed or detached
                if file.writable():
                    file.flush()
                    self._positions[id(file)] = file.tell() if file.seekable() else object()
        # Writing to a file that is open already has no audit event.
        self.happened |= self._positions != before
        self._may_keep_a_file = bool(self._positions)

    def _judge(self, event: str, args: tuple[Any, ...]) -> None:
        if event.startswith(_COMPUTING):
            return self._harmless.add(event)
        if sys._getframe(2).f_globals.get("__name__") in _OUR_OWN:
            return
        only_looks = event.startswith(_LOOKING) or (event == "open" and only_reads(*args))
        if module := imports.is_importing():
            if event in _NOT_AT_IMPORT and not only_looks and not _is_a_library_importing():
                action = f"opens {args[0]} for writing" if event == "open" else WORDS[event]
                refuse(Cause.WOULD_DIFFER, f"uses {module}, which {action} when it is imported")
            return
        if not self.thread.runs_jobs or _is_a_library_importing():
            return
        sets_environment = event in ("os.putenv", "os.unsetenv")
        if self._is_marked:
            if not (self.happened or only_looks):
                self._before_acting()
                self.happened = True
            self._may_keep_a_file |= event == "open" and not only_looks
            self.sets_environment |= sets_environment and _is_called_by_the_user()
        elif sets_environment:
            refuse(Cause.CANNOT_COMMIT, "changes os.environ")
        elif not (only_looks and args and _is_code_or_its_data(args[0])):
            if event == "open" and only_looks:
                refuse(Cause.EFFECT, "reads a file", about=str(args[0]))
            refuse(Cause.EFFECT, WORDS.get(event) or _MORE_WORDS.get(event) or f"calls {event}")


def only_reads(path: Any, mode: Any, flags: int) -> bool:
    is_open_already = isinstance(path, int) and path > 2
    return not flags & _WRITING or is_open_already or path == os.devnull


def _is_code_or_its_data(path: Any) -> bool:
    frame: Any = sys._getframe(3)
    while frame and frame.f_globals is not vars(origins):
        frame = frame.f_back
    if frame:  # we are finding out whose a module is
        return True
    return isinstance(path, str | os.PathLike) and is_installed(os.path.abspath(path))


def is_installed(path: str) -> bool:
    """Whether it is part of Python, of a package or of the time zones, which no crawl changes."""
    path = os.path.join(os.path.normpath(path), "")
    folders = *origins.library_folders(), *zoneinfo.TZPATH, "/etc/localtime"
    return path.startswith(folders)


def _is_called_by_the_user() -> bool:
    frame: Any = sys._getframe(3)
    while frame.f_globals.get("__name__") in ("os", "collections.abc", _gates.__name__):
        frame = frame.f_back
    return origins.is_user_module(frame.f_globals.get("__name__") or "builtins")


def _is_a_library_importing() -> bool:
    """Libraries are made to be imported by many processes, and Python writes bytecode files."""
    frame: Any = sys._getframe(3)
    frame = frame.f_back if frame.f_globals is vars(_gates) else frame
    if "importlib._bootstrap" in frame.f_code.co_filename:
        return True
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    is_imported = bool(frame and frame.f_back) and "importlib" in frame.f_back.f_code.co_filename
    return is_imported and not origins.is_user_module(frame.f_globals.get("__name__", ""))
