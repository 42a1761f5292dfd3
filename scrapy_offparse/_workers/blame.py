"""Acts on a job that can't be accepted: finds the stage at fault, and says the way out."""

from __future__ import annotations

import logging

from scrapy_offparse._callbacks.handoff import Page
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._marks import bare, is_async
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stages import LaterStage, Role, Stage
from scrapy_offparse._stats import Reporter, printable
from scrapy_offparse._workers.policy import Policy
from scrapy_offparse._workers.pools import Pools
from scrapy_offparse._workers.project import Plan
from scrapy_offparse._workers.wire.messages import Refused
from scrapy_offparse.errors import TransferError

# The next page may well get through, so it takes many of these to keep a stage on the reactor.
_PASSING = (Cause.CONFLICT, Cause.STALE, Cause.RAISED, Cause.FIRST_USE)
_UNEXPLAINED = (Cause.CHEAP, Cause.MARKED, Cause.CALLS_MARKED, Cause.MISMATCH)
_WAYS_OUT = {
    Cause.EFFECT: "Mark it @in_worker if several processes may do that at once, or give that part "
    "to a pipeline. @on_reactor silences this.",
    Cause.NEEDS_CRAWLER: "To move the rest, give that part to a pipeline or a signal's receiver. "
    "Mark it @on_reactor to silence this.",
    Cause.GLOBAL: "To move it, keep that state in an attribute of the spider. "
    "Mark it @on_reactor to silence this.",
    Cause.CANNOT_COPY: "To move it, keep that value out of its way, as in a pipeline. "
    "Mark it @on_reactor to silence this.",
}


