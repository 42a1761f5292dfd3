"""Keeps worker processes running, hands jobs to them and takes their results.

It runs on threads of its own and knows only bytes, so a busy reactor neither starves a worker nor
makes one look late.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from scrapy_offparse import _tuning
from scrapy_offparse._stats import logger
from scrapy_offparse._workers.pool.child import Child
from scrapy_offparse._workers.pool.jobs import End, Job, Shared
from scrapy_offparse._workers.pool.supervision import Supervised
from scrapy_offparse._workers.wire import channel

_START_ATTEMPTS = 3
_TOO_LARGE = "they pass OFFPARSE_WORKER_MAX_MEMORY_MB on their first jobs"
# Being killed from outside says little about whether a worker could have started.
_ATTEMPTS_AFTER = {"SIGKILL": 20, _TOO_LARGE: 1}
# Sending a larger job ahead saves little, and it could be stuck behind a slow one.
_LARGEST_SENT_AHEAD = 1 << 20


class PoolObserver(Protocol):
    """Called from the pool's threads."""

    def worker_started(self) -> None: ...
    def worker_ended(self, why: str, how: str) -> None: ...
    def pool_failed(self, cause: str) -> None: ...


class Pool:
    def __init__(
        self,
        timeout: float,
        setup: bytes,
        observer: PoolObserver,
        start_child: Callable[[threading.Event], Child],
        *,
        is_held_up: Callable[[], bool] = bool,
    ) -> None:
        """``start_child`` is called in a thread of the pool, and may give up if the pool stops."""
        self._start_child = start_child
        self._is_held_up = is_held_up
        self.generation = 0
        """Goes up whenever the workers are renewed."""
        self._timeout = timeout
        self._setup = setup
        self._observer = observer
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._queue: deque[Job] = deque()
        self._workers: list[Supervised] = []
        self._threads: list[threading.Thread] = []
        self._slots = 0
        self._is_late = False
        self.size = 0
        self._used_by_the_dead = 0.0

    @property
    def ready(self) -> int:
        return sum(worker.ready for worker in list(self._workers))

    @property
    def backlog(self) -> int:
        """The jobs that no worker is running."""
        return len(self._queue) + sum(len(w.jobs) > 1 for w in list(self._workers))

    @property
    def cpu_seconds(self) -> float:
        """All that its workers have used."""
        return self._used_by_the_dead + sum(w.child.cpu_seconds for w in list(self._workers))

    def rest(self) -> None:
        """Until it is told to grow again."""
        with self._lock:
            self.size = 0
            self._hand_back(lambda job: True)
            for worker in self._workers:
                worker.dismiss()

    def grow_to(self, size: int) -> None:
        with self._lock:
            try:
                while self.size < size and not self._stopping.is_set():
                    self.size += 1
                    if self._slots >= self.size:  # one that was resting
                        continue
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
            if job.only_for is None:
                self._queue.append(job)
                self._dispatch()
            elif worker := next((w for w in self._workers if w is job.only_for and w.ready), None):
                worker.give(job)
            else:
                job.on_end(End.NOT_RUN)

    def renew(self, generation: int) -> None:
        """Replace the workers, unless that has been done since that generation."""
        with self._lock:
            if generation == self.generation:
                self.generation += 1
                for worker in self._workers:
                    worker.dismiss()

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
            thread.join(2 * _tuning.WORKER_EXIT)

    def _dispatch(self) -> None:
        while self._queue and not self._slots:
            job = self._queue.popleft()
            job.on_end(End.CRASHED if job.deaths else End.NOT_RUN)
        ready = [worker for worker in self._workers if worker.ready]
        if (self._is_late and not ready) or (self._is_held_up() and not self._workers):
            self._hand_back(lambda job: True)
        while self._queue and ready:
            worker, job = min(ready, key=lambda w: len(w.jobs)), self._queue[0]
            # The second job is there so that the worker never waits for the GIL of this process.
            if len(worker.jobs) >= (2 if max(map(len, job.parts)) <= _LARGEST_SENT_AHEAD else 1):
                return
            worker.give(self._queue.popleft())

    def _keep_slot(self) -> None:
        failures, cause, is_kept = 0.0, "", True
        while is_kept:
            try:
                generation = self.generation
                worker = Supervised(self._start_child(self._stopping), generation=generation)
            except Exception as error:  # a program's audit hook may raise anything
                started, cause = False, str(error) or type(error).__name__
            else:
                started, cause = self._serve(worker)
            attempts = _ATTEMPTS_AFTER.get(cause, _START_ATTEMPTS)
            failures = 0 if started else failures + 1 / attempts
            with self._lock:
                # A job that has killed a worker needs another, even while the pool rests.
                is_wanted = self._slots <= max(self.size, bool(self._queue))
                is_kept = is_wanted and failures < 1 and not self._stopping.is_set()
                self._slots -= not is_kept
                if not self._slots and failures >= 1 and not self._stopping.is_set():
                    self._observer.pool_failed(cause)
                self._dispatch()

    def _serve(self, worker: Supervised) -> tuple[bool, str]:
        """See one process through its life. Returns whether it got ready, and how it ended."""
        child, started, retired = worker.child, False, 0
        with self._lock:
            self._workers.append(worker)
            if self._stopping.is_set():
                child.kill()
            elif worker.generation != self.generation or not (self.size or self._queue):
                worker.dismiss()
        try:
            child.send(channel.SETUP, self._setup)
            child.await_greeting()
            child.receive()
            with self._lock:
                started, worker.ready = True, not worker.is_leaving
                self._is_late = False
                self._observer.worker_started()
                self._dispatch()
            while not retired:
                retired = self._handle(worker, child.receive())
        except EOFError:
            pass
        except Exception:  # which must cost no page
            logger.debug("Talking to a worker failed.", exc_info=True)
            child.is_broken = True
            child.kill()
        with self._lock:
            self._workers.remove(worker)
            self._used_by_the_dead += child.cpu_seconds
        how = child.reap()
        with self._lock:
            # Told first, since the end of its job may be the end of the crawl.
            why = "recycled" if retired else worker.why_it_died(how)
            if why and started and retired != channel.SPOILT and not self._stopping.is_set():
                self._observer.worker_ended(why, how)
            if not retired:
                worker.settle(how)
            for job in reversed(worker.jobs):
                job.has_asked = False
                self._queue.appendleft(job) if job.only_for is None else job.on_end(End.NOT_RUN)
            self._dispatch()
        if retired == channel.FULL and worker.is_too_large:
            return False, _TOO_LARGE
        return started or worker.is_leaving, how

    def _handle(self, worker: Supervised, message: list[bytes]) -> int:
        """Returns why that was the worker's last message, or 0."""
        kind, job = message[0], worker.jobs[0]
        if kind == channel.STARTED:
            worker.has_begun = True
        elif kind == channel.AGAIN:
            job.has_asked, job.has_started_over = False, True
            worker.spent = 0.0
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
                worker.memory, job.worked, used, retiring, has_next = channel.USAGE.unpack(
                    message[3]
                )
                worker.child.cpu_seconds = used
                worker.is_too_large = not job.is_warm and not job.is_marked
                job.result = message[1:3]
                job.memory = sum(w.memory for w in self._workers)
                worker.jobs.popleft()
                worker.ready = not (retiring or worker.is_leaving or worker.verdict)
                if worker.is_leaving:
                    worker.dismiss()
                worker.start_clock(has_begun=has_next)
                self._dispatch()
            job.on_end(End.DONE)
            return int(retiring)
        return 0

    def _watch_clock(self) -> None:
        last, without_workers = time.monotonic(), 0.0
        while not self._stopping.wait(_tuning.TICK):
            elapsed, last = min(time.monotonic() - last, _tuning.LONGEST_TICK), time.monotonic()
            with self._lock:
                for worker in self._workers:
                    worker.tick(elapsed, self._timeout)
                is_waiting = bool(self._queue) and not self.ready
                without_workers = without_workers + elapsed if is_waiting else 0.0
                self._is_late |= without_workers > _tuning.WAIT_FOR_SLOW_WORKER
                self._is_late |= bool(self._workers) and all(w.is_late for w in self._workers)
                self._dispatch()
