"""Tells whether the program's threads allow a fork, and keeps them from starting again in it."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scrapy_offparse import _tuning

_WAITING = {
    ("threading", "wait"),
    ("selectors", "select"),
    ("concurrent.futures.thread", "_worker"),
}


class OtherThreads:
    """A library's fork handler may wait for ever for a thread that is inside that library."""

    def __init__(self) -> None:
        self._clocks: dict[int, int] = {}

    def one_at_work(self) -> str | None:
        """Its name. A thread is idle if it sleeps in a known wait, or has since the last call."""
        threads = {each.native_id: each for each in threading.enumerate()}
        ids = set(map(int, os.listdir("/proc/self/task"))) - {threading.get_native_id()}
        last, before = self._clocks, {n: _clock(n) for n in ids}
        running = set(filter(_is_running, ids))
        # Reading files lets other threads run. Nothing from here to the fork does.
        self._clocks, frames = {n: _clock(n) for n in ids}, sys._current_frames()
        # Meanwhile a thread that was starting has told its id, and one that was ending is gone.
        threads |= {each.native_id: each for each in threading.enumerate()}
        for number, clock in self._clocks.items():
            thread = threads.get(number)
            is_gone = not clock and number not in running
            if is_gone or (thread and "offparse" in thread.name):
                continue
            frame = frames.get(thread.ident or 0) if thread else None
            waits = not frame or (frame.f_globals.get("__name__"), frame.f_code.co_name) in _WAITING
            has_slept = clock == before[number] and (waits or clock == last.get(number))
            if number in running or not has_slept:
                return thread.name if thread else "of a compiled library"
        return None


def _clock(thread: int) -> int:
    """Its CPU time. Linux makes a thread's clock from its id."""
    with suppress(OSError):  # it has ended
        return time.clock_gettime_ns(~thread << 3 | 6)
    return 0


def _is_running(thread: int) -> bool:
    with suppress(OSError):
        status = Path(f"/proc/self/task/{thread}/stat").read_bytes()
        return status.rpartition(b")")[2].split()[0] in (b"R", b"D")
    return False


@contextmanager
def not_restarted() -> Iterator[None]:
    """Around a fork. A thread that a fork hook starts would repeat its original's work."""
    parent, profile = os.getpid(), threading.getprofile()

    def end_in_a_fork(*_: object) -> None:
        sys.setprofile(profile)
        if os.getpid() != parent:
            raise SystemExit

    threading.setprofile(end_in_a_fork)
    try:
        yield
    finally:
        for thread in threading.enumerate() if os.getpid() != parent else ():
            if thread is not threading.current_thread():
                thread.join(_tuning.WORKER_EXIT)
        threading.setprofile(profile)
