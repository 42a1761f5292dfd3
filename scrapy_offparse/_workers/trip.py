"""One call's way to a worker and back: packed, sent, answered, and then committed or held."""

from __future__ import annotations

import linecache
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from scrapy.http import Response
from scrapy.utils.asyncio import call_later

from scrapy_offparse import _tuning
from scrapy_offparse._compat import http
from scrapy_offparse._guards.output import stat_calls
from scrapy_offparse._guards.stopping import NeedsReactor
from scrapy_offparse._reasons import NO_WORKER, Cause, Reason
from scrapy_offparse._stats import logger, printable
from scrapy_offparse._workers.pool.jobs import End, Job, Shared
from scrapy_offparse._workers.sending import commit
from scrapy_offparse._workers.sending.commit import Conflict, ReadSet
from scrapy_offparse._workers.sending.snapshot_cache import SnapshotCache, first_reach
from scrapy_offparse._workers.wire import plain
from scrapy_offparse._workers.wire.messages import CALL, PAGE, Call, Done, Refused, Report, Topic
from scrapy_offparse.errors import OffparseError, WorkerCrashed, WorkerTimeout

if TYPE_CHECKING:
    from scrapy_offparse._workers.client import Client

_REFUSED_BY = {
    End.NOT_RUN: NO_WORKER,
    End.STUCK: Reason(Cause.LIMIT, "waits in its worker, for something that may never come"),
    End.SHARES_MEMORY: Reason(Cause.LIMIT, "uses memory that the crawling process shares"),
    End.STOPPED: Reason(Cause.EFFECT, "starts a thread or a program, or makes another system call"),
    End.BROKEN: Reason(Cause.INTERNAL, "met a failure of its worker's own machinery"),
}