class Blame:
    def __init__(self, policy: Policy, pools: Pools, reporter: Reporter) -> None:
        self._policy, self._pools, self._reporter = policy, pools, reporter

    def shorter(self, plan: Plan, refused: Refused) -> Plan | None:
        """Another job for the same page, if one may get further."""
        history, reason = self._policy.histories[plan.callback.key], refused.reason
        if reason.cause is Cause.NEEDS_HOOKS and not plan.has_hooks and not plan.callback.is_marked:
            history.needs_hooks = True
            longer = self._policy.plan(plan.callback)
            return longer if longer.has_hooks else None
        if reason.cause is Cause.STARTING:  # perhaps withdrawn, for another page's sake
            now = self._policy.plan(plan.callback)
            return now if now.cut < plan.cut else None
        if refused.whole is not None or reason.cause in _PASSING:
            return None
        if not (stage := _blamed(plan, refused)):
            return None
        is_a_guess = refused.stage is None and not _has(stage, refused)
        if is_a_guess and not history.backoff.accepted:  # the callback is the likeliest cause
            return plan._replace(cut=1, reason=None, blocked=None)
        if self.note_failure(plan, stage, 0, reason, is_passing=False):
            self._pools.withdraw(
                plan.callback.key, stage.key
            )  # each of those jobs might cost a worker
        return plan.before(stage, reason)

    def fall_back(self, page: Page, refused: Refused) -> Reason:
        """Why the page now runs on the reactor."""
        plan, callback, reason = page.plan, page.callback, refused.reason
        history, reporter = self._policy.histories[callback.key], self._reporter
        if callback.is_marked:
            self.raise_if_lost(callback, refused, "Remove @in_worker from it.")
        if reason.cause is Cause.STARTING:
            is_paused = history.backoff.pages_to_wait > 0 and history.backoff.reason
            return history.obstacle or is_paused or reason
        stage = _blamed(plan, refused)
        is_known = stage and (refused.stage or _has(stage, refused))
        reason = lasting = reason.at_start_of(
            bare((stage if stage and is_known else callback).target)
        )
        if reason.cause is Cause.CONFLICT:
            reporter.count("state/conflicts")
            detail = reason.detail.replace("with other pages", "on most pages")
            lasting = Reason(Cause.PAUSED, detail, reason.site)
        elif stage and is_known:
            reason = reason._replace(detail=f"is followed by {stage.name}, which {reason.words}")
        reporter.count("state/second_runs")
        message = "%s %s, so one page runs again on the reactor."
        details = callback.name, printable(str(reason))
        reporter.say_once((callback.key, reason), logging.DEBUG, message, *details)
        if reason.cause is Cause.WAITS and is_async(callback.target):
            history.obstacle = Reason(Cause.ASYNC)
            self._pools.withdraw(callback.key)
            return history.obstacle
        is_mended = refused.whole is not None or reason.cause is Cause.FIRST_USE
        is_passing = reason.cause in _PASSING if not is_mended else bool(stage)
        pauses = self.note_failure(plan, stage, page.ticket, lasting, is_passing=is_passing)
        if not (pauses or is_mended or is_passing or stage):
            self.explain(callback, reason, what="such a page" if history.backoff.accepted else "it")
        return reason

    def raise_if_lost(self, stage: Stage, refused: Refused, advice: str) -> None:
        """For marked work, unless the reactor may simply run it instead."""
        reason = refused.reason.at_start_of(bare(stage.target))
        if refused.acted:
            self._policy.histories[stage.key].obstacle = reason
            self._pools.withdraw(stage.key)
            advice = f"It has acted, so this call is lost. Later ones run on the reactor. {advice}"
        if refused.acted or not reason.is_no_error:
            problem = f"{stage.name} {reason}, so it can't run in a worker process."
            raise TransferError(f"{problem} {advice}")

    def note_failure(
        self, plan: Plan, stage: LaterStage | None, ticket: int, reason: Reason, *, is_passing: bool
    ) -> bool:
        """One too many keeps the stage on the reactor for a while. None is the callback."""
        callback, history = plan.callback, self._policy.histories[plan.callback.key]
        if stage:
            backoff, reason = history.later[stage.key], reason.at_start_of(bare(stage.target))
            if backoff.pages_to_wait <= 0 and not is_passing and not backoff.accepted:
                backoff.pause(reason)
            # Otherwise that job was under way already.
            elif backoff.pages_to_wait <= 0:
                backoff.note_failure(backoff.ticket(), reason, is_conflict=is_passing)
            return backoff.pages_to_wait > 0
        # Marked work is tried for every page, unless each try costs a worker.
        counts = not callback.is_marked or reason.cause is Cause.GLOBAL
        if not counts or not history.backoff.note_failure(ticket, reason, is_conflict=is_passing):
            return False
        self.withdraw(plan)
        self.explain(callback, reason)
        return True

    def withdraw(self, plan: Plan) -> None:
        self._pools.withdraw(plan.callback.key)

    def note_success(self, plan: Plan, ticket: int) -> None:
        history = self._policy.histories[plan.callback.key]
        history.backoff.note_success(ticket)
        for stage in plan.moved:
            backoff = history.later[stage.key]
            backoff.note_success(backoff.ticket())
        # Only now is it clear that the stage, and not the callback, was the obstacle.
        if plan.blocked and plan.reason:
            self._reporter.stages_staying[plan.blocked.name] = plan.reason
            if plan.blocked.obstacle or history.later[plan.blocked.key].pages_to_wait > 0:
                self.explain(plan.blocked, plan.reason)

    def explain(self, stage: Stage, reason: Reason, *, what: str = "it") -> None:
        if reason.cause in _UNEXPLAINED:
            return
        advice = "Mark it @on_reactor to silence this."
        if stage.target is None:
            advice = "Its links are still extracted as fast."
        # Marked, a hook still can't act: its job may be discarded.
        elif not isinstance(stage, LaterStage):
            advice = _WAYS_OUT.get(reason.cause, advice)
        elif stage.step.role is Role.PIPELINE and reason.cause is Cause.EFFECT:
            advice = "Put it last, or mark it @in_worker if several processes may do that at once."
        message = "%s %s, so %s runs on the reactor. %s"
        details = stage.name, printable(str(reason)), what, advice
        self._reporter.say_once(stage.key, logging.INFO, message, *details)


def _blamed(plan: Plan, refused: Refused) -> LaterStage | None:
    """None for the callback. Where nothing points at a stage, half of the pipelines go first."""
    moved = [each for each in plan.moved if each.step.role is not Role.SCRAPYS_HOOK]
    if refused.stage == 0 or refused.owner == SPIDER or not moved:
        return None
    if refused.stage is not None:
        stage = plan.later[refused.stage - 1]
        return None if stage.step.role is Role.SCRAPYS_HOOK else stage
    if found := next((stage for stage in moved if _has(stage, refused)), None):
        return found
    return moved[len(moved) - plan.pipelines + plan.pipelines // 2] if plan.pipelines else moved[0]


def _has(stage: LaterStage, refused: Refused) -> bool:
    owner = getattr(stage.entry, "__self__", None)
    return stage.owner == refused.owner or bool(refused.about and hasattr(owner, refused.about))
