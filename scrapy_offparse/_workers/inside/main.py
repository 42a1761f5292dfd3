"""The main loop of a worker process."""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import itertools
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import IO, Any, NoReturn

import psutil

from scrapy_offparse import _gates
from scrapy_offparse._compat import seal
from scrapy_offparse._guards.stopping import NeedsReactor, on_ignored, refusals, refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._trees.heaps import use_no_fast_bins
from scrapy_offparse._workers.inside import isolation
from scrapy_offparse._workers.inside.attempts import Attempts
from scrapy_offparse._workers.inside.isolation import Descriptors
from scrapy_offparse._workers.inside.job import Runner
from scrapy_offparse._workers.inside.outside import is_installed
from scrapy_offparse._workers.wire import channel, plain
from scrapy_offparse._workers.wire.messages import Refused, Setup

if sys.platform == "linux":
    import fcntl
    import resource
    import termios

# lxml keeps every tag and attribute name that it has met, and a fork comes to share less and less.
_JOBS_PER_WORKER, _BYTES_PER_WORKER = 5000, 1 << 30
_JOBS_PER_COLLECTION = 100
_PEAK_STEP_KB = 8 << 10
_JOBS_PER_SAMPLE = 50
# Collecting is far cheaper between jobs, when little is left to visit.
_ALLOCATIONS_IN_A_JOB = 100_000
_NICENESS = 5  # with every core busy, the reactor must not be the one that waits
_PR_SET_PDEATHSIG = 1


def forked(
    inherited: Mapping[str, Any], loop: object, is_marked: bool, incoming: int, outgoing: int
) -> None:
    """``inherited`` holds the stages' owners."""
    descriptors = isolation.isolate((incoming, outgoing), loop, is_marked=is_marked)
    _gates.install_for_threads()
    main(incoming, outgoing, inherited, descriptors)


def main(
    incoming: int,
    outgoing: int,
    inherited: Mapping[str, Any] | None = None,
    descriptors: Descriptors | None = None,
) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        # A service manager signals every process, and the crawl needs us for its graceful stop.
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        # Elsewhere the closing pipe ends us, unless C code that holds the GIL is stuck.
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    use_no_fast_bins()
    with suppress(OSError, AttributeError):
        os.nice(_NICENESS)
    if not descriptors:
        with suppress(OSError, RuntimeError):
            faulthandler.enable(2)
    with open(incoming, "rb", buffering=0) as reader, open(outgoing, "wb") as writer:
        _Server(reader, writer, descriptors).serve(inherited or {})


class _Inbox:
    """A fork reads its pipe on demand, since a sealed worker can have no second thread.

    A fresh interpreter reads in a thread, and so ends with the crawl even while a job runs.
    """

    def __init__(self, reader: IO[bytes], *, has_thread: bool) -> None:
        self.descriptor = reader.fileno()
        self._jobs: deque[list[bytes]] = deque()
        self._receive: Callable[[], list[bytes]] = partial(channel.receive, reader)
        self._read: SimpleQueue[list[bytes]] | None = None
        if has_thread:
            self._read = SimpleQueue()
            threading.Thread(target=self._pump, args=(self._receive,), daemon=True).start()
            self._receive = self._read.get

    def _pump(self, receive: Callable[[], list[bytes]]) -> None:
        try:
            while self._read:
                self._read.put(receive())
        except BaseException as error:
            os._exit(0 if isinstance(error, EOFError) else channel.OUR_FAULT)

    def job(self) -> list[bytes]:
        return (self._jobs.popleft() if self._jobs else self._receive())[1:]

    def answer(self) -> list[bytes]:
        while (message := self._receive())[0] != channel.ANSWER:
            self._jobs.append(message)
        return message[1:]

    def has_job(self) -> bool:
        if sys.platform != "linux" or self._read:
            return bool(self._jobs or (self._read and self._read.qsize()))
        return bool(self._jobs) or any(fcntl.ioctl(self.descriptor, termios.FIONREAD, bytes(4)))


