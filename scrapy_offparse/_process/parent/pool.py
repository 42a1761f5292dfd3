"""Supervises the worker processes: feeds them, times them, replaces them, retries their jobs.

It runs on threads of its own and knows only bytes, so a busy reactor neither starves a worker nor
makes one look late.
"""

from __future__ import annotations

import enum
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from scrapy_offparse._process.parent.child import Child
from scrapy_offparse._process.wire import channel

_START_ATTEMPTS = 3
# Being killed from outside says little about whether a worker could have started.
_START_ATTEMPTS_IF_KILLED = 20
_START_SECONDS = 120.0
_TICK_SECONDS = 0.1
# Sending a larger job ahead saves little, and it could be stuck behind a slow one.
_LARGEST_SENT_AHEAD = 1 << 20


class End(enum.Enum):
    DONE = enum.auto()
    CRASHED = enum.auto()
    TIMED_OUT = enum.auto()
    NOT_RUN = enum.auto()


@dataclass(eq=False)
class Job:
    loan_key: bytes
    loan: bytes
    """Sent only to a worker that doesn't have these very bytes under that key yet."""
    call: bytes
    body: bytes
    on_end: Callable[[End], None]
    on_question: Callable[[bytes, Callable[[bytes], None]], None]
    queued_at: float = field(default_factory=time.monotonic)
    waited: float = 0.0
    worked: float = 0.0
    memory: int = 0
    """Of all workers together, when the job ended."""
    deaths: list[str] = field(default_factory=list)
    result: bytes = b""


class Observer(Protocol):
    """Called from the pool's threads."""

    def worker_started(self) -> None: ...
    def worker_ended(self, why: str, how: str) -> None: ...
    def pool_failed(self, cause: str) -> None: ...


@dataclass(eq=False)
class _Worker:
    child: Child
    since: float | None
    """When the running job, or the start, began. None while the worker waits for us."""
    ready: bool = False
    jobs: deque[Job] = field(default_factory=deque)
    loans: dict[bytes, bytes] = field(default_factory=dict)
    memory: int = 0
    overdue: Job | None = None


class Pool:
    def __init__(self, size: int, timeout: float, setup: bytes, observer: Observer) -> None:
        self._timeout = timeout
        self._setup = setup
        self._observer = observer
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._queue: deque[Job] = deque()
        self._workers: list[_Worker] = []
        self._slots = size
        self._threads = [
            threading.Thread(target=target, name="offparse-pool", daemon=True)
            for target in [self._keep_slot] * size + [self._watch_clock]
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, job: Job) -> None:
        with self._lock:
            self._queue.append(job)
            self._dispatch()

    def withdraw(self, loan_key: bytes) -> None:
        """Hand back the jobs of one callback that no worker has yet."""
        with self._lock:
            for job in [j for j in self._queue if j.loan_key == loan_key and not j.deaths]:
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
        while self._queue and ready:
            worker, job = min(ready, key=lambda w: len(w.jobs)), self._queue[0]
            # The second job is there so that the worker never waits for the GIL of this process.
            if len(worker.jobs) >= (2 if len(job.body) <= _LARGEST_SENT_AHEAD else 1):
                return
            worker.jobs.append(self._queue.popleft())
            if len(worker.jobs) == 1:
                self._start_clock(worker)
            known = worker.loans.get(job.loan_key) is job.loan
            worker.loans[job.loan_key] = job.loan
            loan = b"" if known else job.loan
            worker.child.send(channel.JOB, job.loan_key, loan, job.call, job.body)

    @staticmethod
    def _start_clock(worker: _Worker) -> None:
        worker.since = None
        if worker.jobs:
            worker.since = time.monotonic()
            worker.jobs[0].waited = worker.since - worker.jobs[0].queued_at

    def _keep_slot(self) -> None:
        failures, cause = 0.0, ""
        while failures < 1 and not self._stopping.is_set():
            try:
                worker = _Worker(Child(), time.monotonic())
            except (OSError, RuntimeError, ValueError) as error:
                started, cause = False, str(error)
            else:
                started, cause = self._serve(worker)
            attempts = _START_ATTEMPTS_IF_KILLED if cause == "SIGKILL" else _START_ATTEMPTS
            failures = 0 if started else failures + 1 / attempts
        with self._lock:
            self._slots -= 1
            if not self._slots and not self._stopping.is_set():
                self._observer.pool_failed(cause)
            self._dispatch()

    def _serve(self, worker: _Worker) -> tuple[bool, str]:
        """See one process through its life. Returns whether it got ready, and how it ended."""
        child, started, retired = worker.child, False, False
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
                worker.since = None
                self._observer.worker_started()
                self._dispatch()
            while not retired:
                retired = self._handle(worker, child.receive())
        except (EOFError, OSError):
            pass
        with self._lock:
            self._workers.remove(worker)
        how = child.reap()
        with self._lock:
            why = "recycled" if retired else self._settle(worker, how)
            if started and not self._stopping.is_set():
                self._observer.worker_ended(why, how)
            self._queue.extendleft(reversed(worker.jobs))
            self._dispatch()
        return started, how

    def _handle(self, worker: _Worker, message: list[bytes]) -> bool:
        """Returns whether that was the worker's last message."""
        with self._lock:
            if message[0] == channel.QUESTION:
                asked, worker.since = worker.since or 0.0, None
                spent = time.monotonic() - asked

                def answer(data: bytes) -> None:
                    worker.since = time.monotonic() - spent
                    worker.child.send(channel.ANSWER, data)

                worker.jobs[0].on_question(message[1], answer)
                return False
            job = worker.jobs.popleft()
            job.result = message[1]
            worker.memory, job.worked, retiring = channel.USAGE.unpack(message[2])
            job.memory = sum(w.memory for w in self._workers)
            worker.ready = not retiring
            self._start_clock(worker)
            self._dispatch()
        job.on_end(End.DONE)
        return bool(retiring)

    @staticmethod
    def _settle(worker: _Worker, how: str) -> str:
        """Blame a death on the job that was running. Jobs left in the worker go round again."""
        if worker.overdue:
            if worker.jobs and worker.jobs[0] is worker.overdue:
                worker.jobs.popleft().on_end(End.TIMED_OUT)
            return "timed_out"
        if worker.jobs:
            worker.jobs[0].deaths.append(how)
            if len(worker.jobs[0].deaths) > 1:
                worker.jobs.popleft().on_end(End.CRASHED)
        return "crashed"

    def _watch_clock(self) -> None:
        while not self._stopping.wait(_TICK_SECONDS):
            with self._lock:
                for worker in self._workers:
                    allowed = self._timeout if worker.jobs else _START_SECONDS
                    since = worker.since
                    if worker.child.has_exited():
                        worker.child.kill()
                    elif allowed and since is not None and time.monotonic() - since > allowed:
                        if worker.jobs and not worker.overdue:
                            worker.overdue = worker.jobs[0]
                        worker.child.kill()
