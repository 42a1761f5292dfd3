"""The reactor's end of the process pool: packs a job, answers its questions, takes its result."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_offparse._compat import http
from scrapy_offparse._config import Config
from scrapy_offparse._process.parent.commit import Conflict, Snapshot, commit
from scrapy_offparse._process.parent.lender import Lender
from scrapy_offparse._process.parent.loan import Loan
from scrapy_offparse._process.parent.pool import End, Job, Pool, Shared
from scrapy_offparse._process.wire import channel, pickling, plain
from scrapy_offparse._process.wire.messages import (
    CALL,
    PAGE,
    Call,
    Done,
    Piece,
    Refused,
    Report,
    Setup,
    Topic,
)
from scrapy_offparse._state import origins
from scrapy_offparse._state.places import SETTINGS, SPIDER, describe
from scrapy_offparse._state.refusal import NeedsReactor
from scrapy_offparse._stats import Ledger, logger, printable
from scrapy_offparse._threads.pool import Loop
from scrapy_offparse.errors import WorkerCrashed, WorkerTimeout

_LONG_ANSWER = 0.25


@dataclass
class Work:
    """A function to call in a worker. See `Call` for the fields."""

    name: str
    loan: Loan
    function: Callable[..., Any]
    response: Response | None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None
    tree_digest: bytes | None = None
    late_depth: bool = False
    fingerprint: bool = False
    objection: Callable[[Report], str | None] = lambda report: None
    """A last word on a job that has finished."""
    on_packed: Callable[[float], None] = lambda seconds: None


@dataclass
class Accepted:
    report: Report
    pieces: Iterator[Piece]
    overhead: float
    """The reactor's CPU time for packing, checking and unpacking."""


Outcome = Accepted | Conflict | Refused | None
"""None if no worker ran the job: it was withdrawn, or no worker could start in time."""


