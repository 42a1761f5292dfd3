"""Supervises the worker processes: feeds them, times them, replaces them, retries their jobs.

It runs on threads of its own and knows only bytes, so a busy reactor neither starves a worker nor
makes one look late.
"""

from __future__ import annotations

import enum
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import IO, Protocol

from scrapy_offparse._process.parent.child import Child
from scrapy_offparse._process.wire import channel
from scrapy_offparse._stats import logger

_START_ATTEMPTS = 3
# Being killed from outside says little about whether a worker could have started.
_START_ATTEMPTS_IF_KILLED = 20
_START_SECONDS = 120.0
# How long pages wait for a first worker that is stuck, and for one that is merely slow.
_PATIENCE_IF_IDLE, _PATIENCE = 3.0, 15.0
_TICK_SECONDS = 0.1
# A longer gap between two ticks means that the whole crawl was stopped, as on a sleeping laptop.
_LONGEST_TICK = 0.5
# Sending a larger job ahead saves little, and it could be stuck behind a slow one.
_LARGEST_SENT_AHEAD = 1 << 20


class End(enum.Enum):
    DONE = enum.auto()
    CRASHED = enum.auto()
    TIMED_OUT = enum.auto()
    NOT_RUN = enum.auto()


@dataclass(eq=False)
class Shared:
    """Something that workers keep between jobs. Each gets the chunks that it hasn't had yet."""

    key: bytes
    chunks: list[bytes]


@dataclass(eq=False)
class Job:
    group: bytes
    shared: list[Shared]
    parts: list[bytes]
    on_end: Callable[[End], None] = field(init=False)
    on_question: Callable[[bytes, Callable[[bytes, list[Shared]], None], bool], None] = field(
        init=False
    )
    queued_at: float = field(default_factory=time.monotonic)
    waited: float = 0.0
    worked: float = 0.0
    memory: int = 0
    """Of all workers together, when the job ended."""
    deaths: list[str] = field(default_factory=list)
    unstarted: int = 0
    """How many workers were lost before they had begun it."""
    has_asked: bool = False
    result: list[bytes] = field(default_factory=list)
    spool: IO[bytes] | None = None
    spool_error: str | None = None

    def start_over(self) -> None:
        if self.spool:
            self.spool.close()
        self.spool, self.spool_error, self.has_asked = None, None, False

    def store(self, chunk: Sequence[bytes]) -> None:
        try:
            self.spool = self.spool or tempfile.TemporaryFile(prefix="offparse-")  # noqa: SIM115
            channel.send(self.spool, chunk)
        except OSError as error:
            self.spool_error = f"yields more than the temporary folder takes ({error})"


class Observer(Protocol):
    """Called from the pool's threads."""

    def worker_started(self) -> None: ...
    def worker_ended(self, why: str, how: str) -> None: ...
    def pool_failed(self, cause: str) -> None: ...


@dataclass(eq=False)
class _Worker:
    child: Child
    spent: float = 0.0
    """The time that it has had for its start, or for its first job."""
    idle: float = 0.0
    """How long it has been starting without using the CPU."""
    ready: bool = False
    has_begun: bool = False
    is_asking: bool = False
    jobs: deque[Job] = field(default_factory=deque)
    has: dict[bytes, tuple[Shared, int]] = field(default_factory=dict)
    memory: int = 0
    overdue: Job | None = None

    def updates(self, wanted: Sequence[Shared]) -> list[bytes]:
        """Key, whether it starts afresh, and data, for each chunk that the worker lacks."""
        parts = []
        for shared in wanted:
            had, count = self.has.get(shared.key, (None, 0))
            start, end = count if had is shared else 0, len(shared.chunks)
            self.has[shared.key] = shared, end
            for index in range(start, end):
                parts += [shared.key, b"" if index else b"new", shared.chunks[index]]
        return parts


