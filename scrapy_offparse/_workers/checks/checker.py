"""Decides which pages are checked, and then trusts their stages or keeps them on the reactor."""

from __future__ import annotations

import logging
import math
import time

from scrapy import signals
from scrapy.utils.asyncio import call_later, is_asyncio_available
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred, DeferredList

from scrapy_offparse import _tuning
from scrapy_offparse._callbacks.handoff import Page
from scrapy_offparse._callbacks.pipelines import Pipelines
from scrapy_offparse._compat import scraper
from scrapy_offparse._config import Config
from scrapy_offparse._guards.output import trace
from scrapy_offparse._guards.output.trace import Field
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stages import LaterStage
from scrapy_offparse._stats import Reporter, printable
from scrapy_offparse._trees.turns import next_turn
from scrapy_offparse._workers import history as histories
from scrapy_offparse._workers.account import Account
from scrapy_offparse._workers.blame import Blame
from scrapy_offparse._workers.checks.check import Check
from scrapy_offparse._workers.history import History, Trust
from scrapy_offparse._workers.project import Plan
from scrapy_offparse._workers.wire.messages import Done, Report

_SHARE_OF_TIME = 0.01
_TIMES_THE_USUAL, _TURNS_TO_START = 4, 10
# The profiler, and caches that are still cold.
_ALLOWANCE_IF_PROFILED = 3
_UNCLEAR = Reason(Cause.PAUSED, "can't be checked, since its state changes between two runs")
_UNREAD = Reason(Cause.CHEAP, "gives output that a spider middleware doesn't read")
_SLOWER = Reason(Cause.CHEAP, "takes far longer in a worker than on the reactor")


