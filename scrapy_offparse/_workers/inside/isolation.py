"""Cuts a forked worker off from all that it shares with the crawling process."""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import logging
import mmap
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from scrapy_offparse._compat import runtime, sqlite
from scrapy_offparse._guards.libraries import crawl_objects
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause

_MAP_FIXED = 0x10
_inherited: list[object] = []
"""What we take out of use. Its finalisers are for the crawling process to run."""


class Descriptors:
    """Every inherited descriptor leads to a file in memory, where a write to one shows.

    Closing them would free their numbers, and an inherited object could then write to a new file.
    """

    def __init__(self, kept: set[int], *, is_marked: bool) -> None:
        """Only marked work may print below Python, since it never runs twice."""
        inherited = set(map(int, os.listdir("/proc/self/fd"))) - kept
        inherited = set(filter(_is_open, inherited)) | {0, 1, 2}
        self.stderr = os.dup(2) if _is_open(2) else os.open(os.devnull, os.O_WRONLY)
        inherited -= {n for n in (1, 2) if is_marked and _is_open(n)}
        memory = _empty_file(b"offparse-trap")
        self.trap = os.open(f"/proc/self/fd/{memory}", os.O_WRONLY | os.O_APPEND)
        os.close(memory)
        for number in inherited:
            os.dup2(self.trap, number, inheritable=number < 3)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self._size = 0

    def were_written(self) -> bool:
        """Since the last call."""
        before, self._size = self._size, os.lseek(self.trap, 0, os.SEEK_END)
        return self._size != before


def _empty_file(name: bytes) -> int:
    """A Python that was built for an old C library, as conda's is, lacks ``os.memfd_create``."""
    descriptor: int = ctypes.CDLL(None).memfd_create(name, 0)
    if descriptor < 0:
        raise OSError("no file can be made in memory")
    return descriptor


def _is_open(descriptor: int) -> bool:
    with suppress(OSError):
        return bool(os.fstat(descriptor))
    return False


def isolate(pipes: tuple[int, int], loop: object, *, is_marked: bool) -> Descriptors:
    os.setsid()
    sys.setprofile(None)
    sys.set_asyncgen_hooks(None, None)  # the event loop's
    descriptors = Descriptors(set(pipes), is_marked=is_marked)
    _reset_signals()
    # A C stack would be read from files, and the crash taken for a job that was only stopped.
    options: Any = {"c_stack": False} if sys.version_info >= (3, 14) else {}
    faulthandler.enable(descriptors.stderr, **options)
    _bar_shared_memory()
    _replace_streams()
    _disable_databases()
    if is_marked:
        sqlite.part_from_the_parent()
    gc.callbacks.clear()
    gc.freeze()  # so inherited garbage is never finalised
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        _inherited.append([list(getattr(logger, name, ())) for name in ("handlers", "filters")])
    _disable_the_crawl(loop)
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()  # or marked work would draw the same numbers in each worker
    return descriptors


def _bar_shared_memory() -> None:
    """Put an empty file in its place, whose use ends the worker. A copy would hide a write."""
    libc = ctypes.CDLL(None)
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.mmap.restype = ctypes.c_void_p
    empty, flags = _empty_file(b"offparse-barred"), mmap.MAP_PRIVATE | _MAP_FIXED
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, rights = line.split()[:2]
        if rights[1:2] == b"w" and rights.endswith(b"s"):
            start, end = (int(address, 16) for address in span.split(b"-"))
            access = mmap.PROT_READ | mmap.PROT_WRITE
            if libc.mmap(start, end - start, access, flags, empty, 0) != start:
                raise OSError("shared memory can't be replaced")
    os.close(empty)
    libc.signal(signal.SIGBUS, libc._exit)  # which is given the number, and leaves no core file


def _reset_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(handler := signal.getsignal(number)):
            _inherited.append(handler)
            signal.signal(number, lambda *_: None)


def _replace_streams() -> None:
    _inherited.extend((sys.stdin, sys.stdout, sys.stderr))
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    for number, name in enumerate(("stdout", "stderr"), 1):
        setattr(sys, name, open(number, "w", 1, errors="backslashreplace", closefd=False))  # noqa: SIM115


def _disable_databases() -> None:
    """Ending a transaction removes its journal by name, whatever has become of the descriptors."""
    if module := sys.modules.get("sqlite3"):
        for connection in runtime.instances_of(module.Connection):
            _inherited.append(connection)
            with suppress(module.Error):  # closed, or another thread's and so unusable
                connection.set_authorizer(_use_of_a_database)


def _use_of_a_database(*_: object) -> NoReturn:
    refuse(Cause.NEEDS_CRAWLER, "uses a database of the crawling process")


def _disable_the_crawl(loop: object) -> None:
    """A job is given stand-ins, but a library may still hold the real ones."""

    def stop(self: object, name: str) -> Any:
        if name == "__class__":
            return type(self)
        refuse(Cause.NEEDS_CRAWLER, f"reaches the crawl's {type(self).__name__} through a library")

    cls: Any
    for cls in crawl_objects.CLASSES:
        cls.__getattribute__ = stop
    for each in filter(None, (runtime.remove_reactor(), loop)):
        _inherited.append(each)
        members = {"__getattribute__": stop, "__slots__": ()}
        with suppress(TypeError):
            each.__class__ = type(type(each).__name__, (type(each),), members)
