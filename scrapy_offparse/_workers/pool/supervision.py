"""One worker in the pool: what it holds, whether it gets on, and who is to blame for its end."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from scrapy_offparse import _tuning
from scrapy_offparse._workers.pool.child import Child
from scrapy_offparse._workers.pool.jobs import End, Job, Shared
from scrapy_offparse._workers.wire import channel

_SENDINGS = 3
_JOBS_TO_WARM_UP = 3
_END_BY_STATUS = {
    f"exit status {channel.OUR_FAULT}": End.BROKEN,
    f"exit status {channel.SHARED_MEMORY}": End.SHARES_MEMORY,
    f"exit status {channel.STOPPED}": End.STOPPED,
    "SIGSYS": End.STOPPED,
}


@dataclass(eq=False)
class Supervised:
    child: Child
    generation: int
    ready: bool = False
    is_leaving: bool = False
    """It gets no more jobs, and ends with those that it has."""
    jobs: deque[Job] = field(default_factory=deque)
    has: dict[bytes, tuple[Shared, int]] = field(default_factory=dict)
    memory: int = 0
    given: int = 0
    is_too_large: bool = False
    """If it retires now, whether its successor would pass the limit on memory as soon."""
    has_begun: bool = False
    is_asking: bool = False
    spent: float = 0.0
    """The time that it has had for its start, or for its first job."""
    idle: float = 0.0
    """Since it last used the CPU."""
    stopped: float = 0.0
    """Since a signal stopped it, while the crawl went on."""
    verdict: tuple[Job, End] | None = None
    """The job that it was killed over."""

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

    def give(self, job: Job) -> None:
        self.jobs.append(job)
        job.worker, job.generation = self, self.generation
        job.is_warm, self.given = self.given >= _JOBS_TO_WARM_UP, self.given + 1
        if len(self.jobs) == 1:
            self.start_clock(has_begun=False)
        self.child.send(channel.JOB, *job.parts, *self.updates(job.shared))

    def dismiss(self) -> None:
        self.is_leaving, self.ready = True, False
        if not self.jobs:
            self.child.hang_up()

    def start_clock(self, *, has_begun: bool) -> None:
        self.spent = self.idle = self.stopped = 0.0
        self.has_begun = has_begun
        if self.jobs:
            self.jobs[0].waited = time.monotonic() - self.jobs[0].queued_at

    @property
    def is_late(self) -> bool:
        """Whether no page should wait for it."""
        return not self.ready and self.idle > _tuning.WAIT_FOR_STUCK_WORKER

    def tick(self, elapsed: float, timeout: float) -> None:
        """Kills it if it has had enough time."""
        child = self.child
        if child.has_exited():
            return child.kill()
        if self.verdict or self.is_asking or (self.ready and not self.jobs):
            return
        is_long = self.spent > _tuning.TICK
        self.stopped = self.stopped + elapsed if is_long and child.is_stopped() else 0.0
        if is_long or not self.jobs:
            self.idle = 0.0 if child.has_worked() else self.idle + elapsed
        if not self.stopped:
            self.spent += elapsed
        if self.jobs:
            if end := self._judge(self.jobs[0], timeout):
                self.verdict = self.jobs[0], end
                child.kill()
        elif self.spent > _tuning.WORKER_START or (child.is_forked and self.is_late):
            child.kill()

    def _judge(self, job: Job, timeout: float) -> End | None:
        if self.stopped:
            return End.STUCK if self.stopped > _tuning.WAIT_FOR_IDLE_JOB else None
        is_late = 0 < timeout < self.spent
        # A fork lacks the threads that would release a lock. The kernel stops unmarked work there.
        is_idle = self.idle > (_tuning.TICK if is_late else _tuning.WAIT_FOR_LOCK)
        if self.child.is_forked and job.is_marked and is_idle and self.child.waits_for_good():
            return End.STUCK
        return End.TIMED_OUT if is_late else None

    def why_it_died(self, how: str) -> str | None:
        """The name of the stat, unless it was no fault."""
        if self.verdict:
            return "timed_out" if self.verdict[1] is End.TIMED_OUT else None
        is_no_fault = _END_BY_STATUS.get(how) in (End.SHARES_MEMORY, End.STOPPED)
        return None if is_no_fault or (self.is_leaving and not self.jobs) else "crashed"

    def settle(self, how: str) -> None:
        """Blame its death on the job that was running. The jobs that are left go round again."""
        job = self.jobs[0] if self.jobs else None
        if not job or (self.verdict and self.verdict[0] is not job):
            return
        end = End.BROKEN if self.child.is_broken else _END_BY_STATUS.get(how)
        if not self.has_begun:
            job.unstarted += 1
            end = End.BROKEN if job.unstarted > _SENDINGS else None
        elif self.verdict:
            end = self.verdict[1]
        elif not end:
            job.deaths.append(how)
            end = End.CRASHED if len(job.deaths) > 1 else None
        if end:
            self.jobs.popleft().on_end(end)