class Checker:
    def __init__(
        self,
        config: Config,
        pipelines: Pipelines,
        blame: Blame,
        account: Account,
        reporter: Reporter,
    ) -> None:
        self._most_slowdown = math.inf if config.offload_all else max(3, config.workers)
        self._pipelines, self._blame = pipelines, blame
        self._account, self._reporter = account, reporter
        self._has_hooks = bool(scraper.users_hooks(reporter.crawler))
        self._paid_until = time.monotonic()
        """First checks are made whatever they cost, and later ones as time allows."""
        self._asking: list[Deferred[None]] = []
        reporter.crawler.signals.connect(self._finish, signals.spider_closed)

    def wants(self, history: History, cut: int, size: int) -> bool:
        """Whether a job is to be traced, so that it can be checked."""
        trust = history.trust
        is_due = trust.unchecked >= trust.next_at and not trust.traced
        return not trust.covers(cut) or (is_due and self._affords(history.costs.work(size) or 0.0))

    def is_worth_it(self, history: History, report: Report, size: int) -> bool:
        """For a trusted job. The odd slow page is just what must not run on the reactor."""
        if report.traces is None or history.trust.unchecked < history.trust.next_at:
            return False
        most = max(_tuning.HEAVY_PAGE, _TIMES_THE_USUAL * (history.costs.work(size) or 0.0))
        return report.seconds <= most and self._affords(report.seconds)

    def _affords(self, seconds: float) -> bool:
        return self._paid_until + seconds / _SHARE_OF_TIME <= time.monotonic()

    async def take_turn(self, page: Page, trust: Trust) -> None:
        """For a job that is back. One check is enough, and each more is a stall on the reactor."""
        cut = page.plan.cut
        while not trust.covers(cut) and time.monotonic() < trust.busy_until:
            await next_turn(_tuning.CHECK_POLL)
        if not trust.covers(cut):
            trust.busy_until = time.monotonic() + _tuning.WAIT_FOR_CHECK
            self._end_wait(page, trust, trust.busy_until, _TURNS_TO_START)

    def _end_wait(self, page: Page, trust: Trust, until: float, turns: int) -> None:
        """A middleware may never read the output. Then no check starts, and the job was in vain."""
        if trust.busy_until == until and turns:
            call_later(0, self._end_wait, page, trust, until, turns - 1)
        elif trust.busy_until == until:
            trust.busy_until = 0.0
            if not page.reason:
                self._blame.note_failure(page.plan, None, page.ticket, _UNREAD, is_passing=True)

    def start(self, page: Page, history: History, done: Done) -> Check:
        trust, ticket, size = history.trust, page.ticket, len(page.response.body)
        # Its run on the reactor may be waiting for one of the pages that wait for it.
        trust.busy_until = time.monotonic() + _tuning.WAIT_FOR_CHECK
        trust.next_at = trust.unchecked + histories.PAGES_BETWEEN_CHECKS

        def conclude(check: Check) -> None:
            start, trust.busy_until = time.thread_time(), 0.0
            if check.was_closed:  # the worker has run it to its end
                self._blame.note_failure(check.plan, None, ticket, _UNREAD, is_passing=True)
                return
            found = [f for f in check.differences() if trace.general(f) not in trust.varying]
            self._reporter.count("checks/made")
            seconds = check.seconds + time.thread_time() - start
            self._paid_until += seconds / _SHARE_OF_TIME
            self._account.spend(max(0.0, seconds - (history.costs.work(size) or check.seconds)))
            if not found:
                self._trust(check, history, ticket)
            elif not check.is_fair(found):
                self._note_unclear(check.plan, history)
            else:
                trust.is_given, trust.busy_until = False, math.inf  # a worker always answers
                asking = deferred_from_coro(self._ask_again(check, history, ticket, found))
                self._asking = [each for each in (*self._asking, asking) if not each.called]

        is_undisturbed = is_asyncio_available() and (page.plan.has_hooks or not self._has_hooks)
        return Check(page, done.writes, self._pipelines, conclude, is_undisturbed=is_undisturbed)

    async def _finish(self) -> None:
        """A mismatch on the last pages is still to be reported."""
        if asking := [each for each in self._asking if not each.called]:
            await maybe_deferred_to_future(DeferredList(asking))

    async def _ask_again(
        self, check: Check, history: History, ticket: int, found: list[Field]
    ) -> None:
        """The reactor's run lies between two in the worker, so a clock that ticked shows."""
        trust = history.trust
        try:
            if not (report := await check.trip.repeat()):
                return self._note_unclear(check.plan, history)
            if report.is_by_chance:
                varying = trace.differences(check.theirs(check.trip.report), check.theirs(report))
                trust.varying.update(map(trace.general, varying))
            if found := [f for f in found if trace.general(f) not in trust.varying]:
                return self._note_mismatch(check, history, found[0])
            self._trust(check, history, ticket)
        finally:
            trust.busy_until = 0.0

    def _trust(self, check: Check, history: History, ticket: int) -> None:
        trust, report = history.trust, check.trip.report
        trust.is_given, trust.checked_cut = True, max(trust.checked_cut, check.plan.cut)
        self._blame.note_success(check.plan, ticket)
        away = report.seconds / (_ALLOWANCE_IF_PROFILED if report.is_profiled else 1)
        slowdown = away / (check.seconds + check.parsing + _tuning.scaled(_tuning.COLD_JOB))
        # A worker may also be quicker, as it is with links.
        here = check.seconds + check.parsing
        history.costs.note_slowdown(slowdown if slowdown > 1 else min(1.0, away / (here or away)))
        if slowdown > self._most_slowdown:
            trust.is_given = False  # so that its next job is timed on both sides again
            history.backoff.pause(_SLOWER)
            self._blame.withdraw(check.plan)

    def _note_unclear(self, plan: Plan, history: History) -> None:
        if not history.trust.covers(plan.cut):
            hooks, pipelines = _users_stages(plan)
            later, ticket = next(iter(pipelines or hooks), None), history.backoff.ticket()
            self._blame.note_failure(plan, later, ticket, _UNCLEAR, is_passing=True)

    def _note_mismatch(self, check: Check, history: History, field: Field) -> None:
        plan, (index, name) = check.plan, trace.source(field)
        reason = Reason(Cause.MISMATCH, f"gave another result in a worker, first in {name}")
        self._blame.withdraw(plan)
        hooks, pipelines = _users_stages(plan)
        if history.obstacle if index < 0 else pipelines[index].obstacle:
            return  # another page, checked at the same time, has shown it already
        self._reporter.count("checks/mismatches")
        if index < 0:
            history.obstacle, unchecked = reason, history.trust.unchecked
            # Which of them has made an output, or a write, is not known.
            stages = [plan.callback, *hooks, *pipelines * (field[0] == trace.AT_THE_END)]
        else:
            pipelines[index].obstacle, stages = reason, [pipelines[index]]
            unchecked = self._reporter.stages_moved[pipelines[index].name]
        names = [stage.name for stage in stages]
        pages = f"{unchecked} earlier page{'s' * (unchecked != 1)}"
        earlier = f" The output of {pages} came from workers unchecked." * bool(unchecked)
        message = (
            "%s %s, so it runs on the reactor from now on.%s Mark it @on_reactor to silence this."
        )
        details = " or ".join(names), printable(str(reason)), earlier
        self._reporter.say_once((names[0], Cause.MISMATCH), logging.WARNING, message, *details)


def _users_stages(plan: Plan) -> tuple[list[LaterStage], list[LaterStage]]:
    """The hooks and the pipelines that have moved."""
    moved = [stage for stage in plan.moved if stage.owner]
    first = len(moved) - plan.pipelines
    return moved[:first], moved[first:]
