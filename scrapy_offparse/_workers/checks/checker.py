"""Acts on a check: trusts the stage, asks the worker again, or keeps the stage on the reactor."""

from __future__ import annotations

import logging
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred, DeferredList

from scrapy_offparse import _tuning
from scrapy_offparse._callbacks.pipelines import Pipelines
from scrapy_offparse._callbacks.plan import Plan
from scrapy_offparse._config import Config
from scrapy_offparse._guards.output import trace
from scrapy_offparse._guards.output.trace import Field
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stats import Reporter, printable
from scrapy_offparse._trees.turns import next_turn
from scrapy_offparse._workers.advice import explain
from scrapy_offparse._workers.checks.check import Check
from scrapy_offparse._workers.checks.held import Held
from scrapy_offparse._workers.checks.trust import CheckBudget, Checks
from scrapy_offparse._workers.history import History
from scrapy_offparse._workers.policy import HEAVY_BYTES
from scrapy_offparse._workers.pools import Workers
from scrapy_offparse._workers.project import Later
from scrapy_offparse._workers.wire.messages import Report
from scrapy_offparse._workers.work import Work

# The profiler, and caches that are still cold.
_ALLOWANCE_IF_PROFILED = 3
_UNCLEAR = Reason(Cause.PAUSED, "can't be checked, since its state changes between two runs")
_SLOWER = Reason(Cause.CHEAP, "takes far longer in a worker than on the reactor")


