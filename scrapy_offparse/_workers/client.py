"""The reactor's end of the process pool: packs a job, answers its questions, takes its result."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from scrapy_offparse import _tuning
from scrapy_offparse._compat import http
from scrapy_offparse._config import Config
from scrapy_offparse._guards.output import stat_calls
from scrapy_offparse._guards.state import process
from scrapy_offparse._guards.stopping import NeedsReactor
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stats import Reporter, logger, printable
from scrapy_offparse._trees.threads import Loop
from scrapy_offparse._workers import answers
from scrapy_offparse._workers.checks.held import Held
from scrapy_offparse._workers.pool.arrivals import Arrivals
from scrapy_offparse._workers.pool.events import Events
from scrapy_offparse._workers.pool.jobs import End, Job, Shared
from scrapy_offparse._workers.pool.queueing import Pool
from scrapy_offparse._workers.pool.starting import ForkedMain, Starter
from scrapy_offparse._workers.sending.commit import (
    Conflict,
    ReadSet,
    commit,
    misses_an_attribute,
    validate,
)
from scrapy_offparse._workers.sending.comparison import LibraryComparison
from scrapy_offparse._workers.sending.crawl_side import ParentSide
from scrapy_offparse._workers.sending.snapshot_cache import SnapshotCache
from scrapy_offparse._workers.wire import plain
from scrapy_offparse._workers.wire.messages import CALL, PAGE, Call, Refused, Report, Step
from scrapy_offparse._workers.work import Accepted, Finished, Outcome, Stale, Work, fault
from scrapy_offparse.errors import OffparseError, WorkerCrashed, WorkerTimeout

_RERUN_AFTER = {
    End.STUCK: Reason(Cause.LIMIT, "waits in its worker, for something that may never come"),
    End.SHARES_MEMORY: Reason(Cause.LIMIT, "uses memory that the crawling process shares"),
    End.STOPPED: Reason(Cause.EFFECT, "starts a thread or a program, or makes another system call"),
    End.BROKEN: Reason(Cause.INTERNAL, "met a failure of its worker's own machinery"),
}
_STATS_MAY_FAIL = Reason(Cause.LIMIT, "makes a stats call that may fail")


class Client:
    def __init__(
        self,
        crawler: Crawler,
        owners: Mapping[str, Any],
        config: Config,
        reporter: Reporter,
        loop: Loop,
        stats: Sequence[object],
        *,
        is_marked: bool,
        makes_rows: bool,
        forked_main: ForkedMain | None,
    ) -> None:
        self._config = config
        self._reporter = reporter
        self._loop = loop
        self._arrivals = Arrivals(loop)
        self.side = ParentSide(crawler, owners, stats)
        self.events = Events(reporter, loop)
        self._stats = crawler.stats
        self._items_at_once = crawler.settings.getint("CONCURRENT_ITEMS")
        self._starter = Starter(self.side, loop, reporter, forked_main, is_marked)
        self._libraries = LibraryComparison(owners.values(), forks=self._starter.forks)
        self._has_run_a_job = False
        self._inherited = _what_forks_inherit()
        setup = plain.dumps(self._starter.setup(config, makes_rows=makes_rows))
        self.pool = Pool(
            config.timeout * config.timeout_costs_page,
            setup,
            self.events,
            self._starter.start,
            is_held_up=lambda: self._starter.is_held_up,
        )

    def renew(self, generation: int) -> None:
        """Fresh interpreters would come out no better."""
        if self._starter.forks:
            self._starter.context = contextvars.copy_context()
            self.pool.renew(generation)

    def new_cache(
        self,
        name: str,
        owners: Iterable[str],
        steps: tuple[Step, ...],
        *,
        is_marked: bool,
        quick: bool,
    ) -> SnapshotCache:
        return SnapshotCache(
            self.side, name, is_marked=is_marked, quick=quick, owners=owners, steps=steps
        )

    async def run(
        self, work: Work, *, may_repeat: bool = True
    ) -> Finished | Refused | Stale | None:
        """None if no worker ran the job: it was withdrawn, or no worker could start in time."""
        start, extent = time.thread_time(), work.cache.reach.extent()
        try:
            reads, job = self._pack(work)
        except NeedsReactor as refusal:
            return Refused.of(refusal)
        except Exception:
            return fault(work.name, "packing")
        packing = time.thread_time() - start
        self._reporter.overhead += packing
        if work.cache.reach.extent() == extent:  # reading more code happens once
            work.on_packed(packing)
        if (inherited := _what_forks_inherit()) != self._inherited:
            self._inherited = inherited
            self.renew(self.pool.generation)
        # Marked work can't be discarded afterwards.
        if job.is_marked and self._libraries.has_changed_for(job.group) and self._has_run_a_job:
            self.renew(self.pool.generation)
        repeat = partial(self._repeat, work, reads.copy() if work.is_traced else reads, job.parts)
        if not await self._send(work, reads, job):
            return None
        self._has_run_a_job, start = True, time.thread_time()
        (head, data), job.result = job.result, []
        self._reporter.peak("workers/memory_max", job.memory)
        report: Report | Refused = plain.loads(head)
        if may_repeat and not job.is_marked and misses_an_attribute(self.side, reads, report):
            return await self.run(work, may_repeat=False)
        if isinstance(report, Report) and not (refused := self._objection(work, job, report)):
            self._reporter.overhead += (spent := time.thread_time() - start)
            overhead = packing + spent
            return Finished(
                report, partial(self._settle, work, reads, job, report, data, repeat, overhead)
            )
        self._reporter.overhead += time.thread_time() - start
        return self._turned_down(work, job, report if isinstance(report, Refused) else refused)

    async def _repeat(
        self, work: Work, reads: ReadSet, parts: list[bytes], first: Report, job: Job
    ) -> Report | None:
        job.parts = [*parts[:-1], b"repeat"]
        try:
            is_done = await self._send(work, reads, job)
        except OffparseError:
            return None
        report = plain.loads(job.result[0]) if is_done else None
        has_asked, job.has_asked = job.has_asked, False
        if not isinstance(report, Report) or (has_asked and first.wrote):
            return None  # it has fetched something that the reactor's run may have changed
        return report if (report.tables, report.entries) == (first.tables, first.entries) else None

    def _pack(self, work: Work) -> tuple[ReadSet, Job]:
        response, cache, fields, encoding = work.response, work.cache, {}, None
        if response is not None:
            fields = http.response_fields(response)
            encoding = response.encoding if http.is_decoded(response) else None  # type: ignore[attr-defined]
            if request := response.request:
                # Reading these creates them, which must not look like a change later.
                _ = request.headers, request.cookies, request.flags, request.meta, request.cb_kwargs
        call = Call(
            function=work.function,
            args=work.args,
            kwargs=work.kwargs,
            response=(type(response), fields) if response else None,
            encoding=encoding,
            tree_digest=work.tree_digest,
            late_depth=work.late_depth,
            fingerprint=work.fingerprint,
            items_at_once=self._items_at_once,
            has_hooks_behind=work.has_hooks_behind,
            may_write=work.may_write,
            is_traced=work.is_traced,
        )
        parcel = None
        while not parcel:
            snapshots, shared, known = cache.current()
            try:
                parcel = cache.pack_call(call, known)
            except Exception as error:  # any object's own hooks may run here
                logger.debug("Packing the call of %s failed.", work.name, exc_info=True)
                raise NeedsReactor(
                    _blame(cache, response.request if response else None, error)
                ) from error
        known.add(CALL, parcel.objects)
        known.add(PAGE, {0: response} if response else {})
        roots = [value for name, value in fields.items() if name != "certificate"]
        reads = ReadSet(
            cache, snapshots, known, self.side.watch([*call[:3], *roots]), cache.was_trusted
        )
        volatile = snapshots[1].parcel.data if len(snapshots) > 1 else b""
        body = response.body if response else b""
        parts = [cache.key, volatile, parcel.data, body, self._libraries.known_to(cache.key), b""]
        return reads, Job(cache.key, shared, parts, cache.forms.is_marked)

    async def _send(self, work: Work, reads: ReadSet, job: Job) -> bool:
        snapshots, known = list(reads.snapshots), reads.known.copy()

        def answer(
            question: bytes, reply: Callable[[bytes, list[Shared]], None], fresh: bool
        ) -> None:
            if fresh:  # a second worker starts again from what was packed
                reads.snapshots, reads.known = list(snapshots), known.copy()
            start = time.thread_time()
            answered = answers.answer(self.side, work, reads, question)
            self._reporter.overhead += (spent := time.thread_time() - start)
            if spent > _tuning.scaled(_tuning.LONG_ANSWER) and not work.cache.forms.is_marked:
                self.pool.withdraw(job.group)  # each job packed before this would ask for it too
            reply(*answered)

        ended = self._arrivals.end_of(job)
        job.on_question = partial(self._loop.callFromThread, answer)
        self.pool.submit(job)
        end = await ended
        # The pool's threads may refer to their last job for a while.
        job.parts = []
        del job.on_question
        if not job.has_asked:
            reads.snapshots, reads.known = snapshots, known
        subject = f"{work.name} on {work.response.url}" if work.response else work.name
        if end is End.CRASHED:
            raise WorkerCrashed(
                f"The worker died ({', then '.join(job.deaths)}) running {subject}."
            )
        if end in _RERUN_AFTER:
            job.result, end = [plain.dumps(Refused(_RERUN_AFTER[end])), b""], End.DONE
        if end is End.TIMED_OUT:
            raise WorkerTimeout(
                f"The worker was killed after OFFPARSE_TIMEOUT ({self._config.timeout:g} s) "
                f"running {subject}."
            )
        return end is End.DONE

    def _objection(self, work: Work, job: Job, report: Report) -> Refused | None:
        try:
            refused = work.objection(report)
        except Exception:
            return fault(work.name, "checking")
        if refused and report.acted:
            return Refused(refused.reason._replace(cause=Cause.CANNOT_COMMIT))
        if not refused and report.wrote and work.cache.forms.is_unrepeatable:
            detail = "changes shared state, and may also act beyond the process"
            return Refused(Reason(Cause.CANNOT_COMMIT, detail))
        return refused

    def _outdated(self, work: Work, job: Job, report: Report) -> Refused | None:
        """What a commit checks beside the user's own state."""
        if (
            report.stats
            and not job.is_marked
            and not stat_calls.are_known_to_succeed(report.stats, self._stats)
        ):
            return Refused(_STATS_MAY_FAIL)
        module = self._libraries.difference(job.group, report.libraries)
        if not module or report.acted or work.cache.forms.is_unrepeatable:
            return None
        return Refused(
            Reason(Cause.STALE, f"uses {module}, whose state is not the same in a worker")
        )

    def _settle(
        self,
        work: Work,
        reads: ReadSet,
        job: Job,
        report: Report,
        data: bytes,
        repeat: Callable[[Report, Job], Any],
        overhead: float,
    ) -> Outcome:
        start, is_held = time.thread_time(), work.is_held(report)
        try:
            step = validate if is_held else commit
            reads.library_holding = partial(self._libraries.holder, job.group)
            done = self._outdated(work, job, report) or step(self.side, reads, report, data)
        except Exception as error:  # any object's own hooks may run here, before any write
            logger.debug("Unpacking for %s failed.", work.name, exc_info=True)
            detail = f"yields something that can't be unpickled ({error!r})"
            done = Refused(Reason(Cause.CANNOT_COPY, detail))
        self._reporter.overhead += (spent := time.thread_time() - start)
        if isinstance(done, Refused):
            return self._turned_down(work, job, done)
        if isinstance(done, Conflict) or reads.is_outdated_by(done.writes):
            work.cache.distrust()
        if isinstance(done, Conflict):
            return done
        if is_held:
            return Held(self.side, reads, report, done.writes, partial(repeat, report, job.again()))
        spared = report.seconds / work.slowdown
        self._reporter.timed(job.waited, job.worked, spared)
        in_worker = max(0.0, job.worked - spared) * job.is_warm
        return Accepted(report, done, overhead + spent, in_worker)

    def _turned_down(self, work: Work, job: Job, refused: Any) -> Refused | Stale:
        work.cache.distrust()
        if refused.reason.cause in (Cause.STALE, Cause.RAISED):
            return Stale(refused.reason, partial(self.renew, job.generation), refused.stage)
        work.cache.forms.whole.update([refused.whole] if refused.whole is not None else [])
        if refused.traceback:
            lines = "".join(f"\n  {printable(line)}" for line in refused.traceback.splitlines())
            logger.debug("%s failed in a worker:%s", work.name, lines)
        site = work.cache.reach.site_of(refused.about)
        return Refused(refused.reason.at(site), *refused[1:])


def _blame(cache: SnapshotCache, request: Request | None, error: Exception) -> Reason:
    """Names a value that the request carries and that can't travel."""
    carried = {"meta": request.meta, "cb_kwargs": request.cb_kwargs} if request else {}
    for kind, values in carried.items():
        for key, value in values.items():
            if reason := cache.flaw_of(f"{kind}[{key!r}]", value):
                if reason.cause is Cause.CANNOT_COPY:  # that names the value already
                    return reason
                return reason._replace(detail=f"gets {kind}[{key!r}], and so {reason.detail}")
    return Reason(Cause.CANNOT_COPY, f"gets something that can't be pickled ({error})")


def _what_forks_inherit() -> list[object]:
    return [process.ACCESS[name][0]() for name in process.SET_THROUGH_FILES]
