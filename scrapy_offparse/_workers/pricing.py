"""Measures what each page costs, on the reactor or as a job, for the policy to go by."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy.http import Response

from scrapy_offparse import _tuning
from scrapy_offparse._callbacks.handoff import Page
from scrapy_offparse._callbacks.stopwatch import Stopwatch
from scrapy_offparse._links.delivery import Delivery
from scrapy_offparse._marks import is_async
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees import parsing
from scrapy_offparse._workers.account import Account
from scrapy_offparse._workers.history import Costs, size_class
from scrapy_offparse._workers.policy import Policy
from scrapy_offparse._workers.project import Plan
from scrapy_offparse._workers.trip import Trip

_UNTIMED = (Cause.OPTED_OUT, Cause.DEBUGGING, Cause.MARKED, Cause.SMALL)
_LEAST_WORTH_SIFTING = _JOBS_TO_TELL = 8
_HOOKS_TIMED, _PAGES_TO_SETTLE, _THEN_ONE_IN = 8, 64, 7


class Pricing:
    def __init__(
        self, policy: Policy, account: Account, delivery: Delivery, reporter: Reporter
    ) -> None:
        self._policy, self._account = policy, account
        self._delivery, self._reporter = delivery, reporter
        self._calls = 0
        self._margin = 0.0
        """What the latest jobs have gained, on average."""
        self._timed: WeakKeyDictionary[Response, tuple[Costs, Stopwatch]] = WeakKeyDictionary()

    def note_loss(self, trip: Trip | None) -> None:
        if trip and hasattr(trip, "job") and not self._was_waited_for(trip) and trip.job.is_warm:
            self._account.spend_elsewhere(trip.job.worked, trip.client.pool.size)
        self._policy.review()

    def _was_waited_for(self, trip: Trip) -> bool:
        """If the crawl has nothing else left to do, the time in which it idled is a cost."""
        is_waiting = self._policy.weighs and self._policy.has_at_most(1)
        if is_waiting:
            self._account.spend(max(0.0, trip.job.worked - (time.thread_time() - trip.sent_at)))
        return is_waiting

    def note_job(self, page: Page) -> None:
        """One that has been accepted."""
        plan, trip, account = page.plan, page.trip, self._account
        report, job, size = trip.report, trip.job, len(page.response.body)
        costs = self._policy.histories[page.callback.key].costs
        costs.log_lines = len(report.sharing.loggers)
        work = report.seconds / costs.slowdown
        saved = self._spared(plan, costs, size, work, report.requests)
        # One that started over has met a library for the first time, which later ones won't.
        is_typical = job.is_warm and not job.has_started_over
        overhead = max(0.0, job.worked - work) * is_typical
        price = account.price_of(trip.overhead + _tuning.scaled(_tuning.TRIP_UNMEASURED), overhead)
        self._reporter.timed(job.waited, job.worked, work)
        account.save(saved)
        account.spend_elsewhere(overhead, trip.client.pool.size)
        costs.note_job(size, price, report.outputs)
        if not report.is_profiled:
            costs.note_page(size, saved, report.outputs)
        # What the start has cost is gone either way, so the odd cheap page is no reason to stop.
        if is_typical:
            self._margin += (saved - price - self._margin) / _JOBS_TO_TELL
        if self._was_waited_for(trip) or (is_typical and self._margin < 0):
            self._policy.review()

    def _spared(self, plan: Plan, costs: Costs, size: int, work: float, requests: int) -> float:
        """Of a page's work, what a job spares the crawl beyond what the default pool would."""
        sifted, callback = 0.0, plan.callback
        is_sifted_anyway = (callback.crawls or callback.lists_sitemap) and not plan.has_hooks
        is_worth_it = requests > _LEAST_WORTH_SIFTING and not is_sifted_anyway
        if is_worth_it and self._delivery.is_unseen(past_hooks=plan.has_hooks):
            sifted = requests * _tuning.scaled(_tuning.REQUEST)
        # On one CPU moving work gains nothing. It still ends a stall, for those who ask for that.
        is_gain = self._account.cpus > 1 or (work > _tuning.SLOW_PAGE and not self._policy.weighs)
        stays = costs.in_thread[size_class(size)]
        stays += costs.log_lines * _tuning.scaled(_tuning.LOG_LINE)
        return sifted + max(0.0, work - stays) * is_gain

    def timed(self, page: Page, call: Callable[[], Any]) -> Any:
        reason, history = page.reason, self._policy.histories[page.callback.key]
        assert reason
        self._calls += 1
        # Measuring is a cost too, and a callback that has long been cheap seldom changes.
        is_settled = (
            reason.cause is Cause.CHEAP and not page.trip and history.costs.pages > _PAGES_TO_SETTLE
        )
        if reason.cause in _UNTIMED or (is_settled and self._calls % _THEN_ONE_IN):
            return call()
        watch, pages = Stopwatch(partial(self._measured, page)), history.costs.pages
        is_sample = pages < _HOOKS_TIMED or not pages % _THEN_ONE_IN
        if self._delivery.has_hooks and is_sample and not page.check:
            self._timed[page.response] = history.costs, watch
        return watch.call(call)

    def timed_hooks(self, response: Response, output: Any) -> Any:
        timed = self._timed.pop(response, None) if self._timed else None
        if not timed or not isinstance(output, AsyncIterator):
            return output
        costs, inner = timed
        before = inner.seconds

        def note(outer: Stopwatch) -> None:
            costs.in_hooks = max(0.0, outer.seconds - (inner.seconds - before))

        return Stopwatch(note).call(lambda: output)

    def _measured(self, page: Page, watch: Stopwatch) -> None:
        callback, reason, size = page.callback, page.reason, len(page.response.body)
        history = self._policy.histories[callback.key]
        assert reason
        if page.trip:
            page.trip.after_run_on_reactor(raised=watch.raised)
        if page.check:  # tracing it has taken a while, so it tells nothing of its cost
            return page.check.end_of_callback(parsing.seconds_saved(page.response))  # type: ignore[no-any-return]
        if watch.waited and not callback.crawls and is_async(callback.target):
            history.obstacle = history.obstacle or Reason(Cause.ASYNC)
        costs, plan = history.costs, self._policy.plan(callback)
        costs.items, costs.stages = watch.outputs - watch.requests, len(plan.moved)
        in_thread = costs.in_thread[size_class(size)] = parsing.seconds_saved(page.response)
        # A pipeline's first item may have had to wait for its tables.
        each_item = sum(stage.timings.mean for stage in plan.moved if stage.timings.count > 1)
        work = watch.seconds + costs.items * each_item + costs.in_hooks * plan.has_hooks
        spared = self._spared(plan, costs, size, work + in_thread, watch.requests)
        if reason.needs_reactor or reason.cause in (Cause.CONFLICT, Cause.ASYNC):
            self._reporter.losses[f"{callback.name} {reason}"] += watch.seconds
        self._policy.note_run(callback, size, spared, watch.outputs)