class Client:
    def __init__(
        self,
        spider: Spider,
        config: Config,
        ledger: Ledger,
        loop: Loop,
        stats: Sequence[object],
        *,
        makes_rows: bool,
    ) -> None:
        self._config = config
        self._ledger = ledger
        self._loop = loop
        self.lender = Lender(spider, stats)
        self.failed = False
        setup = _survey(self.lender, config, makes_rows)
        self.pool = Pool(config.timeout, plain.dumps(setup), self)

    def new_loan(self, name: str, *, vouched: bool, quick: bool) -> Loan:
        return Loan(self.lender, name, vouched=vouched, quick=quick)

    async def run(self, work: Work) -> Outcome:
        start = time.thread_time()
        try:
            lent, job = self._pack(work)
        except NeedsReactor as refusal:
            return Refused.of(refusal)
        except Exception:
            return _fault(work.name, "packing")
        packing = time.thread_time() - start
        work.on_packed(packing)
        if not await self._send(work, lent, job):
            return None
        start = time.thread_time()
        outcome = self._accept(work, lent, job)
        if isinstance(outcome, Accepted):
            outcome.overhead = packing + time.thread_time() - start
        elif job.spool:
            job.spool.close()
        return outcome

    def _pack(self, work: Work) -> tuple[Snapshot, Job]:
        response, loan, fields, encoding = work.response, work.loan, {}, None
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
            vouched=loan.terms.vouched,
        )
        parcel = None
        while not parcel:
            lots, shared, known = loan.current()
            try:
                parcel = loan.pack_call(call, known)
            except Exception as error:  # any object's own hooks may run here
                logger.debug("Packing the call of %s failed.", work.name, exc_info=True)
                raise NeedsReactor(
                    _blame(loan, response.request if response else None, error)
                ) from error
        known.add(CALL, parcel.objects)
        known.add(PAGE, {0: response} if response else {})
        roots = [value for name, value in fields.items() if name != "certificate"]
        lent = Snapshot(loan, lots, known, self.lender.watch([*call[:3], *roots]), loan.was_trusted)
        restless = lots[1].parcel.data if len(lots) > 1 else b""
        body = response.body if response else b""
        return lent, Job(loan.key, shared, [loan.key, restless, parcel.data, body])

    async def _send(self, work: Work, lent: Snapshot, job: Job) -> bool:
        ended = Deferred[End]()
        lots, known = list(lent.lots), lent.known.copy()

        def answer(
            question: bytes, reply: Callable[[bytes, list[Shared]], None], fresh: bool
        ) -> None:
            if fresh:  # a second worker starts again from what was packed
                lent.lots, lent.known = list(lots), known.copy()
            start = time.thread_time()
            answered = self._answer(work, lent, question)
            if time.thread_time() - start > _LONG_ANSWER and not work.loan.terms.vouched:
                self.pool.withdraw(job.group)  # each job packed before this would ask for it too
            reply(*answered)

        job.on_end = partial(self._loop.callFromThread, ended.callback)
        job.on_question = partial(self._loop.callFromThread, answer)
        self.pool.submit(job)
        end = await maybe_deferred_to_future(ended)
        # The pool's threads may refer to their last job for a while.
        job.parts = []
        del job.on_question
        if not job.has_asked:
            lent.lots, lent.known = lots, known
        subject = f"{work.name} on {work.response.url}" if work.response else work.name
        if end is End.CRASHED:
            raise WorkerCrashed(
                f"The worker died ({', then '.join(job.deaths)}) running {subject}."
            )
        if end is End.TIMED_OUT and job.spool and not work.loan.terms.vouched:
            # It may be waiting for something that only its output sets off.
            refusal = Refused("was still yielding after OFFPARSE_TIMEOUT")
            job.result, end = [plain.dumps(refusal), b""], End.DONE
        if end is End.TIMED_OUT:
            raise WorkerTimeout(
                f"The worker was killed after OFFPARSE_TIMEOUT ({self._config.timeout:g} s) "
                f"running {subject}."
            )
        return end is End.DONE

    def _accept(self, work: Work, lent: Snapshot, job: Job) -> Outcome:
        (head, data), job.result = job.result, []
        self._ledger.peak("workers/memory_max", job.memory)
        report: Report | Refused = plain.loads(head)
        if isinstance(report, Report) and (reason := job.spool_error or work.objection(report)):
            report = Refused(reason, excusable=not report.acted)
        if isinstance(report, Report) and report.wrote and work.loan.terms.is_unrepeatable:
            report = Refused("changes shared state, and may also act beyond the process")
        try:
            done = (
                report if isinstance(report, Refused) else commit(self.lender, lent, report, data)
            )
        except Exception as error:  # any object's own hooks may run here, before any write
            logger.debug("Unpacking for %s failed.", work.name, exc_info=True)
            done = Refused(f"yields something that can't be unpickled ({error!r})")
        if isinstance(done, Refused):
            done = done._replace(reason=done.reason + work.loan.reach.site_of(done.about))
            work.loan.terms.whole.update([done.whole] if done.whole is not None else [])
            if done.traceback:
                lines = "".join(f"\n  {printable(line)}" for line in done.traceback.splitlines())
                logger.debug("%s failed in a worker:%s", work.name, lines)
        if not isinstance(done, Done) or lent.is_outdated_by(done.writes):
            work.loan.distrust()
        if not isinstance(done, Done):
            return done
        assert isinstance(report, Report)
        self._ledger.timed(job.waited, job.worked, report.seconds)
        pieces = iter([done.piece]) if done.piece else self._unspool(job.spool, lent.known)
        return Accepted(report, pieces, 0.0)

    def _unspool(self, spool: IO[bytes] | None, known: pickling.Known) -> Iterator[Piece]:
        assert spool
        with spool:
            end = spool.tell()
            spool.seek(0)
            while not spool.closed:
                data, kept = channel.receive(spool)
                if spool.tell() == end:  # now, since the last piece may end in an exception
                    spool.close()
                piece, parcel = pickling.unpack(self.lender, data, known)
                name, indexes = plain.loads(kept)
                known.objects[name] = {index: parcel.objects[index] for index in indexes}
                del parcel, data
                yield piece

    def _answer(self, work: Work, lent: Snapshot, question: bytes) -> tuple[bytes, list[Shared]]:
        shared: list[Shared] = []
        answer: object
        try:
            topic, owner, name = plain.loads(question)
            if topic is Topic.OBJECTION:
                answer = (reason := work.objection(name)) and Refused(reason, excusable=True)
            else:
                answer = self._look_up(lent, shared, topic, owner, name)
        except NeedsReactor as refusal:
            answer = Refused.of(refusal)
        except Exception:  # the worker waits for an answer, whatever happens
            answer = _fault(work.name, "lending")
        return plain.dumps(answer), shared

    def _look_up(
        self, lent: Snapshot, shared: list[Shared], topic: Topic, owner: Any, name: Any
    ) -> object:
        if topic is Topic.CLASS:
            return self.lender.definition(name)
        if topic is Topic.MODULE or (topic is Topic.GLOBAL and owner not in sys.modules):
            return topic is Topic.MODULE and name in sys.modules
        if topic is Topic.MEMBER:
            owner = lent.known.objects[owner[0]][owner[1]]
        else:
            owner = {Topic.ATTRIBUTE: SPIDER, Topic.SETTING: SETTINGS}.get(topic) or sys.modules[
                owner
            ]
        referred: set[int] = set()
        lot = lent.loan.more((owner, name), lent.lots, lent.known)
        # The new lot may point into the old ones, whether or not the job has read those.
        referred.update(key for held in lot.held if held.watch for key in held.watch.ids)
        for held in (held for each in lent.lots for held in each.held):
            shares = held.watch and not referred.isdisjoint(held.watch.ids)
            if shares and held.watch and held.watch.changed() and not lent.loan.terms.vouched:
                raise NeedsReactor(
                    f"reaches {describe((owner, name))} for the first time", passing=True
                )
        mirrors = lent.loan.mirrors_of([lot])
        shared += filter(None, mirrors)
        lent.known.add(len(lent.lots), lot.parcel.objects)
        lent.lots.append(lot)
        return lot.parcel.data

    # The pool's threads call these three.

    def worker_started(self) -> None:
        self._loop.callFromThread(self._ledger.count, "workers/started")

    def worker_ended(self, why: str, how: str) -> None:
        self._loop.callFromThread(self._ledger.count, f"workers/{why}")
        if why == "crashed":
            message = "A worker process died (%s) and is being replaced."
            self._loop.callFromThread(self._ledger.say, logging.WARNING, message, how)
        elif why == "recycled":
            message = (
                "A worker passed OFFPARSE_WORKER_MAX_MEMORY_MB and is being replaced. "
                "The stat offparse/workers/recycled counts these."
            )
            self._loop.callFromThread(self._ledger.say_once, why, logging.INFO, message)

    def pool_failed(self, cause: str) -> None:
        self.failed = True
        message = (
            "Worker processes can't start (%s), so the crawl goes on with threads. "
            'Set OFFPARSE_POOL = "thread" to silence this.'
        )
        self._loop.callFromThread(self._ledger.say_once, "pool", logging.WARNING, message, cause)


