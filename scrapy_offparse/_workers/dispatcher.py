"""Decides which pages go to a worker, sends them, and commits what comes back."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy.http import Response
from scrapy.spiders import CrawlSpider

from scrapy_offparse import _tuning
from scrapy_offparse._callbacks.handoff import Page
from scrapy_offparse._callbacks.pipelines import Pipelines
from scrapy_offparse._callbacks.stopwatch import Stopwatch
from scrapy_offparse._compat import engine, http, parts, spiders
from scrapy_offparse._compat.output import Intake
from scrapy_offparse._config import PROCESS, Config
from scrapy_offparse._links.delivery import Delivery
from scrapy_offparse._marks import is_async
from scrapy_offparse._reasons import NO_WORKER, Cause, Reason
from scrapy_offparse._recording import call_pipeline
from scrapy_offparse._stages import Callback, LaterStage, Stage
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees import parsing
from scrapy_offparse._trees.prebuilding import STALLING_SIZE, Trees
from scrapy_offparse._trees.turns import Turns
from scrapy_offparse._workers.account import Account
from scrapy_offparse._workers.blame import Blame, transfer_error
from scrapy_offparse._workers.checks.checker import Checker
from scrapy_offparse._workers.history import Costs
from scrapy_offparse._workers.objections import Objections
from scrapy_offparse._workers.policy import Policy
from scrapy_offparse._workers.pools import Pools
from scrapy_offparse._workers.project import Plan, Project
from scrapy_offparse._workers.trip import Objection, Trip
from scrapy_offparse._workers.wire.messages import Call, Done, Refused
from scrapy_offparse.errors import OffparseError

_SOON_TO_CHANGE = (Cause.FIRST_RUN, Cause.STARTING)
_UNTIMED = (Cause.OPTED_OUT, Cause.DEBUGGING, Cause.MARKED, Cause.SMALL)
_LEAST_WORTH_SIFTING = 8
_HOOKS_TIMED, _PAGES_TO_SETTLE, _THEN_ONE_IN = 8, 64, 7
# Scrapy needs one to take what a callback has returned to the pipelines.
_TURNS_TO_PIPELINES = 2
_IN_DOUBT = Reason(Cause.CHECKED, "waits for the outcome of a check")


class Dispatcher:
    def __init__(
        self,
        config: Config,
        trees: Trees,
        pipelines: Pipelines,
        delivery: Delivery,
        reporter: Reporter,
        intake: Intake | None,
    ) -> None:
        crawler = reporter.crawler
        self._trees, self._pipelines, self._delivery = trees, pipelines, delivery
        self._reporter, self._account = reporter, Account(trees.load, reporter)
        project = Project(crawler, pipelines.stages)
        self.pools = Pools(
            config, project.owners, self._account, reporter, makes_rows=delivery.makes_rows
        )
        self._policy = Policy(config, project, self.pools, self._account)
        self._blame = Blame(self._policy, self.pools, reporter)
        self._objections = Objections(crawler, project.owners, intake)
        self._checker = Checker(config, pipelines, self._blame, self._account, reporter)
        self._paces = parts.passes("Pacing", partial(engine.pacing_self_test, crawler))
        self._turns = Turns()
        self._callbacks_started = 0
        self._timed: WeakKeyDictionary[Response, tuple[Costs, Stopwatch]] = WeakKeyDictionary()

    def is_likely_to_leave(self, callback: Callback, size: int) -> bool:
        at_first = self.pools.are_started or not self._policy.weighs
        has_left = self._policy.histories[callback.key].has_left
        is_likely = callback.is_marked or has_left.get(size.bit_length() // 2, at_first)
        return is_likely and self.pools.are_possible

    def reason_to_stay(self, page: Page) -> Reason | None:
        """None also if the pages ahead of this one are likely to change that."""
        reason = self._decide(page)
        is_open = reason and reason.cause in _SOON_TO_CHANGE and reason is not NO_WORKER
        return None if is_open else reason

    def _decide(self, page: Page) -> Reason | None:
        callback, size = page.callback, len(page.response.body)
        reason = self._policy.reason_to_stay(callback, size)
        self._policy.histories[callback.key].has_left[size.bit_length() // 2] = not reason
        return reason

    async def send(self, page: Page) -> None:
        """Leaves a reason with the page, unless a job has come back that may be committed."""
        callback, response = page.callback, page.response
        with self._under_way(response):
            await self._wait_to_decide(page)
            if not page.reason:
                await self._send_longest(page)
        # A page that is checked runs here too, and parsing it would be a stall.
        is_traced = not page.reason and page.trip.report.traces is not None
        if is_traced and len(response.body) >= STALLING_SIZE:
            await self._trees.build(callback.key, response.request, response)

    async def _wait_to_decide(self, page: Page) -> None:
        while page.reason is None and self._decide(page):
            # Back to back, pages would add up to one long stall and all miss the worker.
            async with self._turns.take():
                page.reason = self._decide(page)
            is_open = page.reason and page.reason.cause in _SOON_TO_CHANGE
            if is_open and await self._policy.waits(page.callback, len(page.response.body)):
                page.reason = None

    async def _send_longest(self, page: Page) -> None:
        history, plan = self._policy.histories[page.callback.key], self._policy.plan(page.callback)
        for key, backoff in history.later.items():
            backoff.note_page(is_tried=any(stage.key == key for stage in plan.moved))
        # If a later stage can't go, the page is sent again without it.
        while refused := await self._travel(page, plan):
            self._lose(page.trip)
            if not (shorter := self._blame.shorter(plan, refused)):
                page.reason = self._blame.fall_back(page, refused)
                return
            plan = shorter
        if page.trip.report.traces is not None:
            await self._checker.take_turn(page, history.trust)

    def _under_way(self, response: Response) -> Any:
        """Keeps a crawl from running further ahead of its callbacks than under stock Scrapy."""
        if not self._paces or not response.request:
            return nullcontext()
        return engine.as_download(self._reporter.crawler, response.request, len(response.body))

    async def _travel(self, page: Page, plan: Plan) -> Refused | None:
        callback, response, size = page.callback, page.response, len(page.response.body)
        history, page.plan = self._policy.histories[callback.key], plan
        is_paused = history.obstacle or history.backoff.pages_to_wait > 0
        if is_paused or not (client := self.pools.start(is_marked=callback.is_marked)):
            return Refused(NO_WORKER)
        history.last_cut = plan.cut
        cache = client.cache(callback, plan.moved, _rules_hooks(callback))
        if not callback.is_marked:
            cache.limits.copied, cache.limits.compared = self._policy.limits(history, size)
        is_traced = not callback.is_marked and self._checker.wants(history, plan.cut, size)
        call = Call(
            callback.entry,
            (),
            None,
            tree_digest=await self._digest(response),
            late_depth=page.late_depth,
            fingerprint=self._delivery.is_unseen(past_hooks=plan.has_hooks),
            intake=self._objections.intake,
            has_hooks_behind=self._delivery.has_hooks and not plan.has_hooks,
            is_traced=is_traced,
        )
        page.trip = Trip(client, cache, call, response)
        page.ticket = history.backoff.ticket()
        history.trust.traced += is_traced
        try:
            return await self._run(page.trip, size, partial(self._objections.to, plan))
        except OffparseError:
            self._reporter.ran(callback.name, PROCESS)
            raise
        finally:
            history.trust.traced -= is_traced

    async def _digest(self, response: Any) -> bytes | None:
        if not response or not parsing.was_used(response):
            return None
        return await self._trees.in_thread(len(response.body), parsing.digest, response)

    async def _run(self, trip: Trip, size: int, objection: Objection) -> Refused | None:
        async with self._trees.budget.room_for(size):
            self.pools.grow_if_behind(trip.client)
            refused = await trip.run(objection)
            # After a burst, nothing new comes until the backlog is gone.
            self.pools.grow_if_behind(trip.client)
            return refused

    def _lose(self, trip: Trip | None) -> None:
        if trip and hasattr(trip, "job") and trip.job.is_warm:
            self._account.spend_elsewhere(trip.job.worked, trip.client.pool.size)
        self._policy.review()

    async def commit_later(self, page: Page) -> bool:
        """Whether the commit is to wait for the first output. Otherwise it is to follow at once."""
        # The pipelines get items in the order in which callbacks have run, so others go first.
        started = None
        while (
            page.plan.pipelines and not page.trip.report.lazy and started != self._callbacks_started
        ):
            started = self._callbacks_started
            for _ in range(_TURNS_TO_PIPELINES):
                await asyncio.sleep(0)
        return bool(page.trip.report.lazy)

    def commit(self, page: Page) -> Iterator[Any] | None:
        """When Scrapy would start the callback. None leaves a reason with the page."""
        plan, trip, size = page.plan, page.trip, len(page.response.body)
        history, report = self._policy.histories[page.callback.key], trip.report
        is_proved = page.callback.is_marked or history.trust.covers(plan.cut)
        # A stage may have failed a check while this job was under way.
        in_doubt = any(each.obstacle for each in plan.moved) or (
            not is_proved and report.traces is None
        )
        if history.obstacle or in_doubt:
            page.reason = history.obstacle or _IN_DOUBT
            return None
        is_checked = not is_proved or self._checker.is_worth_it(history, report, size)
        done = trip.settle(commits=not is_checked)
        if isinstance(done, Refused):
            self._lose(trip)
            page.reason = self._blame.fall_back(page, done)
            return None
        if is_checked:
            page.reason, page.check = (
                Reason(Cause.CHECKED),
                self._checker.start(page, history, done),
            )
            return None
        self._note_accepted(page)
        outputs = self._delivery.play(
            done.recording, done.rows, page.response, past_hooks=plan.has_hooks
        )
        return self._pipelines.unwrap(outputs, plan.pipelines) if plan.pipelines else outputs

    def _note_accepted(self, page: Page) -> None:
        plan, trip, reporter, account = page.plan, page.trip, self._reporter, self._account
        history, report, job = self._policy.histories[page.callback.key], trip.report, trip.job
        self._callbacks_started += 1
        self._blame.note_success(plan, page.ticket)
        reporter.ran(page.callback.name, PROCESS)
        reporter.moved([stage.name for stage in plan.moved if stage.owner])
        if plan.has_hooks:
            reporter.count("middlewares/process")
        if plan.pipelines and report.outputs > report.requests:
            reporter.count("pipelines/process", report.outputs - report.requests)
        if report.wrote:
            reporter.count("state/commits")
        history.trust.unchecked += 1
        costs = history.costs
        work = report.seconds / costs.slowdown
        saved = self._spared(plan, costs, work, report.requests)
        # One that started over has met a library for the first time, which later ones won't.
        is_typical = job.is_warm and not job.has_started_over
        overhead = max(0.0, job.worked - work) * is_typical
        price = account.price_of(trip.overhead + _tuning.scaled(_tuning.TRIP_UNMEASURED), overhead)
        reporter.timed(job.waited, job.worked, work)
        account.save(saved)
        account.spend_elsewhere(overhead, trip.client.pool.size)
        costs.note_job(price, report.outputs)
        if not report.is_profiled:
            costs.note_page(len(page.response.body), saved, report.outputs)
        if is_typical and saved < price:
            self._policy.review()

    def _spared(self, plan: Plan, costs: Costs, work: float, requests: int) -> float:
        """Of a page's work, what a job spares the crawl beyond what the default pool would."""
        sifted, callback = 0.0, plan.callback
        is_sifted_anyway = (callback.crawls or callback.lists_sitemap) and not plan.has_hooks
        is_worth_it = requests > _LEAST_WORTH_SIFTING and not is_sifted_anyway
        if is_worth_it and self._delivery.is_unseen(past_hooks=plan.has_hooks):
            sifted = requests * _tuning.scaled(_tuning.REQUEST)
        # On one CPU moving work gains nothing, though it still ends a stall.
        is_gain = self._account.cpus > 1 or work > _tuning.SLOW_PAGE
        return sifted + max(0.0, work - costs.in_thread) * is_gain

    def timed(self, page: Page, call: Callable[[], Any]) -> Any:
        """Makes a call on the reactor, and learns from it."""
        reason, history = page.reason, self._policy.histories[page.callback.key]
        assert reason
        self._callbacks_started += 1
        history.backoff.pages_to_wait -= reason.needs_reactor or reason is history.backoff.reason
        if reason is history.obstacle and reason.needs_reactor:
            self._blame.explain(page.callback, reason)
        # Measuring is a cost too, and a callback that has long been cheap seldom changes.
        is_settled = (
            reason.cause is Cause.CHEAP and not page.trip and history.costs.pages > _PAGES_TO_SETTLE
        )
        if reason.cause in _UNTIMED or (is_settled and self._callbacks_started % _THEN_ONE_IN):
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
        costs.in_thread = parsing.seconds_saved(page.response)
        # A pipeline's first item may have had to wait for its tables.
        each_item = sum(stage.timings.mean for stage in plan.moved if stage.timings.count > 1)
        work = watch.seconds + costs.items * each_item + costs.in_hooks * plan.has_hooks
        spared = self._spared(plan, costs, work + costs.in_thread, watch.requests)
        if reason.needs_reactor or reason.cause in (Cause.CONFLICT, Cause.ASYNC):
            self._reporter.losses[f"{callback.name} {reason}"] += watch.seconds
        self._policy.note_run(callback, size, spared, watch.outputs)

    async def call(
        self, stage: Stage, response: Response | None, args: Any, kwargs: Any
    ) -> list[Any] | None:
        """For ``offload()`` and marked pipelines: the result in a list, if a worker ran it."""
        if not (client := self.pools.start(is_marked=True)):
            return None
        is_pipeline = isinstance(stage, LaterStage)
        function = call_pipeline if is_pipeline else stage.entry
        call = Call(
            function, args, kwargs, tree_digest=await self._digest(response), may_write=is_pipeline
        )
        trip = Trip(client, client.cache(stage), call, response)
        refused = await self._run(trip, http.size_of(response), lambda *_: None)
        done = refused or trip.settle(commits=True)
        if isinstance(done, Done):
            self._reporter.count("functions/process")
            self._reporter.timed(trip.job.waited, trip.job.worked, trip.report.seconds)
            self._reporter.accepted += 1
            done.rows.restore(done.recording, fingerprints=False)
            return list(done.recording.play())
        if not done.reason.is_no_error:
            advice = (
                "Remove @in_worker from it." if is_pipeline else "Call it without self.offload()."
            )
            raise transfer_error(stage.name, done.reason, advice)
        trip.after_run_on_reactor(raised=False)
        return None


def _rules_hooks(callback: Callback) -> Iterator[Any]:
    spider = getattr(callback.entry, "__self__", None)
    if callback.crawls and isinstance(spider, CrawlSpider):
        for rule in spiders.rules(spider):
            yield from (rule.process_links, rule.process_request)
