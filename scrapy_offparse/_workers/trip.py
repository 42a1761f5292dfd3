"""One call's way to a worker and back: packed, sent, answered, and then committed or held."""

from __future__ import annotations

import linecache
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from scrapy.http import Response
from scrapy.utils.asyncio import call_later

from scrapy_offparse import _tuning
from scrapy_offparse._compat import http
from scrapy_offparse._guards.code.reach import Reach
from scrapy_offparse._guards.output import stat_calls
from scrapy_offparse._guards.state.places import ABSENT, module_in
from scrapy_offparse._guards.stopping import NeedsReactor
from scrapy_offparse._reasons import NO_WORKER, Cause, Reason
from scrapy_offparse._stats import logger, printable
from scrapy_offparse._workers.pool.jobs import End, Job, Shared
from scrapy_offparse._workers.sending import commit
from scrapy_offparse._workers.sending.snapshots import ReadSet, Snapshots
from scrapy_offparse._workers.wire import pickling, plain
from scrapy_offparse._workers.wire.messages import CALL, PAGE, Call, Done, Refused, Report, Topic
from scrapy_offparse.errors import OffparseError, WorkerCrashed, WorkerTimeout

if TYPE_CHECKING:
    from scrapy_offparse._workers.client import Client

Objection = Callable[[Reach, Report], Refused | None]
# Each may show that the job needs more code, or an attribute that is new.
_MOST_SENDINGS = 5
_REACHES_MORE = Reason(Cause.FIRST_USE, "reaches some code for the first time")
_ANY = Report(outputs=1)
"""Of a job that does nothing but give output."""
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
        self, client: Client, cache: Snapshots, call: Call, response: Response | None
    ) -> None:
        self.client, self.cache, self.call, self._response = client, cache, call, response
        self.overhead = 0.0
        """The reactor's CPU time for it."""
        self.sent_at = time.thread_time()
        """By the reactor's CPU clock."""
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

    async def run(self, objection: Objection) -> Refused | None:
        """``objection`` has the last word on a job that has finished."""
        for _ in range(_MOST_SENDINGS):
            with self._spending():
                refused = self._guarded("packing", self._pack)
                if not refused and self.job.is_marked:  # afterwards it may be too late
                    refused = self._guarded("checking", partial(objection, self.reads.reach, _ANY))
            if refused:
                return self._turn_down(refused)
            report = await self._send(self.reads, self.job)
            if self.job.is_marked or not self._has_missed(report):
                break
        if isinstance(report, Refused):
            return self._turn_down(report)
        self.report = report
        with self._spending():
            refused = self._guarded("checking", partial(objection, self.reads.reach, report))
        return refused and self._turn_down(refused._replace(acted=report.acted))

    def _has_missed(self, report: Report | Refused) -> bool:
        if isinstance(report, Refused):
            return report.reason.detail == _REACHES_MORE.detail
        return bool(commit.missed_attribute(self.client.side, self.reads, report))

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
        # Marked work may stand without a commit's look at the state.
        parcel, is_queued = None, client.pool.backlog > 0 and not client.is_marked
        while not parcel:
            reads, shared = cache.current(is_queued=is_queued)
            parcel = cache.pack_call(call, reads.known, response.request if response else None)
        reads.known.add(CALL, parcel.objects)
        reads.known.add(PAGE, {0: response} if response else {})
        roots = [value for name, value in fields.items() if name != "certificate"]
        self.reads, reads.carried = reads, cache.watch([*call[:3], *roots])
        chain, body = plain.dumps(list(reads.snapshots)), response.body if response else b""
        parts = [cache.key, chain, parcel.data, body, client.libraries.known_to(cache.key), b""]
        self.job = Job(cache.key, shared, parts, client.is_marked)
        if call.is_traced:
            self._as_sent = self.reads.copy(), parts
        client.renew_if_outdated(cache.key)

    async def _send(self, reads: ReadSet, job: Job) -> Report | Refused:
        client, packed = self.client, (reads.snapshots, reads.known)

        def answer(
            question: bytes, reply: Callable[[bytes, list[Shared]], None], fresh: bool
        ) -> None:
            if fresh:  # a second worker starts again from what was packed
                reads.snapshots, reads.known = dict(packed[0]), packed[1].copy()
            shared: list[Shared] = []
            with self._spending():
                look_up = partial(self._look_up, reads, shared, *plain.loads(question))
                data = plain.dumps(self._guarded("answering", look_up))
            reply(data, shared)

        ended = client.arrivals.end_of(job)
        job.on_question = partial(client.arrivals.loop.callFromThread, answer)
        client.pool.submit(job)
        end = await ended
        # The pool's threads may refer to their last job for a while.
        result, job.parts, job.result = job.result, [], []
        del job.on_question
        if not job.has_asked:
            reads.snapshots, reads.known = packed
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
            if name == "itemadapter":  # our guards need it, and the run on the reactor may not
                import_module(name)
            return name in sys.modules or find_spec(name) is not None
        if topic is Topic.MODULE:
            return name in sys.modules
        if topic is Topic.DEFINITION:
            value = vars(sys.modules[owner]).get(name, ABSENT)
            is_its_name = getattr(value, "__qualname__", None) == name
            return pickling.pack(self.client.side, value, defines=is_its_name and value).data
        if self.client.is_marked and (module := module_in(owner)) and module not in sys.modules:
            return None  # only its worker has imported that
        shared += self.cache.more((owner, name), reads, is_code=topic is Topic.CODE)
        digests = self.cache.digests_beyond(reads)
        # What it was sent may have to point into that code's globals. Marked work can't start over.
        if digests and not self.client.is_marked:
            raise NeedsReactor(_REACHES_MORE)
        return digests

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
        holder = partial(self.client.libraries.holder, self.job.group)
        with self._spending():
            try:
                done = self._outdated() or commit.validate(
                    side, reads, report, self._result, holder
                )
            except Exception as error:  # any object's own hooks may run here, before any write
                logger.debug("Unpacking for %s failed.", self.cache.name, exc_info=True)
                detail = f"yields something that can't be unpickled ({error!r})"
                done = Refused(Reason(Cause.CANNOT_COPY, detail))
            self._result = b""
            if isinstance(done, Refused):
                return self._turn_down(done._replace(acted=report.acted))
            if commits and done.writes:
                commit.apply(side, reads, report, done.writes)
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
        if not module or report.acted:
            return None
        detail = f"uses {module}, whose state is not the same in a worker"
        return Refused(Reason(Cause.STALE, detail))

    def _turn_down(self, refused: Refused) -> Refused:
        cache = self.cache
        cache.whole.update(filter(None, [refused.whole]))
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
        cause, topic = refused.reason.cause, (Cause.EFFECT, refused.about)
        if cause in (Cause.TOO_LARGE, Cause.CANNOT_COPY):  # which may have changed by the next try
            self.cache.start_afresh()
        # An error that the reactor meets too is the page's, and not the worker's.
        renews = cause in (Cause.STALE, Cause.GLOBAL) or (
            cause is Cause.RAISED and not (raised or refused.stage)
        )
        # A library may look outside only when it first sets itself up.
        if cause is Cause.EFFECT and topic not in self.cache.renewed_for:
            renews = True
            self.cache.renewed_for.add(topic)
        if renews and hasattr(self, "job"):
            call_later(0, client.renew, self.job.generation)  # a later stage has run by then