class Trip:
    reads: ReadSet
    job: Job
    report: Report

    def __init__(
        self, client: Client, cache: SnapshotCache, call: Call, response: Response | None
    ) -> None:
        self.client, self.cache, self.call, self._response = client, cache, call, response
        self.overhead = 0.0
        """The reactor's CPU time for it."""
        self.refused: Refused | None = None
        self._result = b""
        self._as_sent: tuple[ReadSet, list[bytes]] | None = None

    @contextmanager
    def _spending(self) -> Iterator[None]:
        start = time.thread_time()
        try:
            yield
        finally:
            self.overhead += (spent := time.thread_time() - start)
            self.client.account.spend(spent)

    async def run(self, objection: Callable[[Report], Refused | None]) -> Refused | None:
        """``objection`` has the last word on a job that has finished."""
        for may_repeat in (True, False):
            with self._spending():
                if refused := self._guarded("packing", self._pack):
                    return self._turn_down(refused)
            report = await self._send(self.reads, self.job)
            side = self.client.side
            if not may_repeat or self.job.is_marked:
                break
            if not commit.misses_an_attribute(side, self.reads, report):
                break
        if isinstance(report, Refused):
            return self._turn_down(report)
        self.report = report
        with self._spending():
            refused = self._guarded("checking", partial(objection, report))
        if refused and report.acted:
            refused = Refused(refused.reason._replace(cause=Cause.CANNOT_COMMIT))
        elif not refused and report.wrote and self.cache.packing.is_unrepeatable:
            detail = "changes shared state, and may also act beyond the process"
            refused = Refused(Reason(Cause.CANNOT_COMMIT, detail))
        return refused and self._turn_down(refused)

    def _guarded(self, step: str, function: Callable[[], Any]) -> Any:
        try:
            return function()
        except NeedsReactor as refusal:
            return Refused.of(refusal)
        except Exception:  # which must cost no page
            logger.debug("The %s for %s failed.", step, self.cache.name, exc_info=True)
            detail = f"met an error in our {step}, which LOG_LEVEL=DEBUG shows"
            return Refused(Reason(Cause.INTERNAL, detail))

    def _pack(self) -> None:
        response, cache, client, call = self._response, self.cache, self.client, self.call
        fields = {}
        if response is not None:
            fields = http.response_fields(response)
            call = call._replace(
                response=(type(response), fields),
                encoding=response.encoding if http.has_fixed_encoding(response) else None,  # type: ignore[attr-defined]
                is_decoded=http.is_decoded(response),
            )
            if request := response.request:
                # Reading these creates them, which must not look like a change later.
                _ = request.headers, request.cookies, request.flags, request.meta, request.cb_kwargs
        parcel = None
        while not parcel:
            snapshots, shared, known = cache.current()
            parcel = cache.pack_call(call, known, response.request if response else None)
        known.add(CALL, parcel.objects)
        known.add(PAGE, {0: response} if response else {})
        roots = [value for name, value in fields.items() if name != "certificate"]
        carried = client.side.watch([*call[:3], *roots])
        self.reads = ReadSet(cache, snapshots, known, carried, cache.was_trusted)
        volatile = snapshots[1].parcel.data if len(snapshots) > 1 else b""
        body = response.body if response else b""
        parts = [cache.key, volatile, parcel.data, body, client.libraries.known_to(cache.key), b""]
        self.job = Job(cache.key, shared, parts, client.is_marked)
        if call.is_traced:
            self._as_sent = self.reads.copy(), parts
        client.renew_if_outdated(cache.key)

    async def _send(self, reads: ReadSet, job: Job) -> Report | Refused:
        client, snapshots, known = self.client, list(reads.snapshots), reads.known.copy()

        def answer(
            question: bytes, reply: Callable[[bytes, list[Shared]], None], fresh: bool
        ) -> None:
            if fresh:  # a second worker starts again from what was packed
                reads.snapshots, reads.known = list(snapshots), known.copy()
            shared: list[Shared] = []
            before = self.overhead
            with self._spending():
                look_up = partial(self._look_up, reads, shared, *plain.loads(question))
                data = plain.dumps(self._guarded("answering", look_up))
            if self.overhead - before > _tuning.scaled(_tuning.LONG_ANSWER) and not job.is_marked:
                client.pool.withdraw(job.group)  # each job packed before this would ask for it too
            reply(data, shared)

        ended = client.arrivals.end_of(job)
        job.on_question = partial(client.arrivals.loop.callFromThread, answer)
        client.pool.submit(job)
        end = await ended
        # The pool's threads may refer to their last job for a while.
        result, job.parts, job.result = job.result, [], []
        del job.on_question
        if not job.has_asked:
            reads.snapshots, reads.known = snapshots, known
        name, url = self.cache.name, f" on {self._response.url}" if self._response else ""
        if end is End.CRASHED:
            raise WorkerCrashed(
                f"The worker died ({', then '.join(job.deaths)}) running {name}{url}."
            )
        if end is End.TIMED_OUT:
            limit = f"OFFPARSE_TIMEOUT ({client.config.timeout:g} s)"
            raise WorkerTimeout(f"The worker was killed after {limit} running {name}{url}.")
        if end is not End.DONE:
            return Refused(_REFUSED_BY[end])
        client.reporter.peak("workers/memory_max", job.memory)
        client.account.spend(_tuning.scaled(_tuning.TRIP_UNMEASURED))
        self._result = result[1]
        with self._spending():
            return plain.loads(result[0])  # type: ignore[no-any-return]

    def _look_up(
        self, reads: ReadSet, shared: list[Shared], topic: Topic, owner: Any, name: Any
    ) -> object:
        if topic is Topic.SOURCE:
            home = sys.modules.get(owner)
            return linecache.getlines(name, vars(home) if home else None)
        if topic is Topic.IMPORT:
            return name in sys.modules or find_spec(name) is not None
        if topic is Topic.CLASS:
            return self.client.side.definition(name)
        if topic is Topic.MODULE or (topic is Topic.GLOBAL and owner not in sys.modules):
            return topic is Topic.MODULE and name in sys.modules
        if topic is Topic.MEMBER:
            owner = reads.known.objects[owner[0]][owner[1]]
        elif topic is Topic.GLOBAL:
            owner = sys.modules[owner]
        referred: set[int] = set()
        snapshot = reads.cache.more((owner, name), reads.snapshots, reads.known)
        # The new snapshot may point into the old ones, whether or not the job has read those.
        referred.update(key for held in snapshot.held if held.watch for key in held.watch.ids)
        for held in (held for each in reads.snapshots for held in each.held):
            shares = held.watch and not referred.isdisjoint(held.watch.ids)
            if shares and held.watch and held.watch.changed() and not reads.cache.packing.is_marked:
                raise NeedsReactor(first_reach((owner, name)))
        mirrors = reads.cache.mirrors_of([snapshot])
        shared += filter(None, mirrors)
        reads.known.add(len(reads.snapshots), snapshot.parcel.objects)
        reads.snapshots.append(snapshot)
        return snapshot.parcel.data

    async def repeat(self) -> Report | None:
        """Runs the job again as it was, in the same worker. None if that can't be done."""
        assert self._as_sent
        (reads, parts), first, job = self._as_sent, self.report, self.job.again()
        job.parts = [*parts[:-1], b"repeat"]
        try:
            report = await self._send(reads, job)
        except OffparseError:
            return None
        if isinstance(report, Refused) or (job.has_asked and first.wrote):
            return None  # it has fetched something that the reactor's run may have changed
        return report if (report.tables, report.entries) == (first.tables, first.entries) else None

    def settle(self, *, commits: bool) -> Done | Refused:
        """Checks that all that the job read is still so. If it ``commits``, applies its writes."""
        side, reads, report = self.client.side, self.reads, self.report
        step = commit.commit if commits else commit.validate
        reads.library_holding = partial(self.client.libraries.holder, self.job.group)
        with self._spending():
            try:
                done = self._outdated() or step(side, reads, report, self._result)
            except Exception as error:  # any object's own hooks may run here, before any write
                logger.debug("Unpacking for %s failed.", self.cache.name, exc_info=True)
                detail = f"yields something that can't be unpickled ({error!r})"
                done = Refused(Reason(Cause.CANNOT_COPY, detail))
        self._result = b""
        if isinstance(done, Conflict):
            reason = Reason(
                Cause.CONFLICT, f"conflicts with other pages over {done.over}", done.site
            )
            done = Refused(reason, about=done.attribute, owner=done.owner)
        if isinstance(done, Refused):
            return self._turn_down(done)
        if reads.is_outdated_by(done.writes):
            self.cache.distrust()
        return done

    def _outdated(self) -> Refused | None:
        """What a commit checks beside the user's own state."""
        client, report = self.client, self.report
        stats = client.reporter.stats
        if (
            report.stats
            and not client.is_marked
            and not stat_calls.are_known_to_succeed(report.stats, stats)
        ):
            return Refused(Reason(Cause.LIMIT, "makes a stats call that may fail"))
        module = client.libraries.difference(self.job.group, report.libraries)
        if not module or report.acted or self.cache.packing.is_unrepeatable:
            return None
        detail = f"uses {module}, whose state is not the same in a worker"
        return Refused(Reason(Cause.STALE, detail))

    def _turn_down(self, refused: Refused) -> Refused:
        cache = self.cache
        cache.distrust()
        cache.packing.whole.update([refused.whole] if refused.whole is not None else [])
        if refused.traceback:
            lines = "".join(f"\n  {printable(line)}" for line in refused.traceback.splitlines())
            logger.debug("%s failed in a worker:%s", cache.name, lines)
        self.refused = refused._replace(
            reason=refused.reason.at(cache.reach.site_of(refused.about))
        )
        return self.refused

    def after_run_on_reactor(self, *, raised: bool) -> None:
        """That run may have filled a cache or set a library up, which new workers then inherit."""
        refused, client = self.refused, self.client
        if hasattr(self, "report"):
            commit.refresh_mirrors(self.reads, self.report)
        if not refused or refused.reason.cause in (Cause.CONFLICT, Cause.STARTING):
            return
        self.cache.outdate()
        cause, topic = refused.reason.cause, (Cause.EFFECT, refused.about)
        # An error that the reactor meets too is the page's, and not the worker's.
        renews = cause is Cause.STALE or (cause is Cause.RAISED and not (raised or refused.stage))
        # A library may look outside only when it first sets itself up.
        if cause is Cause.EFFECT and topic not in self.cache.renewed_for:
            renews = True
            self.cache.renewed_for.add(topic)
        if renews and hasattr(self, "job"):
            call_later(0, client.renew, self.job.generation)  # a later stage has run by then