class _Server:
    def __init__(
        self, reader: IO[bytes], writer: IO[bytes], descriptors: Descriptors | None
    ) -> None:
        self._descriptors = descriptors
        self._writer = writer
        self._inbox = _Inbox(reader, has_thread=descriptors is None)
        self._asking = threading.RLock()
        self._smaps = os.open("/proc/self/smaps_rollup", os.O_RDONLY) if descriptors else None
        self._is_announced = False
        self._peak = 0
        self._memory = 0

    def _ask(self, question: bytes) -> list[bytes]:
        with self._asking:
            channel.send(self._writer, [channel.QUESTION, question])
            return self._inbox.answer()

    def _abandon(self, refusal: NeedsReactor) -> NoReturn:
        """For a job that can't be unwound."""
        result = plain.dumps(Refused.of(refusal))
        usage = channel.USAGE.pack(self._memory, 0.0, time.process_time(), channel.SPOILT, False)
        with self._asking:
            channel.send(self._writer, [channel.RESULT, result, b"", usage])
            os._exit(0)

    def _stop(self, runner: Runner, attempt: str) -> NoReturn:
        """The kernel has refused a system call, which must never return."""
        try:
            if runner.is_in_job:
                refuse(Cause.EFFECT, attempt)
        except NeedsReactor:
            self._abandon(refusals[0])
        finally:
            os._exit(channel.STOPPED)

    def serve(self, inherited: Mapping[str, Any]) -> None:
        runner = None
        try:
            setup: Setup = plain.loads(self._inbox.job()[0])
            sys.argv = setup.argv
            runner = Runner(setup, self._ask, inherited)
            sys.unraisablehook = _unraisable
            on_ignored.append(
                lambda refusal: runner and runner.is_in_job and self._abandon(refusal)
            )
            gc.freeze()
            gc.set_threshold(_ALLOCATIONS_IN_A_JOB)
            gc.enable()
            if self._descriptors and self._smaps and not setup.is_marked:
                readable = [self._inbox.descriptor, self._smaps, self._descriptors.trap]
                seal.apply(readable, partial(self._stop, runner), is_installed)
            channel.send(self._writer, [channel.READY])
            self._work(runner, setup.max_memory)
        except BaseException as error:
            if runner:
                runner.effects.thread.runs_jobs = False
            if isinstance(error, EOFError | BrokenPipeError):
                os._exit(0)
            if not isinstance(error, OSError | MemoryError):  # which the pool reports
                stderr = self._descriptors.stderr if self._descriptors else 2
                os.write(stderr, traceback.format_exc().encode(errors="backslashreplace"))
        finally:
            os._exit(channel.OUR_FAULT)

    def _own_memory(self, *, is_due: bool) -> int:
        """Reading it takes a while, and unless the peak has risen it has set no record."""
        peak = _peak_memory_kb()
        if is_due or peak is None or peak > self._peak + _PEAK_STEP_KB:
            self._peak = peak or 0
            if self._smaps is None:
                self._memory = psutil.Process().memory_info().rss
            else:  # a fork's resident size includes all that it shares with the crawling process
                sizes = re.findall(rb"Private_\w+: +(\d+) kB", os.pread(self._smaps, 4096, 0))
                self._memory = sum(map(int, sizes)) << 10
        return self._memory

    def _work(self, runner: Runner, max_memory: int) -> None:
        start_over = partial(channel.send, self._writer, [channel.AGAIN])
        attempts, size = Attempts(runner, self._descriptors, start_over), 0
        for jobs in itertools.count(1):
            parts = self._inbox.job()
            if not self._is_announced:
                channel.send(self._writer, [channel.STARTED])
            start, size = time.thread_time(), size + len(parts[3])
            runner.effects.thread.runs_jobs = True
            result = attempts.run(*parts)
            runner.effects.thread.runs_jobs = False
            del parts
            memory = self._own_memory(is_due=jobs % _JOBS_PER_SAMPLE == 1)
            is_spoilt = (
                runner.side.is_spoilt or jobs >= _JOBS_PER_WORKER or size >= _BYTES_PER_WORKER
            )
            retiring = channel.SPOILT if is_spoilt else channel.FULL * (0 < max_memory < memory)
            self._is_announced = not retiring and self._inbox.has_job()
            usage = channel.USAGE.pack(
                memory,
                time.thread_time() - start,
                time.process_time(),
                retiring,
                self._is_announced,
            )
            channel.send(self._writer, [channel.RESULT, *result, usage])
            del result
            if retiring:
                os._exit(0)
            runner.effects.thread.runs_jobs = True  # for the finalisers of what the job has left
            gc.collect(1 if jobs % _JOBS_PER_COLLECTION else 2)


def _peak_memory_kb() -> int | None:
    if sys.platform != "linux":
        return None
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _unraisable(details: Any) -> None:
    if not isinstance(details.exc_value, NeedsReactor):  # from a finaliser that was stopped
        sys.__unraisablehook__(details)
