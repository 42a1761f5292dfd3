"""Runs a callback on the reactor, and measures it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy.http import Response
from scrapy.spiders import SitemapSpider
from scrapy.utils.misc import arg_to_iter

from scrapy_offparse import _machine, _tuning
from scrapy_offparse._callbacks.plan import Plan
from scrapy_offparse._callbacks.stopwatch import Stopwatch
from scrapy_offparse._compat.scraper import Chain
from scrapy_offparse._links.delivery import Delivery
from scrapy_offparse._links.rules import Rules
from scrapy_offparse._marks import is_async
from scrapy_offparse._reasons import Cause
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees import parsing
from scrapy_offparse._workers.advice import explain
from scrapy_offparse._workers.checks.check import Check
from scrapy_offparse._workers.cuts import Cuts
from scrapy_offparse._workers.policy import Placement
from scrapy_offparse._workers.pools import Workers

_LEAST_WORTH_SIFTING = 8

Afterwards = Callable[[Stopwatch], object]


class OnReactor:
    def __init__(
        self,
        placement: Placement,
        workers: Workers,
        rules: Rules,
        delivery: Delivery,
        reporter: Reporter,
    ) -> None:
        self._placement = placement
        self._workers = workers
        self._rules = rules
        self._delivery = delivery
        self._reporter = reporter
        self._timed: WeakKeyDictionary[Response, tuple[Cuts, Stopwatch]] = WeakKeyDictionary()
        self._has_one_cpu = _machine.usable_cpus() == 1

    def run(
        self,
        plan: Plan,
        response: Response,
        afterwards: Afterwards | None = None,
        check: Check | None = None,
    ) -> Any:
        """Makes the call at once, and returns what the callback does."""
        callback, reason = plan.callback, plan.reason
        assert reason
        history = self._placement.histories[callback.key]
        self._reporter.kept(callback.name, reason)
        history.backoff.pages_to_wait -= reason.needs_reactor or reason is history.backoff.reason
        if reason is history.hazard:
            explain(self._reporter, callback, reason)
        call = partial(self._call, plan, response, check)
        if not plan.is_timed and not afterwards:
            return call()
        watch = Stopwatch(partial(self._measured, plan, response, afterwards, check))
        if self._delivery.has_output_hooks and not check:
            self._timed[response] = history.cuts, watch
        return watch.call(call)

    async def through_hooks(self, chain: Chain, response: Response, result: Any) -> Any:
        """Times the spider middlewares, if the callback is timed."""
        output = await chain(response, result)
        if not (timed := self._timed.pop(response, None)) or not isinstance(output, AsyncIterator):
            return output
        cuts, inner = timed
        before = inner.seconds

        def note(outer: Stopwatch) -> None:
            cuts.hook_seconds = max(0.0, outer.seconds - (inner.seconds - before))

        return Stopwatch(note).call(lambda: output)

    def _call(self, plan: Plan, response: Response, check: Check | None) -> Any:
        callback, rules = plan.callback, self._rules
        follow = check.follow if check else _called
        # The hooks are checked with the requests that they get under stock Scrapy.
        is_plain = check is not None and check.has_hooks
        if not is_plain and rules.are_ours(plan, response):
            output = follow(partial(rules.call_without_links, callback, response))
            return rules.then_links(output, response, follow)
        result = follow(partial(callback.entry, response, **response.cb_kwargs))
        if not is_plain and self._sifts_sitemap(plan):
            return self._delivery.sifted(arg_to_iter(result), response)
        return result

    def _sifts_sitemap(self, plan: Plan) -> bool:
        if not plan.callback.lists_sitemap or plan.is_hands_off:
            return False
        # Older Scrapy runs the filter between the requests, and sifting reads ahead.
        method: Any = plan.callback.entry
        hook = getattr(method.__self__.sitemap_filter, "__func__", None)
        return hook is SitemapSpider.sitemap_filter and self._delivery.can_sift()

    def _measured(
        self,
        plan: Plan,
        response: Response,
        afterwards: Afterwards | None,
        check: Check | None,
        watch: Stopwatch,
    ) -> None:
        in_thread = parsing.seconds_saved(response)
        if check:
            check.parsing = in_thread
        if afterwards:
            afterwards(watch)
        callback, reason, size = plan.callback, plan.reason, len(response.body)
        assert reason
        history = self._placement.histories[callback.key]
        history.waits |= watch.waited and not callback.crawls and is_async(callback.target)
        seconds = watch.seconds + in_thread
        longest = self._placement.longest(callback)
        history.cuts.items_per_page = watch.outputs - watch.requests
        seconds += history.cuts.seconds_of(longest)
        history.costs.note_on_reactor(size, seconds, is_traced=check is not None)
        is_sifted_here = (callback.crawls or callback.lists_sitemap) and not longest.has_hooks
        avoidable = 0.0
        if watch.requests > _LEAST_WORTH_SIFTING and not is_sifted_here:
            avoidable = (
                watch.requests
                * _tuning.scaled(_tuning.REQUEST)
                * self._delivery.is_unseen(past_hooks=longest.has_hooks)
            )
        is_users_to_mend = reason.needs_reactor or reason.cause in (Cause.CONFLICT, Cause.ASYNC)
        if is_users_to_mend and self._workers.are_possible:
            self._reporter.losses[f"{callback.name} {reason}"] += watch.seconds + avoidable
        # On one CPU moving work gains nothing, and only work that is avoided counts.
        if reason.cause is not Cause.CHECKED:  # tracing it takes a while
            history.costs.note_in_thread(size, in_thread)
            history.costs.note(
                size, seconds, watch.outputs, avoidable - seconds * self._has_one_cpu
            )
        if self._placement.is_worth_a_worker(plan, size):
            self._workers.start()


def _called(function: Callable[[], Any]) -> Any:
    return function()
