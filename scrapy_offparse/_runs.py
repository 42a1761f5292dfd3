"""The three ways to run a callback: on the reactor, in a thread, in a worker process.

Each returns what the callback itself would, for Scrapy to iterate over.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.spiders import CrawlSpider
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import arg_to_iter
from scrapy.utils.spider import iterate_spider_output

from scrapy_offparse import _links, _scrapy
from scrapy_offparse._callbacks import IN_WORKER, Callback, mark_of
from scrapy_offparse._offloader import Offloader, transfer_error
from scrapy_offparse._placement import PROCESS, REACTOR, THREAD, Verdict
from scrapy_offparse._process.client import Work
from scrapy_offparse._process.facts import How
from scrapy_offparse._process.loan import Loan
from scrapy_offparse._process.messages import Done, Refused
from scrapy_offparse._process.probation import Probation
from scrapy_offparse._process.refusal import NeedsReactor
from scrapy_offparse._process.watch import is_constant
from scrapy_offparse._recording import Journal, Recording, drain, without_loop
from scrapy_offparse.errors import OffparseError

Output = Iterable[Any] | AsyncIterator[Any]

_BATCH, _BATCH_BYTES = 1000, 16 << 20


class Runs:
    def __init__(self, offloader: Offloader, spider: Spider, *, fingerprint: bool) -> None:
        self._offloader = offloader
        self._ledger = offloader.ledger
        self._placement = offloader.placement
        self._spider: Any = spider
        self._fingerprint = fingerprint
        self._cleared: set[Hashable] = set()
        self.lazy: set[Hashable] = set()
        """Callbacks that aren't generator functions, but were seen to return a generator."""

    def moves_links(self, callback: Callback, verdict: Verdict, response: Response) -> bool:
        if not callback.crawls or verdict.kind in ("opted_out", "debugging"):
            return False
        return _links.are_movable(self._offloader, self._spider, response)

    async def run(
        self, callback: Callback, verdict: Verdict, response: Response, late_depth: bool
    ) -> Output:
        if verdict.where == PROCESS:
            outcome = await self._in_process(callback, response, late_depth)
            if not isinstance(outcome, Verdict):
                return outcome
            verdict = outcome
            if verdict.where == REACTOR:
                await self._offloader.build_tree(callback.key, response.request, response)
        moves_links = self.moves_links(callback, verdict, response)
        call = self._without_links if moves_links else self._whole
        if verdict.where == THREAD:
            start = partial(call, callback, response)
            output = await self._in_thread(callback, start, response, late_depth)
        else:
            self._ledger.kept(callback.name, verdict.kind, verdict.reason)
            output = await ensure_awaitable(iterate_spider_output(call(callback, response)))
        return self._then_links(output, response) if moves_links else output

    @staticmethod
    def _whole(callback: Callback, response: Response) -> Any:
        return callback.entry(response, **response.cb_kwargs)

    def _without_links(self, callback: Callback, response: Response) -> Any:
        kwargs = {**(callback.rule.cb_kwargs if callback.rule else {}), **response.cb_kwargs}
        return self._spider.parse_with_rules(response, callback.target, kwargs, follow=False)

    async def _then_links(self, output: Output, response: Response) -> AsyncIterator[Any]:
        async for result in as_async_generator(output):
            yield result
        for request in await _links.follow(self._offloader, self._spider, response):
            yield request

    async def _in_thread(
        self, callback: Callback, call: Callable[[], Any], response: Response, late_depth: bool
    ) -> Output:
        offloader, size = self._offloader, len(response.body)
        self._ledger.ran(callback.name, THREAD)
        build = offloader.tree_builder(callback.key, response.request, response)

        def start() -> tuple[bool, Iterator[Any], Recording]:
            built = bool(build and build())
            result = call()
            if isinstance(result, AsyncIterator):
                result = without_loop(result, partial(_cannot_wait, callback))
            results = iter(arg_to_iter(result))
            if not late_depth or "depth" in response.meta:
                return built, results, _batch(results)
            response.meta["depth"] = 0
            recording = _batch(results)
            if response.meta.get("depth") == 0:
                del response.meta["depth"]  # DepthMiddleware counts the page as it sets this
            return built, results, recording

        built, results, recording = await offloader.in_thread(size, start)
        if build:
            offloader.count_tree(built)
        return recording.play() if recording.finished else self._batches(recording, results)

    async def _batches(self, recording: Recording, rest: Iterator[Any]) -> AsyncIterator[Any]:
        while True:
            for output in recording.play():
                yield output
            if recording.finished:
                return
            recording = await self._offloader.in_thread(0, _batch, rest)

    async def _in_process(
        self, callback: Callback, response: Response, late_depth: bool
    ) -> Output | Verdict:
        """The callback's output, or where to run it instead."""
        offloader, vouched = self._offloader, mark_of(callback.target) == IN_WORKER
        if pinned := self._placement.pinned(callback):
            return pinned
        loan = self._loan(callback)
        if not vouched and callback.key not in self._cleared:
            assert response.request
            if not loan.is_packed and (objection := _objection(loan)):
                return self._pin(callback, Refused(objection))
            if _is_in_doubt(loan, response.request):
                await offloader.build_tree(callback.key, response.request, response)
                if callback.key in self._cleared:  # by another response, meanwhile
                    return await self._in_process(callback, response, late_depth)
                return await self._on_probation(callback, loan, response)
        work = Work(callback.name, loan, callback.entry, response, vouched=vouched)
        work.late_depth, work.fingerprint = late_depth, self._fingerprint
        self._placement.sent(callback)
        try:
            outcome, trip = await offloader.in_process(work)
        except OffparseError:
            self._ledger.ran(callback.name, PROCESS)
            raise
        if isinstance(outcome, Done):
            self._ledger.ran(callback.name, PROCESS)
            assert trip
            saved = outcome.seconds - trip.unpacking
            self._placement.measured(callback, len(response.body), saved, trip.packing)
            if outcome.lazy:
                self.lazy.add(callback.key)
            return outcome.recording.play()
        if outcome is None:
            assert response.request
            return self._placement.pinned(callback) or self._placement.decide(
                callback, response.request, len(response.body), THREAD
            )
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

    async def _on_probation(self, callback: Callback, loan: Loan, response: Response) -> Output:
        assert self._offloader.client
        self._ledger.kept(callback.name, "first_run", "was watched on its first run")
        verdict = partial(self._after_probation, callback)
        probation = Probation(self._offloader.client.lender, loan.reach, response, verdict)
        result = probation.call(partial(self._whole, callback, response))
        output = await ensure_awaitable(iterate_spider_output(result))
        if isinstance(output, AsyncIterator):
            return probation.watch_async(output)
        return probation.watch(output)

    def _after_probation(self, callback: Callback, objection: str | None) -> None:
        if callback.key in self._cleared and not objection:
            return
        if not objection and self._loan(callback).reach.unloaded & sys.modules.keys():
            self._offloader.forget_loan(callback.key)  # there is more code to read now
        loan = self._loan(callback)
        objection = objection or _objection(loan)
        for module in sorted(loan.reach.unloaded):
            objection = objection or f"imports {module} on some pages only"
        if objection:
            self._pin(callback, Refused(objection))
        self._cleared.add(callback.key)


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


def _batch(results: Iterator[Any]) -> Recording:
    recording = Recording()
    drain(results, recording, Journal(shared_memory=True), _BATCH, _BATCH_BYTES)
    return recording


def _cannot_wait(callback: Callback) -> None:
    raise OffparseError(f"{callback.name} awaits the event loop. Remove @in_worker from it.")
