"""Forks a worker, which so starts with every patch, registry and hash seed of the crawl."""

from __future__ import annotations

import ctypes
import gc
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from scrapy_offparse import _tuning
from scrapy_offparse._compat import seal
from scrapy_offparse._workers.pool import thread_storage
from scrapy_offparse._workers.pool.other_threads import OtherThreads, not_restarted
from scrapy_offparse._workers.wire import channel

_ABOUT_THREADS = ("ignore", re.compile(".*use of fork"), DeprecationWarning, None, 0)


@cache
def is_possible() -> bool:
    """Only a fresh interpreter can be guarded where the kernel won't do that."""
    has_files = os.path.exists("/proc/self/smaps_rollup") and os.path.isdir("/proc/self/fd")
    return has_files and seal.is_possible() and hasattr(ctypes.CDLL(None), "memfd_create")


def replaced_primitive() -> str | None:
    """Under gevent and the like, the pool's threads could neither start nor wake each other."""
    needed: dict[str, object] = {
        "os.fork": getattr(os, "fork", os.getpid),
        "os.waitpid": os.waitpid,
        "queue.SimpleQueue": queue.SimpleQueue,
        "threading.get_ident": threading.get_ident,
    }
    green = (n for n, each in needed.items() if each.__module__.startswith(("gevent", "eventlet")))
    return next(green, None)


class NotNow(Exception):
    """A thread is at work. Its name is the text."""


class Forked:
    """As much of ``subprocess.Popen`` as a `Child` needs. To be made between two callbacks."""

    def __init__(self, main: Callable[[int, int], object], others: OtherThreads) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()  # or marked work could print what is buffered a second time
        with ExitStack() as childs, ExitStack() as ours:
            incoming, stdin = os.pipe()
            childs.callback(os.close, incoming)
            self.stdin = ours.enter_context(open(stdin, "wb"))
            stdout, outgoing = os.pipe()
            childs.callback(os.close, outgoing)
            self.stdout = ours.enter_context(open(stdout, "rb"))
            self.pid = _fork(lambda: main(incoming, outgoing), others)
            ours.pop_all()
        self._status: int | None = None
        self._lock = threading.Lock()

    def poll(self) -> int | None:
        with self._lock:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG) if self._status is None else (0, 0)
            except ChildProcessError:  # the program ignores SIGCHLD, or reaps any child
                pid, status = self.pid, 0
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
            return self._status

    def wait(self, timeout: float | None = None) -> int:
        start = time.monotonic()
        while (status := self.poll()) is None:
            if timeout is not None and time.monotonic() - start > timeout:
                raise subprocess.TimeoutExpired("a worker", timeout)
            time.sleep(_tuning.EXIT_POLL)
        return status

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def _fork(main: Callable[[], object], others: OtherThreads) -> int:
    with _paused():
        kept = thread_storage.hold()
        if thread := others.one_at_work():
            raise NotNow(thread)
        with not_restarted():
            pid = os.fork()
        if pid:
            return pid
        try:  # the child never returns into the crawl, nor runs its exit hooks
            main()
        finally:
            os._exit(channel.OUR_FAULT)
            del kept


@contextmanager
def _paused() -> Iterator[None]:
    """Until the child is cut off, it must run no signal handler and no finaliser."""
    collects = gc.isenabled()
    gc.disable()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    # The functions of the warnings module would have every warning shown once more.
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    filters.insert(0, _ABOUT_THREADS)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread has reset them
            filters.remove(_ABOUT_THREADS)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if collects:
            gc.enable()
