"""The main loop of a worker process."""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from typing import IO, Any

import psutil

from scrapy_offparse._process.wire import channel, plain
from scrapy_offparse._process.wire.messages import Refused, Setup
from scrapy_offparse._process.worker.job import Runner
from scrapy_offparse._state.refusal import NeedsReactor, on_ignored

# lxml keeps every tag and attribute name that a thread has met until that thread ends.
_JOBS_PER_THREAD = 100
_BYTES_PER_THREAD = 16 << 20
_STACK_BYTES = 16 << 20  # no less than a main thread has; macOS gives others 512 KB
_JOBS_PER_SAMPLE = 20
# Collecting is far cheaper between jobs, when little is left to visit.
_ALLOCATIONS_IN_A_JOB = 100_000
_NICENESS = 5  # with every core busy, the reactor must not be the one that waits
_PR_SET_PDEATHSIG = 1


def main(incoming: int, outgoing: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        # A service manager signals every process, and the crawl needs us for its graceful stop.
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        # Elsewhere the closing pipe ends us, unless C code that holds the GIL is stuck.
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError, AttributeError):
        os.nice(_NICENESS)
    with suppress(OSError, RuntimeError):
        faulthandler.enable()
    with open(incoming, "rb") as reader, open(outgoing, "wb") as writer:
        _Server(reader, writer).serve()


class _Server:
    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._writer = writer
        self._jobs: SimpleQueue[list[bytes]] = SimpleQueue()
        self._answers: SimpleQueue[list[bytes]] = SimpleQueue()
        self._asking = threading.Lock()
        self._process = psutil.Process()
        self._is_announced = False
        self._peak: int | None = None
        self._memory = 0
        threading.Thread(target=self._read, args=(reader,), daemon=True).start()

    def _read(self, reader: IO[bytes]) -> None:
        with suppress(EOFError, OSError):
            while True:
                kind, *parts = channel.receive(reader)
                if kind == channel.ANSWER:
                    self._answers.put(parts)
                else:
                    self._jobs.put(parts)
                del parts
        os._exit(0)

    def _ask(self, question: bytes) -> list[bytes]:
        with self._asking:
            channel.send(self._writer, [channel.QUESTION, question])
            return self._answers.get()

    def _send_chunk(self, *parts: bytes) -> None:
        with self._asking:
            channel.send(self._writer, [channel.CHUNK, *parts])

    def _abandon(self, runner: Runner, refusal: NeedsReactor) -> None:
        if runner.is_in_job:
            runner.effects.clear_up()
            runner.effects.thread.runs_jobs = False
            result = plain.dumps(Refused.of(refusal))
            usage = channel.USAGE.pack(self._memory, 0.0, channel.SPOILT, False)
            with self._asking:
                channel.send(self._writer, [channel.RESULT, result, b"", usage])
                os._exit(0)

    def serve(self) -> None:
        try:
            setup: Setup = plain.loads(self._jobs.get()[0])
            sys.argv = setup.argv
            runner = Runner(setup, self._ask, self._send_chunk)
            for name in setup.preload:
                with suppress(BaseException):  # the first job to need it reports why
                    import_module(name)
            sys.unraisablehook = _unraisable
            on_ignored.append(partial(self._abandon, runner))
            gc.freeze()
            gc.set_threshold(_ALLOCATIONS_IN_A_JOB)
            gc.enable()
            threading.stack_size(_STACK_BYTES)
            channel.send(self._writer, [channel.READY])
            while True:
                thread = threading.Thread(
                    target=self._work, args=(runner, setup.max_memory), name="offparse-job"
                )
                thread.start()
                thread.join()
        except BaseException:
            _die()

    def _resident(self, *, is_due: bool) -> int:
        """Reading it takes a while, and unless the peak has risen it has set no record."""
        peak = _peak_memory()
        if is_due or peak is None or peak != self._peak:
            self._peak, self._memory = peak, self._process.memory_info().rss
        return self._memory

    def _work(self, runner: Runner, max_memory: int) -> None:
        jobs = size = 0
        runner.effects.thread.runs_jobs = True
        try:
            while jobs < _JOBS_PER_THREAD and size < _BYTES_PER_THREAD:
                parts = self._jobs.get()
                if not self._is_announced:
                    channel.send(self._writer, [channel.STARTED])
                start = time.thread_time()
                jobs, size = jobs + 1, size + len(parts[3])
                result = runner.run(*parts)
                del parts
                memory = self._resident(is_due=jobs % _JOBS_PER_SAMPLE == 1)
                retiring = channel.SPOILT if runner.is_spoilt else int(0 < max_memory < memory)
                self._is_announced = not retiring and not self._jobs.empty()
                seconds = time.thread_time() - start
                usage = channel.USAGE.pack(memory, seconds, retiring, self._is_announced)
                channel.send(self._writer, [channel.RESULT, *result, usage])
                del result
                if retiring:
                    runner.effects.thread.runs_jobs = False
                    os._exit(0)
                gc.collect(1)
            gc.collect()
        except BaseException:  # the pool sees the death, and tries the job again
            runner.effects.thread.runs_jobs = False
            _die()


def _peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _unraisable(details: Any) -> None:
    if not isinstance(details.exc_value, NeedsReactor):  # from a finaliser that was stopped
        sys.__unraisablehook__(details)


def _die() -> None:
    if not isinstance(sys.exc_info()[1], BrokenPipeError):
        traceback.print_exc(file=sys.__stderr__)
    os._exit(1)