def _fault(name: str, step: str) -> Refused:
    logger.debug("The %s for %s failed.", step, name, exc_info=True)
    return Refused(f"met an error in our {step}, which LOG_LEVEL=DEBUG shows")


def _blame(loan: Loan, request: Request | None, error: Exception) -> str:
    """Names a value that the request carries and that can't travel."""
    carried = {"meta": request.meta, "cb_kwargs": request.cb_kwargs} if request else {}
    for kind, values in carried.items():
        for key, value in values.items():
            if reason := loan.flaw_of(f"{kind}[{key!r}]", value):
                return reason if f"{kind}[" in reason else f"gets {kind}[{key!r}], and so {reason}"
    return f"gets something that can't be pickled ({error})"


def _survey(lender: Lender, config: Config, makes_rows: bool) -> Setup:
    spider, files, unimportable = lender.spider, {}, []
    settings = spider.crawler.settings
    for name, module in origins.user_modules().items():
        if not origins.is_importable(name):
            unimportable.append(name)
        elif (path := vars(module).get("__file__") or "").endswith(".py"):
            files[name] = (os.path.abspath(path), origins.modified(path))
    modules = [cls.__module__ for cls in type(spider).__mro__]
    return Setup(
        packages=origins.claim_packages(()),
        files=files,
        unimportable=unimportable,
        preload=[name for name in modules if origins.is_importable(name)],
        spider_class=pickling.pack(lender, type(spider)).data,
        setting_priorities={
            name: settings.getpriority(name) or 0 for name in settings if isinstance(name, str)
        },
        argv=sys.argv,
        max_memory=config.worker_max_memory_mb << 20,
        makes_rows=makes_rows,
        has_loop=is_asyncio_available(),
    )