class Pool:
    def __init__(self, timeout: float, setup: bytes, observer: Observer) -> None:
        self._timeout = timeout
        self._setup = setup
        self._observer = observer
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._queue: deque[Job] = deque()
        self._workers: list[_Worker] = []
        self._threads: list[threading.Thread] = []
        self._slots = 0
        self._is_late = False
        self.size = 0

    @property
    def ready(self) -> int:
        return sum(worker.ready for worker in list(self._workers))

    @property
    def backlog(self) -> int:
        """The jobs that no worker is running."""
        return len(self._queue) + sum(len(w.jobs) > 1 for w in list(self._workers))

    def grow_to(self, size: int) -> None:
        with self._lock:
            try:
                while self.size < size and not self._stopping.is_set():
                    self.size += 1
                    if not self._threads:
                        self._start(self._watch_clock)
                    self._start(self._keep_slot)
                    self._slots += 1
            except RuntimeError as error:
                self.size = size
                if not self._slots:
                    self._observer.pool_failed(str(error))

    def _start(self, target: Callable[[], None]) -> None:
        thread = threading.Thread(target=target, name="offparse-pool", daemon=True)
        thread.start()
        self._threads.append(thread)

    def submit(self, job: Job) -> None:
        with self._lock:
            self._queue.append(job)
            self._dispatch()

    def withdraw(self, group: bytes) -> None:
        """Hand back the jobs of one callback that no worker has yet."""
        with self._lock:
            self._hand_back(lambda job: job.group == group)

    def _hand_back(self, chosen: Callable[[Job], bool]) -> None:
        # A job that has killed a worker must not get the chance to kill the crawl.
        for job in [job for job in self._queue if chosen(job) and not job.deaths]:
            self._queue.remove(job)
            job.on_end(End.NOT_RUN)

    def stop(self) -> None:
        with self._lock:
            self._stopping.set()
            for worker in self._workers:
                if worker.ready and not worker.jobs:
                    worker.child.hang_up()
                else:
                    worker.child.kill()
        for thread in self._threads:
            thread.join(2)

    def _dispatch(self) -> None:
        while self._queue and not self._slots:
            job = self._queue.popleft()
            job.on_end(End.CRASHED if job.deaths else End.NOT_RUN)
        ready = [worker for worker in self._workers if worker.ready]
        if self._is_late and not ready:
            self._hand_back(lambda job: True)
        while self._queue and ready:
            worker, job = min(ready, key=lambda w: len(w.jobs)), self._queue[0]
            # The second job is there so that the worker never waits for the GIL of this process.
            if len(worker.jobs) >= (2 if len(job.parts[-1]) <= _LARGEST_SENT_AHEAD else 1):
                return
            worker.jobs.append(self._queue.popleft())
            if len(worker.jobs) == 1:
                self._start_clock(worker, has_begun=False)
            worker.child.send(channel.JOB, *job.parts, *worker.updates(job.shared))

    @staticmethod
    def _start_clock(worker: _Worker, *, has_begun: bool) -> None:
        worker.spent, worker.has_begun = 0.0, has_begun
        if worker.jobs:
            worker.jobs[0].waited = time.monotonic() - worker.jobs[0].queued_at

    def _keep_slot(self) -> None:
        failures, cause = 0.0, ""
        try:
            while failures < 1 and not self._stopping.is_set():
                try:
                    worker = _Worker(Child())
                except (OSError, RuntimeError, ValueError, MemoryError) as error:
                    started, cause = False, str(error)
                else:
                    started, cause = self._serve(worker)
                attempts = _START_ATTEMPTS_IF_KILLED if cause == "SIGKILL" else _START_ATTEMPTS
                failures = 0 if started else failures + 1 / attempts
        finally:
            with self._lock:
                self._slots -= 1
                if not self._slots and not self._stopping.is_set():
                    self._observer.pool_failed(cause)
                self._dispatch()

    def _serve(self, worker: _Worker) -> tuple[bool, str]:
        """See one process through its life. Returns whether it got ready, and how it ended."""
        child, started, retired = worker.child, False, 0
        with self._lock:
            self._workers.append(worker)
            if self._stopping.is_set():
                child.kill()
        try:
            child.send(channel.SETUP, self._setup)
            child.await_greeting()
            child.receive()
            with self._lock:
                started = worker.ready = True
                self._is_late = False
                self._observer.worker_started()
                self._dispatch()
            while not retired:
                retired = self._handle(worker, child.receive())
        except (EOFError, OSError):
            pass
        except Exception:  # its jobs go round again, as after any other death
            logger.debug("Talking to a worker failed.", exc_info=True)
            child.kill()
        with self._lock:
            self._workers.remove(worker)
        how = child.reap()
        with self._lock:
            # Told first, since the end of its job may be the end of the crawl.
            why = "recycled" if retired else "timed_out" if worker.overdue else "crashed"
            if started and retired != channel.SPOILT and not self._stopping.is_set():
                self._observer.worker_ended(why, how)
            if not retired:
                self._settle(worker, how)
            for job in worker.jobs:
                job.start_over()
            self._queue.extendleft(reversed(worker.jobs))
            self._dispatch()
        return started, how

    def _handle(self, worker: _Worker, message: list[bytes]) -> int:
        """Returns why that was the worker's last message, or 0."""
        kind, job = message[0], worker.jobs[0]
        if kind == channel.STARTED:
            worker.has_begun = True
        elif kind == channel.CHUNK:
            job.store(message[1:])
        elif kind == channel.QUESTION:
            worker.is_asking = True

            def answer(data: bytes, shared: list[Shared]) -> None:
                with self._lock:
                    worker.is_asking = False
                    # What went with the job after this one, the worker hasn't unpacked yet.
                    for each in shared if len(worker.jobs) > 1 else ():
                        worker.has.pop(each.key, None)
                    worker.child.send(channel.ANSWER, data, *worker.updates(shared))

            is_first, job.has_asked = not job.has_asked, True
            job.on_question(message[1], answer, is_first)
        else:
            with self._lock:
                job.result = message[1:3]
                worker.memory, job.worked, retiring, has_next = channel.USAGE.unpack(message[3])
                job.memory = sum(w.memory for w in self._workers)
                worker.jobs.popleft()
                worker.ready = not retiring
                self._start_clock(worker, has_begun=has_next)
                self._dispatch()
            job.on_end(End.DONE)
            return int(retiring)
        return 0

    @staticmethod
    def _settle(worker: _Worker, how: str) -> None:
        """Blame a death on the job that was running. Jobs left in the worker go round again."""
        job = worker.jobs[0] if worker.jobs else None
        if job and not worker.has_begun and job.unstarted < _START_ATTEMPTS:
            job.unstarted += 1
        elif job and worker.overdue is job:
            worker.jobs.popleft().on_end(End.TIMED_OUT)
        elif job and not worker.overdue:
            job.deaths.append(how)
            if len(job.deaths) > 1:
                worker.jobs.popleft().on_end(End.CRASHED)

    def _watch_clock(self) -> None:
        last = time.monotonic()
        while not self._stopping.wait(_TICK_SECONDS):
            elapsed, last = min(time.monotonic() - last, _LONGEST_TICK), time.monotonic()
            with self._lock:
                for worker in self._workers:
                    self._tick(worker, elapsed)
                self._is_late |= bool(self._workers) and all(
                    not w.ready and (w.idle > _PATIENCE_IF_IDLE or w.spent > _PATIENCE)
                    for w in self._workers
                )
                self._dispatch()

    def _tick(self, worker: _Worker, elapsed: float) -> None:
        child = worker.child
        if child.has_exited():
            return child.kill()
        if worker.is_asking or (worker.ready and not worker.jobs):
            return
        if not worker.ready and not worker.jobs:
            worker.idle = 0.0 if child.has_worked() else worker.idle + elapsed
        elif worker.spent > _TICK_SECONDS and child.is_stopped():
            return
        worker.spent += elapsed
        allowed = self._timeout if worker.jobs else _START_SECONDS
        if allowed and worker.spent > allowed:
            if worker.jobs and not worker.overdue:
                worker.overdue = worker.jobs[0]
            child.kill()
