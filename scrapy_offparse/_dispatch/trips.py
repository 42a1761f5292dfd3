"""Takes work to a worker process, and acts on the outcome."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

from scrapy import Spider
from scrapy.http import Response
from scrapy.spiders import CrawlSpider

from scrapy_offparse._compat import spiders
from scrapy_offparse._config import PROCESS
from scrapy_offparse._dispatch.callbacks import Callback
from scrapy_offparse._dispatch.costs import REQUEST_SECONDS
from scrapy_offparse._dispatch.delivery import Delivery
from scrapy_offparse._dispatch.offloader import Offloader
from scrapy_offparse._dispatch.placement import REACTOR, WAITING, Decision
from scrapy_offparse._marks import bare, is_async
from scrapy_offparse._process.parent.client import Accepted, Work
from scrapy_offparse._process.parent.commit import Conflict
from scrapy_offparse._process.parent.loan import Loan
from scrapy_offparse._process.wire.messages import WAITS, Refused, Report
from scrapy_offparse._state.refusal import with_site
from scrapy_offparse._stats import printable
from scrapy_offparse.errors import OffparseError, TransferError


class Played(NamedTuple):
    outputs: Iterator[Any]
    length: int | None


class Elsewhere(NamedTuple):
    decision: Decision
    afterwards: Callable[[], None] | None = None


class Trips:
    def __init__(self, offloader: Offloader, spider: Spider, delivery: Delivery) -> None:
        self._offloader = offloader
        self._ledger = offloader.ledger
        self._placement = offloader.placement
        self._spider = spider
        self._delivery = delivery
        self.lazy: set[Hashable] = set()
        """Callbacks that aren't generator functions, but were seen to return a generator."""

    async def run(
        self, callback: Callback, response: Response, late_depth: bool
    ) -> Played | Elsewhere:
        offloader, size = self._offloader, len(response.body)
        assert response.request
        # Responses that came together were all decided before the first was packed.
        decision = self._placement.decide(callback, response.request, size)
        if decision.where != PROCESS:
            return Elsewhere(decision)
        history, outcome = self._placement.histories[callback.key], None
        ticket = history.setbacks.ticket()
        if client := offloader.workers.start():
            loan = offloader.workers.loan(
                callback.key, callback.name, self._entries(callback), vouched=callback.is_vouched
            )
            work = Work(callback.name, loan, callback.entry, response)
            work.objection = partial(self._objection, loan)
            work.late_depth, work.fingerprint = late_depth, self._delivery.is_unseen()
            work.on_packed = history.costs.note_departure
            try:
                with self._delivery.under_way(response):
                    outcome = await offloader.in_process(client, work)
            except OffparseError:
                self._ledger.ran(callback.name, PROCESS)
                raise
        if isinstance(outcome, Accepted):
            history.setbacks.note_success(ticket)
            return self._accept(callback, response, outcome, is_unseen=work.fingerprint)
        if outcome is None:
            return Elsewhere(
                self._placement.decide(callback, response.request, size, without_workers=True)
            )
        if isinstance(outcome, Conflict):
            return self._after_conflict(callback, ticket, outcome)
        return self._after_refusal(callback, ticket, outcome)

    def _entries(self, callback: Callback) -> list[Any]:
        entries: list[Any] = [callback.target, callback.entry]
        if callback.crawls and isinstance(self._spider, CrawlSpider):
            for rule in spiders.rules(self._spider):
                entries += [rule.process_links, rule.process_request]
        return entries

    def _objection(self, loan: Loan, report: Report) -> str | None:
        unseeded, reach = self._offloader.unseeded, loan.reach
        if report.drew and not (unseeded and unseeded.still_holds()):
            return (
                f"draws from the random module, which may have been seeded{reach.site_of('random')}"
            )
        objection = self._delivery.objection_to_writes(report, reach)
        if objection or loan.terms.vouched:
            return objection
        return self._delivery.objection_to_reads(report, reach)

    def _accept(
        self, callback: Callback, response: Response, outcome: Accepted, *, is_unseen: bool
    ) -> Played:
        report, costs = outcome.report, self._placement.histories[callback.key].costs
        self._ledger.ran(callback.name, PROCESS)
        if report.wrote:
            self._ledger.count("state/commits")
        if report.lazy:
            self.lazy.add(callback.key)
        avoided = report.requests * REQUEST_SECONDS * is_unseen
        costs.note(len(response.body), report.seconds, report.outputs, avoided)
        costs.note_trip(outcome.overhead + report.comparing, report.outputs)
        return Played(*self._delivery.play(outcome.pieces, response))

    def _after_conflict(self, callback: Callback, ticket: int, conflict: Conflict) -> Elsewhere:
        reason = f"conflicts with other pages over {conflict.reason}"
        self._ledger.count("state/conflicts")
        self._note_second_run(callback, reason)
        lasting = f"conflicts on most pages over {conflict.reason}"
        self._pauses(callback, ticket, lasting, is_conflict=True)
        return Elsewhere(Decision(REACTOR, "conflict", reason), conflict.after_second_run)

    def _after_refusal(self, callback: Callback, ticket: int, refused: Refused) -> Elsewhere:
        history = self._placement.histories[callback.key]
        reason = with_site(refused.reason, bare(callback.target))
        if callback.is_vouched and not refused.excusable:
            raise transfer_error(callback.name, reason, "Remove @in_worker from it.")
        self._note_second_run(callback, reason)
        if reason.startswith(WAITS) and is_async(callback.target):
            history.waits = True
            self._offloader.workers.withdraw(callback.key)
            return Elsewhere(WAITING)
        pauses = self._pauses(callback, ticket, reason, is_conflict=False)
        if not pauses and refused.whole is None and not refused.passing:
            what = "such a page" if history.setbacks.accepted else "it"
            self._placement.explain(callback, reason, what=what)
        return Elsewhere(
            Decision(REACTOR, "needs_reactor", reason),
            partial(self._offloader.workers.outdate, callback.key),
        )

    def _note_second_run(self, callback: Callback, reason: str) -> None:
        self._ledger.count("state/second_runs")
        message = "%s %s, so one page runs again on the reactor."
        self._ledger.say_once(
            (callback.key, reason), logging.DEBUG, message, callback.name, printable(reason)
        )

    def _pauses(self, callback: Callback, ticket: int, reason: str, *, is_conflict: bool) -> bool:
        """Note a setback. If it is one too many, keep the callback at home and say so."""
        setbacks = self._placement.histories[callback.key].setbacks
        if callback.is_vouched or not setbacks.note_failure(
            ticket, reason, is_conflict=is_conflict
        ):
            return False
        self._offloader.workers.withdraw(callback.key)
        self._placement.explain(callback, reason)
        return True


async def call_in_process(
    offloader: Offloader,
    key: Hashable,
    name: str,
    function: Callable[..., Any],
    response: Response | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    vouched: bool,
) -> list[Any] | Conflict | Refused | None:
    """A function's result, alone in a list."""
    client = offloader.workers.start() if offloader.workers.are_possible else None
    if not client:
        return None
    loan = offloader.workers.loan(key, name, [function], vouched=vouched)
    work = Work(name, loan, function, response, args, kwargs)
    work.objection = lambda report: "draws from the random module" if report.drew else None
    outcome = await offloader.in_process(client, work)
    if not isinstance(outcome, Accepted):
        return outcome
    results: list[Any] = []
    for recording, rows in outcome.pieces:
        rows.restore(recording, fingerprints=False)
        results += recording.play()
    return results


def transfer_error(name: str, reason: str, advice: str) -> TransferError:
    return TransferError(f"{name} {reason}, so it can't run in a worker process. {advice}")
