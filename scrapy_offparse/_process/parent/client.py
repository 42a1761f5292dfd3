"""The reactor's end of the process pool: packs a job, answers its questions, unpacks its result."""

from __future__ import annotations

import logging
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lxml import etree
from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_offparse._compat import http as _scrapy
from scrapy_offparse._config import Config
from scrapy_offparse._process.parent.loan import Lender, Loan
from scrapy_offparse._process.parent.pool import End, Job, Pool
from scrapy_offparse._process.wire import pickling as wire
from scrapy_offparse._process.wire.messages import SETTINGS, Call, Done, Refused, Setup, Topic
from scrapy_offparse._process.worker import capture
from scrapy_offparse._process.worker.imports import Modules
from scrapy_offparse._state import origins
from scrapy_offparse._state.refusal import LeftBehind, NeedsReactor
from scrapy_offparse._stats import Ledger
from scrapy_offparse._threads.pool import Loop
from scrapy_offparse.errors import WorkerCrashed, WorkerTimeout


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
    vouched: bool = False


@dataclass
class Trip:
    """A packed job. It reflects the spider as it was at that moment."""

    work: Work
    parcels: list[wire.Parcel]
    places: int
    packing: float
    """The reactor's CPU time."""
    unpacking: float = 0.0


class Client:
    def __init__(
        self, spider: Spider, config: Config, ledger: Ledger, loop: Loop, stats: Sequence[object]
    ) -> None:
        self._config = config
        self._ledger = ledger
        self._loop = loop
        modules = [cls.__module__ for cls in type(spider).__mro__]
        packages = origins.claim_packages(modules[:1] + spider.settings.getlist("SPIDER_MODULES"))
        self.lender = Lender(spider, stats)
        self.failed = False
        settings = spider.crawler.settings
        self._xpath_functions = _xpath_functions()
        setup = Setup(
            modules=Modules.survey(packages),
            preload=[name for name in modules if origins.is_importable(name)],
            spider_class=self.lender.pack(type(spider)).data,
            setting_priorities={
                name: settings.getpriority(name) or 0 for name in settings if isinstance(name, str)
            },
            log_levels=capture.log_levels(),
            warning_filters=capture.warning_filters(),
            xpath_functions={
                name: data
                for name, function in self._xpath_functions.items()
                if (data := self.lender.dump(function))
            },
            argv=sys.argv,
            max_memory=config.worker_max_memory_mb << 20,
        )
        self._pool = Pool(config.workers, config.timeout, pickle.dumps(setup), self)

    def stop(self) -> None:
        self._pool.stop()

    def new_loan(self) -> Loan:
        loan = Loan(self.lender)
        for function in self._xpath_functions.values():
            loan.reach.add_entry(function)
        return loan

    def recall(self, loan: Loan) -> None:
        """Take back the jobs that haven't started, so that they don't run twice."""
        loan.recalled = True
        self._pool.withdraw(loan.key)

    def pack(self, work: Work) -> Trip | Refused:
        start, response = time.thread_time(), work.response
        fields, encoding = {}, None
        if response is not None:
            fields = _scrapy.response_fields(response)
            if fields["certificate"] is not None:
                fields["certificate"] = wire.Later(LeftBehind, "response.certificate")
            encoding = response.encoding if _scrapy.is_decoded(response) else None  # type: ignore[attr-defined]
        while True:
            try:
                loan, places, updates = work.loan.current()
            except NeedsReactor as refusal:
                return Refused(str(refusal))
            call = Call(
                function=work.function,
                args=work.args,
                kwargs=work.kwargs,
                response=(type(response), fields) if response else None,
                encoding=encoding,
                tree_digest=work.tree_digest,
                late_depth=work.late_depth,
                fingerprint=work.fingerprint,
                vouched=work.vouched,
                updates=updates,
            )
            try:
                parcel = self.lender.pack(call, loan.references(0))
            except Exception as error:
                reason = self.unfit_to_travel(response.request if response else None)
                reason = reason or f"gets something that can't be pickled ({error})"
                return Refused(reason, lasting=False)
            if not work.loan.include(parcel.found):
                break
        if work.loan.reach.objection and not work.vouched:
            return Refused(work.loan.reach.objection)
        return Trip(work, [loan, parcel], places, time.thread_time() - start)

    def unfit_to_travel(self, request: Request | None) -> str | None:
        """Names a value that the request carries and that can't be pickled."""
        carried = {"meta": request.meta, "cb_kwargs": request.cb_kwargs} if request else {}
        for kind, values in carried.items():
            for key, value in values.items():
                if self.lender.dump(value) is None:
                    return f"gets {kind}[{key!r}], a {type(value).__name__} that can't be pickled"
        return None

    async def send(self, trip: Trip) -> Done | Refused | None:
        """None if no worker ran the job: it was withdrawn, or no worker can start."""
        work, ended = trip.work, Deferred[End]()
        job = Job(
            loan_key=work.loan.key,
            loan=trip.parcels[0].data,
            call=trip.parcels[1].data,
            body=work.response.body if work.response else b"",
            on_end=partial(self._loop.callFromThread, ended.callback),
            on_question=partial(self._loop.callFromThread, self._answer, trip),
        )
        self._pool.submit(job)
        end = await maybe_deferred_to_future(ended)
        # The pool's threads may refer to their last job for a while.
        result, job.result, job.body = job.result, b"", b""
        del job.on_question
        subject = f"{work.name} on {work.response.url}" if work.response else work.name
        if end is End.CRASHED:
            raise WorkerCrashed(
                f"The worker died ({', then '.join(job.deaths)}) running {subject}."
            )
        if end is End.TIMED_OUT:
            raise WorkerTimeout(
                f"The worker was killed after OFFPARSE_TIMEOUT ({self._config.timeout:g} s) "
                f"running {subject}."
            )
        if end is End.NOT_RUN:
            return None
        self._ledger.timed(job.waited, job.worked)
        self._ledger.peak("workers/memory_max", job.memory)
        return self._unpack(result, trip)

    def _unpack(self, data: bytes, trip: Trip) -> Done | Refused:
        start = time.thread_time()
        try:
            result: Done | Refused = self.lender.unpack(data, trip.parcels)[0]
        except Exception as error:
            return Refused(f"yields something that can't be unpickled ({error!r})")
        if isinstance(result, Done):
            result.requests.restore(result.recording)
        trip.unpacking = time.thread_time() - start
        return result

    def _answer(self, trip: Trip, question: bytes, reply: Callable[[bytes], None]) -> None:
        answer: object
        try:
            answer = self._lend_more(trip, *pickle.loads(question))
        except NeedsReactor as refusal:
            answer = Refused(str(refusal))
        except Exception as error:  # the worker waits for an answer, whatever happens
            answer = Refused(f"uses something that can't be pickled ({error})")
        reply(pickle.dumps(answer))

    def _lend_more(self, trip: Trip, topic: Topic, name: Any) -> object:
        if topic is Topic.CLASS:
            return self.lender.definition(name)
        loan = trip.work.loan
        if topic is Topic.SETTING:
            loan.reach.places[SETTINGS, name] = None
        else:
            loan.reach.add_attribute(name, called=topic is Topic.METHOD)
        parcel, places, _ = loan.pack_from(trip.places, trip.parcels)
        if loan.reach.objection and not trip.work.vouched:
            raise NeedsReactor(loan.reach.objection)
        trip.parcels.append(parcel)
        trip.places += len(places)
        return parcel.data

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
        self._loop.callFromThread(self._ledger.say, logging.WARNING, message, cause)


def _xpath_functions() -> dict[str, Any]:
    """Those that the user has added, say with parsel's ``set_xpathfunc``."""
    registry: Any = etree.FunctionNamespace(None)
    return {n.decode(): f for n, f in registry.items() if not origins.is_library_code(f)}