class Checker:
    def __init__(
        self,
        config: Config,
        stats: Any,
        workers: Workers,
        pipelines: Pipelines,
        reporter: Reporter,
        *,
        has_hooks: bool,
    ) -> None:
        self._weighs_cost = not config.offload_all
        self._most_slowdown = max(2, config.workers)
        self._stats = stats
        self._workers = workers
        self._reporter = reporter
        self._pipelines = pipelines
        self._has_hooks = has_hooks
        self._is_asyncio = is_asyncio_available()
        self._budget = CheckBudget()
        self._asking: list[Deferred[None]] = []

    async def let_the_first_pass(self, checks: Checks, size: int) -> None:
        """A large page takes far longer to trace and check than to wait for another's check."""
        until = time.monotonic() + _tuning.WAIT_FOR_CHECK
        is_large = self._weighs_cost and size >= HEAVY_BYTES
        while is_large and checks.is_awaited and time.monotonic() < until:
            await next_turn(_tuning.CHECK_POLL)

    async def take_turn(self, checks: Checks, cut: int) -> None:
        """For a job that is back. One check is enough, and each more is a stall on the reactor."""
        until = time.monotonic() + _tuning.WAIT_FOR_CHECK
        while not checks.covers(cut) and not checks.mismatch:
            # A worker always answers, but a run on the reactor may be waiting for this very page.
            is_behind = (checks.is_taken or checks.running) and time.monotonic() < until
            if not is_behind and not checks.repeating:
                checks.is_taken = True
                return
            await next_turn(_tuning.CHECK_POLL)

    def prepare(self, work: Work, plan: Plan, history: History, size: int) -> None:
        checks, usual = history.checks, history.costs.usual(size)
        work.slowdown = history.slowdown(size)
        is_due = checks.is_due and not checks.are_under_way and self._budget.allows(usual, usual)
        work.is_traced = is_due or not checks.covers(plan.cut)
        if work.is_traced:
            work.is_held = partial(self._is_held, checks, plan.cut, usual)

    def _is_held(self, checks: Checks, cut: int, usual: float, report: Report) -> bool:
        if not checks.covers(cut):
            return True
        return checks.is_due and self._budget.allows(report.seconds, usual)

    def start(
        self, held: Held, plan: Plan, history: History, size: int, on_pass: Callable[[], None]
    ) -> Check:
        def conclude(check: Check) -> None:
            is_over()
            self._conclude(check, history, size, on_pass)

        is_undisturbed = self._is_asyncio and (plan.has_hooks or not self._has_hooks)
        check = Check(
            held, plan, self._stats, self._pipelines, conclude, is_undisturbed=is_undisturbed
        )
        # A middleware may never read the output, and then the check doesn't end.
        history.checks.running += 1
        is_over = weakref.finalize(check, _one_less, history.checks)
        return check

    def _conclude(
        self, check: Check, history: History, size: int, on_pass: Callable[[], None]
    ) -> None:
        start, checks = time.perf_counter(), history.checks
        found = [
            field for field in check.differences() if trace.general(field) not in checks.varying
        ]
        self._reporter.count("checks/made")
        self._budget.spend(seconds := check.seconds + time.perf_counter() - start)
        usual = history.costs.on_reactor(size) or check.seconds
        self._reporter.overhead += max(0.0, seconds - usual) + _tuning.scaled(
            _tuning.TRIP_UNMEASURED
        )
        checks.note_check()
        if not found:
            self._trust(check, history, on_pass)
        elif not check.is_fair:
            self._note_unclear(check.plan, history)
        else:
            checks.is_trusted = False
            checks.repeating += 1
            asking = deferred_from_coro(self._ask_again(check, history, on_pass, found))
            self._asking = [each for each in (*self._asking, asking) if not each.called]

    async def finish(self) -> None:
        """A mismatch on the last pages is still to be reported."""
        if asking := [each for each in self._asking if not each.called]:
            await maybe_deferred_to_future(DeferredList(asking))

    async def _ask_again(
        self, check: Check, history: History, on_pass: Callable[[], None], found: list[Field]
    ) -> None:
        """The reactor's run lies between two in the worker, so a clock that ticked shows."""
        checks, first = history.checks, check.held.report
        try:
            for _ in range(1):
                if not (report := await check.held.repeat()):
                    return self._note_unclear(check.plan, history)
                if not report.is_by_chance:
                    break
                varying = trace.differences(check.theirs(first), check.theirs(report))
                checks.varying.update(map(trace.general, varying))
                if not (found := [f for f in found if trace.general(f) not in checks.varying]):
                    return self._trust(check, history, on_pass)
            self._note_mismatch(check, history, found[0])
        finally:
            checks.repeating -= 1

    def _trust(self, check: Check, history: History, on_pass: Callable[[], None]) -> None:
        checks, report = history.checks, check.held.report
        checks.is_trusted, checks.checked_cut = True, max(checks.checked_cut, check.plan.cut)
        on_pass()
        away = report.seconds / (_ALLOWANCE_IF_PROFILED if report.is_profiled else 1)
        slowdown = away / (check.seconds + check.parsing + _tuning.scaled(_tuning.COLD_JOB))
        was_slow = checks.is_slow
        checks.is_slow = self._weighs_cost and slowdown > self._most_slowdown
        # A worker's first job also loads what it needs, so one slow job proves nothing.
        checks.slowdown = 1.0 if report.is_profiled else max(1.0, slowdown)
        if checks.is_slow:
            checks.is_trusted = False  # so that its next page is timed on both sides again
        if checks.is_slow and was_slow:
            history.backoff.pause(_SLOWER)
            self._workers.withdraw(check.plan.callback.key)

    def _note_unclear(self, plan: Plan, history: History) -> None:
        if history.checks.covers(plan.cut):
            return
        hooks, pipelines = _moved_after_callback(plan)
        later = next(iter(pipelines or hooks), None)
        backoff = history.cuts.backoffs[later.key] if later else history.backoff
        if backoff.note_failure(backoff.ticket(), _UNCLEAR, is_conflict=True):
            self._workers.withdraw(plan.callback.key)
            explain(self._reporter, later or plan.callback, _UNCLEAR)

    def _note_mismatch(self, check: Check, history: History, field: Field) -> None:
        plan, checks, (index, name) = check.plan, history.checks, trace.source(field)
        name = check.held.table_in(name) or name
        reason = Reason(Cause.MISMATCH, f"gave another result in a worker, first in {name}")
        checks.is_trusted = False
        self._workers.withdraw(plan.callback.key)
        hooks, pipelines = _moved_after_callback(plan)
        if checks.mismatch if index < 0 else pipelines[index].obstacle:
            return  # another page, checked at the same time, has shown it already
        self._reporter.count("checks/mismatches")
        if index < 0:
            checks.mismatch, unchecked = reason, checks.unchecked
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


def _moved_after_callback(plan: Plan) -> tuple[list[Later], list[Later]]:
    """The user's hooks, and the pipelines."""
    moved = [stage for stage in plan.later[: plan.cut - 1] if stage.owner]
    first = len(moved) - plan.pipelines
    return moved[:first], moved[first:]


def _one_less(checks: Checks) -> None:
    checks.running -= 1
