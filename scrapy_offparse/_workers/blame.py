"""Acts on a job that can't be accepted: blames a stage, and says where its page goes next."""

from __future__ import annotations

import logging
from collections.abc import Hashable

from scrapy.utils.asyncio import call_later

from scrapy_offparse._callbacks.functions import transfer_error
from scrapy_offparse._callbacks.outcomes import Fallback
from scrapy_offparse._callbacks.plan import Plan
from scrapy_offparse._callbacks.stages import Callback
from scrapy_offparse._callbacks.stopwatch import Stopwatch
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._marks import bare, is_async
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stats import Reporter, printable
from scrapy_offparse._workers.advice import explain
from scrapy_offparse._workers.policy import Placement
from scrapy_offparse._workers.pools import Workers
from scrapy_offparse._workers.project import Later
from scrapy_offparse._workers.sending.commit import Conflict
from scrapy_offparse._workers.wire.messages import Refused, Role
from scrapy_offparse._workers.work import Stale

# Running the page on the reactor removes the cause, whichever stage has met it.
_MENDED_BY_A_RUN = (Cause.FIRST_USE, Cause.STALE)


class Failures:
    def __init__(self, placement: Placement, workers: Workers, reporter: Reporter) -> None:
        self._placement = placement
        self._workers = workers
        self._reporter = reporter
        self._renewed_for: set[Hashable] = set()

    def shorter(self, plan: Plan, refused: Refused) -> Plan | None:
        """Another job for the same page, if one may get further."""
        cuts, reason = self._placement.histories[plan.callback.key].cuts, refused.reason
        if reason.cause is Cause.NEEDS_HOOKS and not plan.has_hooks and not plan.callback.is_marked:
            cuts.needs_hooks = True
            longer = self._placement.longest(plan.callback)
            return longer if longer.has_hooks else None
        if refused.whole is not None or reason.cause in _MENDED_BY_A_RUN:
            return None
        stage = _blamed(plan, refused.stage, refused.about)
        if not stage or (stage.step.role is Role.SCRAPYS_HOOK):
            return None
        self._note_against(plan, stage, reason, is_conflict=False)
        return plan.before(stage, reason)

    def after_refusal(self, plan: Plan, ticket: int, refused: Refused) -> Fallback:
        callback, history = plan.callback, self._placement.histories[plan.callback.key]
        if refused.reason.cause in (Cause.MISMATCH, Cause.CHECKED):
            return Fallback(plan.staying(refused.reason))
        reason = refused.reason.at_start_of(bare(callback.target))
        if callback.is_marked and not reason.is_no_error:
            raise transfer_error(callback.name, reason, "Remove @in_worker from it.")
        self._note_second_run(callback, reason)
        if reason.cause is Cause.WAITS and is_async(callback.target):
            history.waits = True
            self._workers.withdraw(callback.key)
            return Fallback(plan.staying(Reason(Cause.ASYNC)))
        is_mended = refused.whole is not None or reason.cause is Cause.FIRST_USE
        stage = _blamed(plan, refused.stage, refused.about)
        if (
            not self._pauses(plan, stage, ticket, reason, is_conflict=is_mended and bool(stage))
            and not is_mended
            and not stage
        ):
            what = "such a page" if history.backoff.accepted else "it"
            explain(self._reporter, callback, reason, what=what)
        # A library may act only when it first sets itself up, and a new fork inherits that.
        topic = callback.key, refused.about
        renews = reason.cause is Cause.EFFECT and topic not in self._renewed_for
        self._renewed_for.update([topic] * renews)

        def afterwards(_: Stopwatch) -> None:
            self._workers.outdate(callback.key)
            if renews:
                call_later(0, self._workers.renew)

        return Fallback(plan.staying(reason), afterwards)

    def after_conflict(self, plan: Plan, ticket: int, conflict: Conflict) -> Fallback:
        over, site = conflict.over, conflict.site
        reason = Reason(Cause.CONFLICT, f"conflicts with other pages over {over}", site)
        self._reporter.count("state/conflicts")
        self._note_second_run(plan.callback, reason)
        lasting = Reason(Cause.PAUSED, f"conflicts on most pages over {over}", site)
        owner, attribute = conflict.owner, conflict.attribute
        stage = None if owner == SPIDER else _blamed(plan, None, attribute, owner)
        self._pauses(plan, stage, ticket, lasting, is_conflict=True)
        return Fallback(plan.staying(reason), lambda _: conflict.after_second_run())

    def after_stale(self, plan: Plan, ticket: int, stale: Stale) -> Fallback:
        callback, stage = plan.callback, _blamed(plan, stale.stage, "")
        reason = stale.reason.at_start_of(
            bare((stage if stage and stale.stage else callback).target)
        )
        self._pauses(plan, stage, ticket, reason, is_conflict=True)
        if stage and stale.stage:
            reason = reason._replace(detail=f"is followed by {stage.name}, which {reason.detail}")
        self._note_second_run(callback, reason)

        def renew(watch: Stopwatch) -> None:
            # An error that the reactor meets too is the page's, and not the worker's.
            if reason.cause is Cause.STALE or not (watch.raised or stale.stage):
                # A later stage runs once the callback has.
                call_later(0, stale.renew)
            self._workers.outdate(callback.key)

        return Fallback(plan.staying(reason), renew)

    def note_success(self, plan: Plan, ticket: int) -> None:
        history = self._placement.histories[plan.callback.key]
        history.backoff.note_success(ticket)
        for stage in plan.later[: plan.cut - 1]:
            backoff = history.cuts.backoffs[stage.key]
            backoff.note_success(backoff.ticket())
        # Only now is it clear that the stage, and not the callback, was the obstacle.
        if plan.blocked and plan.reason:
            self._reporter.stays(plan.blocked.name, plan.reason)
            is_silent = plan.reason.cause in (Cause.CHEAP, Cause.MARKED, Cause.MISMATCH)
            backoff = history.cuts.backoffs[plan.blocked.key]
            if not is_silent and (plan.blocked.obstacle or backoff.pages_to_wait > 0):
                # Marked, a hook still can't act: its job may be discarded.
                can_mark = plan.blocked.step.role is Role.PIPELINE
                explain(self._reporter, plan.blocked, plan.reason, can_mark=can_mark)

    def _note_second_run(self, callback: Callback, reason: Reason) -> None:
        self._reporter.count("state/second_runs")
        message = "%s %s, so one page runs again on the reactor."
        details = callback.name, printable(str(reason))
        self._reporter.say_once((callback.key, reason), logging.DEBUG, message, *details)

    def _pauses(
        self, plan: Plan, stage: Later | None, ticket: int, reason: Reason, *, is_conflict: bool
    ) -> bool:
        """Note a failure. If it is one too many, keep the stage on the reactor for a while."""
        callback = plan.callback
        if stage and stage.step.role is not Role.SCRAPYS_HOOK:
            return self._note_against(plan, stage, reason, is_conflict=is_conflict)
        backoff = self._placement.histories[callback.key].backoff
        if callback.is_marked or not backoff.note_failure(ticket, reason, is_conflict=is_conflict):
            return False
        self._workers.withdraw(callback.key)
        explain(self._reporter, callback, reason)
        return True

    def _note_against(self, plan: Plan, stage: Later, reason: Reason, *, is_conflict: bool) -> bool:
        backoff = self._placement.histories[plan.callback.key].cuts.backoffs[stage.key]
        reason = reason.at_start_of(bare(stage.target))
        if backoff.pages_to_wait > 0:  # that job was under way already
            return True
        if not is_conflict and not backoff.accepted:
            backoff.pause(reason)
            return True
        return backoff.note_failure(backoff.ticket(), reason, is_conflict=is_conflict)


def _blamed(
    plan: Plan, number: int | None, attribute: str, owner: str | None = None
) -> Later | None:
    """None for the callback. Where nothing points at a stage, half of the pipelines go first."""
    moved = [each for each in plan.later[: plan.cut - 1] if each.step.role is not Role.SCRAPYS_HOOK]
    if number == 0 or not moved:
        return None
    if number is not None:
        return plan.later[number - 1]
    for stage in moved:
        if stage.owner == owner or (
            attribute and hasattr(getattr(stage.entry, "__self__", None), attribute)
        ):
            return stage
    return moved[len(moved) - plan.pipelines + plan.pipelines // 2] if plan.pipelines else moved[0]
