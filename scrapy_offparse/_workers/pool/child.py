"""One worker process, as its parent sees it: start it, talk to it, end it."""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import struct
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import IO

import psutil

from scrapy_offparse import _tuning
from scrapy_offparse._workers.pool.forking import Forked
from scrapy_offparse._workers.wire import channel

# A new interpreter, not multiprocessing, which would run __main__ again. The
# channel leaves descriptors 0 and 1 before any import can print.
_BOOTSTRAP = f"""\
import sys
stdout = int(sys.argv[1])
sys.path[:] = sys.argv[2:]
import gc, os
gc.disable()
sys.stdout.flush()
pipes = os.dup(0), os.dup(1)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(stdout, 1)
os.write(pipes[1], {channel.GREETING!r})
from scrapy_offparse import _gates
_gates.install()
from scrapy_offparse._workers.inside.main import main
main(*pipes)
"""
_PIPE_BYTES = 1 << 20
_WORKER_IS_GONE = (errno.EPIPE, errno.EINVAL)  # the second on Windows


class Child:
    def __init__(self, forked: Forked | None = None) -> None:
        """Starts a fresh interpreter, unless it is given a process."""
        self._process = forked or _spawn()
        self.is_forked = forked is not None
        self.pid = self._process.pid
        _tie_to_this_process(self.pid)
        assert self._process.stdin and self._process.stdout
        self._incoming = self._process.stdout
        self._outbox: SimpleQueue[Sequence[bytes] | None] = SimpleQueue()
        self._killed = False
        self.is_broken = False
        """Whether our end of a pipe has failed, for which no job is to blame."""
        self.cpu_seconds = 0.0
        for pipe in (self._process.stdin, self._incoming):
            _widen(pipe)
        # A write blocks for as long as the worker is stuck, so it gets a thread of its own.
        self._writer = threading.Thread(
            target=self._write, args=(self._process.stdin,), name="offparse-send", daemon=True
        )
        try:
            self._writer.start()
        except (RuntimeError, MemoryError):
            self.kill()
            self._process.wait()
            self._process.stdin.close()
            self._incoming.close()
            raise

    def send(self, *parts: bytes) -> None:
        self._outbox.put(parts)

    def _write(self, pipe: IO[bytes]) -> None:
        # The worker ends when its pipe closes, and the reading thread reports that.
        with suppress(OSError), pipe:
            try:
                while parts := self._outbox.get():
                    channel.send(pipe, parts)
                    del parts
            except (OSError, MemoryError) as error:
                self.is_broken |= getattr(error, "errno", None) not in _WORKER_IS_GONE

    def await_greeting(self) -> None:
        """Skip whatever a sitecustomize module printed before the channel was private."""
        while not self.is_forked and not (line := self._incoming.readline()).endswith(
            channel.GREETING
        ):
            if not line:
                raise EOFError

    def receive(self) -> list[bytes]:
        return channel.receive(self._incoming)

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def has_worked(self) -> bool:
        """Whether it may have used the CPU since the last call."""
        before = self.cpu_seconds
        with suppress(OSError, psutil.Error):
            process = psutil.Process(self.pid)
            # On Windows a virtual environment's python.exe only starts the real one.
            family = [process, *(process.children() if psutil.WINDOWS else ())]
            self.cpu_seconds = sum(sum(each.cpu_times()[:2]) for each in family)
            return self.cpu_seconds != before
        return True

    def waits_for_good(self) -> bool:
        """For a lock, and neither a time limit nor a thread of the job can end the wait."""
        folder = Path(f"/proc/{self.pid}")
        with suppress(OSError, IndexError, psutil.Error):
            time_limit = (folder / "syscall").read_text().split()[4]
            is_alone = psutil.Process(self.pid).num_threads() == 1
            return "futex" in (folder / "wchan").read_text() and time_limit == "0x0" and is_alone
        return False

    def is_stopped(self) -> bool:
        with suppress(OSError, psutil.Error):
            return not psutil.WINDOWS and psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False

    def hang_up(self) -> None:
        """The worker exits when its pipe closes."""
        self._outbox.put(None)

    def kill(self) -> None:
        """End the worker and whatever it started, which may hold its pipe open."""
        if not self._killed:
            self._killed = True
            with suppress(OSError):
                if sys.platform != "win32":
                    os.killpg(self.pid, signal.SIGKILL)
            with suppress(OSError):
                self._process.kill()  # a fork may not lead its group yet

    def reap(self) -> str:
        """Release everything, and say how the process ended."""
        self.hang_up()
        try:
            status = self._process.wait(_tuning.WORKER_EXIT)
        except subprocess.TimeoutExpired:
            self.kill()
            status = self._process.wait()
        self._killed = True  # the id may now go to another process
        self._writer.join(_tuning.WORKER_EXIT)
        self._incoming.close()
        with suppress(ValueError):
            return signal.Signals(-status).name
        return f"exit status {status}"


def _spawn() -> subprocess.Popen[bytes]:
    if getattr(sys, "frozen", False) or not sys.executable:
        raise OSError("this program has no Python interpreter to start")
    # Windows can't pass a descriptor, so there a worker's low-level output goes to stderr.
    passed = []
    if sys.platform != "win32":
        with suppress(OSError):
            passed.append(os.dup(1))
    options = ["-O"] * sys.flags.optimize + ["-X", f"utf8={sys.flags.utf8_mode}"]
    options += ["-B"] * sys.dont_write_bytecode
    arguments = [passed[0] if passed else 2, *sys.path]
    try:
        return subprocess.Popen(
            [sys.executable, *options, "-c", _BOOTSTRAP, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=passed,
            # Ctrl-C goes to a process group, and a graceful stop needs the workers alive.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    finally:
        for descriptor in passed:
            os.close(descriptor)


def _tie_to_this_process(pid: int) -> None:
    """Have Windows end the worker with us. One that is stuck in C code ignores its closing pipe."""
    if sys.platform == "win32":
        import _winapi

        with suppress(OSError):
            process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
            handles = map(ctypes.c_void_p, (_windows_job(), process))
            ctypes.windll.kernel32.AssignProcessToJobObject(*handles)
            _winapi.CloseHandle(process)


if sys.platform == "win32":

    @cache
    def _windows_job() -> int:
        """A job object that is never closed, and so kills its members when this process ends."""
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job: int = kernel.CreateJobObjectW(None, None)
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE alone.
        size = 144 if ctypes.sizeof(ctypes.c_void_p) == 8 else 112
        limits = struct.pack("16xI", 0x2000).ljust(size, b"\0")
        kernel.SetInformationJobObject(ctypes.c_void_p(job), 9, limits, size)
        return job


def _widen(pipe: IO[bytes]) -> None:
    """Let a whole page cross in one write. Only Linux can, and it is only for speed."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
