"""Takes the stages before the cut to a worker process, and commits the result."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from scrapy.http import Response
from scrapy.spiders import CrawlSpider

from scrapy_offparse import _tuning
from scrapy_offparse._callbacks.outcomes import Fallback, Played, Sent
from scrapy_offparse._callbacks.plan import Plan
from scrapy_offparse._callbacks.stages import Callback
from scrapy_offparse._compat import spiders
from scrapy_offparse._config import PROCESS
from scrapy_offparse._guards.output.objections import Objections
from scrapy_offparse._links.delivery import Delivery
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stats import Reporter
from scrapy_offparse._workers.blame import Failures
from scrapy_offparse._workers.checks.checker import Checker
from scrapy_offparse._workers.checks.held import Held
from scrapy_offparse._workers.history import History
from scrapy_offparse._workers.pacing import Pacing
from scrapy_offparse._workers.policy import Placement
from scrapy_offparse._workers.pools import Workers
from scrapy_offparse._workers.sending.commit import Conflict
from scrapy_offparse._workers.wire.messages import Refused
from scrapy_offparse._workers.work import Accepted, Finished, Stale, Work
from scrapy_offparse.errors import OffparseError

_IN_DOUBT = Reason(Cause.CHECKED, "waits for the outcome of a check")


class InWorker:
    def __init__(
        self,
        workers: Workers,
        placement: Placement,
        objections: Objections,
        checker: Checker,
        failures: Failures,
        delivery: Delivery,
        pacing: Pacing,
        reporter: Reporter,
    ) -> None:
        self._workers = workers
        self._placement = placement
        self._objections = objections
        self._checker = checker
        self._failures = failures
        self._delivery = delivery
        self._pacing = pacing
        self._reporter = reporter

    async def send(self, plan: Plan, response: Response, late_depth: bool) -> Sent | Fallback:
        """If a later stage can't go, the page is sent again without it."""
        callback = plan.callback
        history = self._placement.histories[callback.key]
        await self._checker.let_the_first_pass(history.checks, len(response.body))
        while True:
            # Responses that came together were all decided before the first was packed.
            is_paused = history.waits or history.backoff.pages_to_wait > 0
            if (
                is_paused
                or history.checks.mismatch
                or not self._workers.start(is_marked=callback.is_marked)
            ):
                return Fallback(self._placement.without_workers(plan))
            ticket, work = history.backoff.ticket(), self._work(plan, history, response)
            work.late_depth = late_depth
            outcome = await self._trip(callback, history, work, response)
            if isinstance(outcome, Finished):
                if work.is_traced and not history.checks.covers(plan.cut):
                    with self._pacing.under_way(response):
                        await self._checker.take_turn(history.checks, plan.cut)
                return Sent(plan, ticket, outcome, work.fingerprint)
            if outcome is None:
                return Fallback(self._placement.without_workers(plan))
            if isinstance(outcome, Stale):
                return self._failures.after_stale(plan, ticket, outcome)
            if not (shorter := self._failures.shorter(plan, outcome)):
                return self._failures.after_refusal(plan, ticket, outcome)
            plan = shorter

    async def _trip(
        self, callback: Callback, history: History, work: Work, response: Response
    ) -> Finished | Refused | Stale | None:
        history.checks.traced += work.is_traced
        try:
            with self._pacing.under_way(response):
                return await self._workers.send(work)
        except OffparseError:
            self._reporter.ran(callback.name, PROCESS)
            raise
        finally:
            history.checks.traced -= work.is_traced

    def _work(self, plan: Plan, history: History, response: Response) -> Work:
        callback, history.cuts.last_sent = plan.callback, plan.cut
        steps = tuple(stage.step for stage in plan.later[: plan.cut - 1])
        cache = self._workers.cache(
            callback.key,
            plan.moved,
            steps,
            is_marked=callback.is_marked,
            entries=_rules_hooks(callback),
        )
        work = Work(callback.name, cache, callback.entry, response)
        work.fingerprint = self._delivery.is_unseen(past_hooks=plan.has_hooks)
        work.has_hooks_behind = self._delivery.has_output_hooks and not plan.has_hooks
        work.objection = partial(self._objections.to, reach=cache.reach, plan=plan)
        work.on_packed = history.costs.note_departure
        if not callback.is_marked:
            self._checker.prepare(work, plan, history, len(response.body))
        return work

    def settle(self, sent: Sent, response: Response) -> Played | Fallback:
        """To be called at the moment when Scrapy would start the callback."""
        plan, ticket = sent.plan, sent.ticket
        history = self._placement.histories[plan.callback.key]
        checks, is_traced = history.checks, sent.finished.report.trace is not None
        checks.is_taken = False
        if checks.mismatch:
            return Fallback(plan.staying(checks.mismatch))
        is_unproved = not plan.callback.is_marked and not is_traced and not checks.covers(plan.cut)
        # A pipeline may have failed a check while this job was under way.
        if is_unproved or any(stage.obstacle for stage in plan.later[: plan.cut - 1]):
            return Fallback(plan.staying(_IN_DOUBT))
        outcome = sent.finished.settle()
        if isinstance(outcome, Accepted):
            self._note_accepted(sent, history, outcome, len(response.body))
            return Played(self._delivery.play(outcome.done, response, past_hooks=plan.has_hooks))
        if isinstance(outcome, Held):
            check = self._checker.start(
                outcome,
                plan,
                history,
                len(response.body),
                partial(self._failures.note_success, plan, ticket),
            )
            return Fallback(plan.staying(Reason(Cause.CHECKED)), check.end_of_callback, check)
        if isinstance(outcome, Stale):
            return self._failures.after_stale(plan, ticket, outcome)
        if isinstance(outcome, Conflict):
            return self._failures.after_conflict(plan, ticket, outcome)
        return self._failures.after_refusal(plan, ticket, outcome)

    def _note_accepted(self, sent: Sent, history: History, outcome: Accepted, size: int) -> None:
        plan, report = sent.plan, outcome.report
        self._failures.note_success(plan, sent.ticket)
        self._reporter.ran(plan.callback.name, PROCESS)
        self._reporter.moved([stage.name for stage in plan.later[: plan.cut - 1] if stage.owner])
        if plan.has_hooks:
            self._reporter.count("middlewares/process")
        if plan.pipelines and report.outputs > report.requests:
            self._reporter.count("pipelines/process", report.outputs - report.requests)
        if report.wrote:
            self._reporter.count("state/commits")
        history.checks.unchecked += 1
        avoided = report.requests * _tuning.scaled(_tuning.REQUEST) * sent.is_unseen
        if not report.is_profiled:
            history.costs.note_in_worker(size, report.seconds)
            seconds = report.seconds / history.slowdown(size)
            if history.costs.is_far_above_the_reactors(size, seconds):
                history.checks.doubt_its_cost()
            history.costs.note(size, seconds, report.outputs, avoided)
        history.costs.note_trip(outcome.overhead, outcome.overhead_in_worker, report.outputs)


def _rules_hooks(callback: Callback) -> Iterator[Any]:
    spider = getattr(callback.entry, "__self__", None)
    if callback.crawls and isinstance(spider, CrawlSpider):
        for rule in spiders.rules(spider):
            yield from (rule.process_links, rule.process_request)
