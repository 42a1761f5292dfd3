"""Decides which pages go to a worker, sends them, and commits what comes back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

from scrapy.http import Response
from scrapy.spiders import CrawlSpider

from scrapy_offparse._callbacks.handoff import Page
from scrapy_offparse._callbacks.pipelines import Pipelines
from scrapy_offparse._compat import engine, http, scraper, spiders
from scrapy_offparse._compat.output import Intake
from scrapy_offparse._config import PROCESS, Config
from scrapy_offparse._links.delivery import Delivery
from scrapy_offparse._reasons import NO_WORKER, Cause, Reason
from scrapy_offparse._recording import call_pipeline
from scrapy_offparse._stages import Callback, LaterStage, Stage
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees import parsing
from scrapy_offparse._trees.prebuilding import STALLING_SIZE, Trees
from scrapy_offparse._trees.turns import Turns
from scrapy_offparse._workers.account import Account
from scrapy_offparse._workers.blame import Blame
from scrapy_offparse._workers.checks.checker import Checker
from scrapy_offparse._workers.history import size_class
from scrapy_offparse._workers.objections import Objections
from scrapy_offparse._workers.policy import Policy
from scrapy_offparse._workers.pools import Pools
from scrapy_offparse._workers.pricing import Pricing
from scrapy_offparse._workers.project import Plan, Project
from scrapy_offparse._workers.trip import Objection, Trip
from scrapy_offparse._workers.wire.messages import Call, Done, Refused
from scrapy_offparse.errors import OffparseError

_SOON_TO_CHANGE = (Cause.FIRST_RUN, Cause.STARTING)
_CROWDED = Reason(Cause.CONFLICT, "finds the pipelines busy with other pages' items")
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
        *,
        paces: bool,
    ) -> None:
        crawler = reporter.crawler
        self._trees, self._pipelines, self._delivery = trees, pipelines, delivery
        self._reporter, account = reporter, Account(trees.load, reporter)
        project = Project(crawler, pipelines.stages)
        self.pools = Pools(
            config, project.owners, account, reporter, makes_rows=delivery.makes_rows
        )
        self._paces = paces
        has_at_most = partial(engine.has_at_most, crawler) if paces else lambda *_: False
        self._policy = Policy(config, project, self.pools, account, has_at_most)
        self._pricing = Pricing(self._policy, account, delivery, reporter)
        self._blame = Blame(self._policy, self.pools, reporter)
        self._objections = Objections(crawler, project.owners, intake)
        self._checker = Checker(config, pipelines, self._blame, account, reporter)
        self._turns = Turns()

    def is_likely_to_leave(self, callback: Callback, size: int) -> bool:
        at_first = self.pools.are_started or not self._policy.weighs
        has_left = self._policy.histories[callback.key].has_left
        is_likely = callback.is_marked or has_left.get(size_class(size), at_first)
        return is_likely and self.pools.are_possible

    def reason_to_stay(self, page: Page) -> Reason | None:
        """None also if the pages ahead of this one are likely to change that."""
        reason = self._decide(page)
        is_open = reason and reason.cause in _SOON_TO_CHANGE and reason is not NO_WORKER
        return None if is_open else reason

    def _decide(self, page: Page) -> Reason | None:
        callback, size = page.callback, len(page.response.body)
        reason = self._policy.reason_to_stay(callback, size)
        self._policy.histories[callback.key].has_left[size_class(size)] = not reason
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
            self._pricing.note_loss(page.trip)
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

    async def wait_to_commit(self, page: Page) -> None:
        """The pipelines get items in the order in which callbacks have run, so others go first."""
        plan, trust = page.plan, self._policy.histories[page.callback.key].trust
        # A generator that is checked runs on the reactor, where Scrapy keeps the order.
        may_be_overtaken = scraper.READS_AT_ONCE and trust.covers(plan.cut)
        if plan.pipelines and (may_be_overtaken or not page.trip.report.lazy):
            with self._under_way(page.response):
                if not await self._pipelines.wait_for_others(plan.pipelines):
                    page.reason = _CROWDED

    def commit(self, page: Page) -> Iterator[Any] | None:
        """When Scrapy would start the callback. None leaves a reason with the page."""
        plan, trip, size = page.plan, page.trip, len(page.response.body)
        history, report = self._policy.histories[page.callback.key], trip.report
        is_proved = page.callback.is_marked or history.trust.covers(plan.cut)
        # A stage may have failed a check while this job was under way.
        in_doubt = any(each.obstacle for each in plan.moved) or (
            not is_proved and report.traces is None
        )
        if page.reason or (history.obstacle and not page.callback.is_marked) or in_doubt:
            page.reason = page.reason or history.obstacle or _IN_DOUBT
            return None
        is_checked = not is_proved or self._checker.is_worth_it(history, report, size)
        done = trip.settle(commits=not is_checked)
        if isinstance(done, Refused):
            self._pricing.note_loss(trip)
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
        plan, report, reporter = page.plan, page.trip.report, self._reporter
        history = self._policy.histories[page.callback.key]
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
        self._pricing.note_job(page)

    def timed(self, page: Page, call: Callable[[], Any]) -> Any:
        """Makes a call on the reactor, and learns from it."""
        reason, history = page.reason, self._policy.histories[page.callback.key]
        assert reason
        history.backoff.pages_to_wait -= reason.needs_reactor or reason is history.backoff.reason
        if reason is history.obstacle and reason.needs_reactor:
            self._blame.explain(page.callback, reason)
        return self._pricing.timed(page, call)

    def timed_hooks(self, response: Response, output: Any) -> Any:
        return self._pricing.timed_hooks(response, output)

    async def call(
        self, stage: Stage, response: Response | None, args: Any, kwargs: Any
    ) -> list[Any] | None:
        """For ``offload()`` and marked pipelines: the result in a list, if a worker ran it."""
        is_kept = self._policy.histories[stage.key].obstacle
        if is_kept or not (client := self.pools.start(is_marked=True)):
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
        advice = "Remove @in_worker from it." if is_pipeline else "Call it without self.offload()."
        self._blame.raise_if_lost(stage, done, advice)
        trip.after_run_on_reactor(raised=False)
        return None


def _rules_hooks(callback: Callback) -> Iterator[Any]:
    spider = getattr(callback.entry, "__self__", None)
    if callback.crawls and isinstance(spider, CrawlSpider):
        for rule in spiders.rules(spider):
            yield from (rule.process_links, rule.process_request)
