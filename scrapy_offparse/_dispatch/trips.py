"""Takes a callback to a worker process, once it has been vetted, and acts on the outcome."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.spiders import CrawlSpider
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import ensure_awaitable, maybe_deferred_to_future
from scrapy.utils.spider import iterate_spider_output
from twisted.internet.defer import Deferred

from scrapy_offparse._compat import http as _scrapy
from scrapy_offparse._dispatch.callbacks import IN_WORKER, Callback, mark_of
from scrapy_offparse._dispatch.offloader import Offloader, transfer_error
from scrapy_offparse._dispatch.placement import PROCESS, THREAD, Verdict
from scrapy_offparse._process.parent.client import Work
from scrapy_offparse._process.parent.loan import Loan
from scrapy_offparse._process.wire.messages import Done, Refused
from scrapy_offparse._state.facts import How
from scrapy_offparse._state.probation import Probation
from scrapy_offparse._state.refusal import NeedsReactor
from scrapy_offparse._state.watch import is_constant
from scrapy_offparse.errors import OffparseError

Output = Iterable[Any] | AsyncIterator[Any]

# An exception may come before the write that we watch for, so another response is watched then.
_MOST_FIRST_RUNS = 3
# A middleware may never iterate over the watched output.
_PATIENCE_SECONDS = 10


@dataclass
class _Vetting:
    cleared: bool = False
    runs: int = 0
    waiting: list[Deferred[None]] | None = None
    """Other responses, for as long as one is being watched."""

    def release(self) -> None:
        waiting, self.waiting = self.waiting or [], None
        for turn in waiting:
            call_later(0, turn.callback, None)


class Trips:
    def __init__(self, offloader: Offloader, spider: Spider, *, fingerprint: bool) -> None:
        self._offloader = offloader
        self._ledger = offloader.ledger
        self._placement = offloader.placement
        self._spider = spider
        self._fingerprint = fingerprint
        self._vetting: defaultdict[Hashable, _Vetting] = defaultdict(_Vetting)
        self.lazy: set[Hashable] = set()
        """Callbacks that aren't generator functions, but were seen to return a generator."""

    async def run(
        self, callback: Callback, response: Response, late_depth: bool
    ) -> Output | Verdict:
        """The callback's output, or where to run it instead."""
        request, vouched = response.request, mark_of(callback.target) == IN_WORKER
        assert request
        vetting = self._vetting[callback.key]
        while vetting.waiting is not None:
            vetting.waiting.append(Deferred())
            await maybe_deferred_to_future(vetting.waiting[-1])
        if pinned := self._placement.pinned(callback):
            return pinned
        loan = self._loan(callback)
        if not vouched and not vetting.cleared:
            if not loan.is_packed and (objection := _objection(loan)):
                return self._pin(callback, Refused(objection))
            if _is_in_doubt(loan, request):
                assert self._offloader.client
                # Watching a live handle would blame the callback for what it does by itself.
                if reason := self._offloader.client.unfit_to_travel(request):
                    return self._pin(callback, Refused(reason, lasting=False))
                return await self._watch_first_run(callback, loan, response)

        work = Work(callback.name, loan, callback.entry, response, vouched=vouched)
        work.late_depth, work.fingerprint = late_depth, self._fingerprint
        self._placement.sent(callback)
        try:
            outcome, trip = await self._offloader.in_process(work)
        except OffparseError:
            self._ledger.ran(callback.name, PROCESS)
            raise
        if isinstance(outcome, Done) and trip:
            self._ledger.ran(callback.name, PROCESS)
            saved = outcome.seconds - trip.unpacking
            self._placement.measured(callback, len(response.body), saved, trip.packing)
            if outcome.lazy:
                self.lazy.add(callback.key)
            return outcome.recording.play()
        if not isinstance(outcome, Refused):
            as_in_threads = self._placement.decide(callback, request, len(response.body), THREAD)
            return self._placement.pinned(callback) or as_in_threads
        if vouched and not outcome.excusable:
            raise transfer_error(callback.name, outcome.reason, "Remove @in_worker from it.")
        return self._pin(callback, outcome)

    def _loan(self, callback: Callback) -> Loan:
        entries: list[Any] = [callback.target, callback.entry]
        if callback.crawls and isinstance(self._spider, CrawlSpider):
            for rule in _scrapy.rules(self._spider):
                entries += [rule.process_links, rule.process_request]
        return self._offloader.loan(callback.key, *entries)

    def _pin(self, callback: Callback, refusal: Refused) -> Verdict:
        if refusal.lasting and self._offloader.client:
            self._offloader.client.recall(self._loan(callback))
        return self._placement.pin(callback, refusal.reason, lasting=refusal.lasting)

    async def _watch_first_run(self, callback: Callback, loan: Loan, response: Response) -> Output:
        assert self._offloader.client
        vetting = self._vetting[callback.key]
        vetting.waiting = []
        timer = call_later(_PATIENCE_SECONDS, vetting.release)

        def conclude(objection: str | None, completed: bool) -> None:
            timer.cancel()
            self._judge_first_run(callback, objection, completed)
            vetting.release()

        await self._offloader.build_tree(callback.key, response.request, response)
        self._ledger.kept(callback.name, "first_run", "was watched on its first run")
        probation = Probation(self._offloader.client.lender, loan.reach, response, conclude)
        result = probation.call(partial(callback.entry, response, **response.cb_kwargs))
        output = await ensure_awaitable(iterate_spider_output(result))
        if isinstance(output, AsyncIterator):
            return probation.watch_async(output)
        return probation.watch(output)

    def _judge_first_run(self, callback: Callback, objection: str | None, completed: bool) -> None:
        vetting = self._vetting[callback.key]
        vetting.runs += 1
        if not objection:
            if vetting.cleared or not (completed or vetting.runs >= _MOST_FIRST_RUNS):
                return
            # The run may have imported modules and filled caches, so there is more to read now.
            self._offloader.forget_loan(callback.key)
            loan = self._loan(callback)
            lazy_imports = (f"imports {name} on some pages only" for name in loan.reach.unloaded)
            objection = _objection(loan) or next(lazy_imports, None)
        if objection:
            self._pin(callback, Refused(objection))
        vetting.cleared = True


def _objection(loan: Loan) -> str | None:
    try:
        if not loan.reach.objection:
            loan.current()
    except NeedsReactor as refusal:
        return loan.reach.objection or str(refusal)
    return loan.reach.objection


def _is_in_doubt(loan: Loan, request: Request) -> bool:
    reach = loan.reach
    if reach.doubt or reach.may_repeat_writes or reach.meta_uses - {How.PEEK}:
        return True
    carried = [*request.cb_kwargs.values(), *(request.meta.values() if reach.meta_uses else ())]
    return not is_constant((request.callback, *carried))
