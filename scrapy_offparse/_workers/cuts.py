"""Finds how far along the project's stages one callback's jobs can go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from scrapy_offparse import _tuning
from scrapy_offparse._callbacks.plan import Plan, Where
from scrapy_offparse._callbacks.stages import Callback
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.backoff import Backoff
from scrapy_offparse._workers.costs import price_of
from scrapy_offparse._workers.project import Later, Project
from scrapy_offparse._workers.wire.messages import Role


class Cuts:
    """Of one callback."""

    def __init__(self) -> None:
        self.needs_hooks = False
        """Whether it has been seen to depend on when Scrapy's own hooks run."""
        self.last_sent = 0
        """The cut of its last job."""
        self.items_per_page = 0.0
        self.hook_seconds = 0.0
        """For a page on the reactor."""
        self.backoffs: defaultdict[Hashable, Backoff] = defaultdict(Backoff)
        """For each later stage, by its key."""

    def plan(self, callback: Callback, project: Project, *, weighs_cost: bool) -> Plan:
        """The longest job that is possible, and that pays."""
        hooks = project.hooks if project.users_hooks or self.needs_hooks else ()
        plan = Plan(callback, (*hooks, *project.pipelines), 1, Where.PROCESS)
        if callback.is_marked:  # its job can't be discarded, so nothing may fail after it
            return plan._replace(reason=_AFTER_MARKED) if plan.later else plan
        cut, reason, least = 1, None, _tuning.scaled(_tuning.PIPELINE_STEP)
        for number, stage in enumerate(plan.later, 1):
            if reason := self._obstacle(stage):
                break
            # Another cut means another snapshot, and so takes a clear case.
            limit = least if not self.last_sent else least * _CLEARLY * (number >= self.last_sent)
            is_cheap = weighs_cost and stage.samples and stage.seconds < limit
            if number == len(hooks) or (number > len(hooks) and not is_cheap):
                cut = number + 1
        if weighs_cost and self._loses_by(plan.later[len(hooks) : cut - 1], len(hooks) + 1):
            cut, reason = len(hooks) + 1, None
        if cut > len(plan.later):
            return plan._replace(cut=cut)
        if reason:
            return plan._replace(cut=cut, reason=reason, blocked=stage)
        return plan._replace(cut=cut, reason=Reason(Cause.CHEAP), blocked=plan.later[cut - 1])

    def _loses_by(self, pipelines: Sequence[Later], first: int) -> bool:
        """Many items and light pipelines: each item's way there and back costs more than they."""
        if not pipelines or any(stage.samples < 2 for stage in pipelines):
            return False
        price = _tuning.scaled(price_of(*_tuning.PIPED_ITEM))
        loss = self.items_per_page * (price - sum(stage.seconds for stage in pipelines))
        leeway = _CLEARLY if self.last_sent > first else 1
        return loss > _tuning.scaled(_tuning.PIPELINE_ALLOWANCE) * leeway

    def _obstacle(self, stage: Later) -> Reason | None:
        if stage.obstacle or (not stage.owner and stage.step.role is Role.PIPELINE):
            return stage.obstacle or _NEEDS_ASYNCIO
        backoff = self.backoffs.get(stage.key)
        if backoff and backoff.pages_to_wait > 0:
            return backoff.reason
        return None

    def note_page(self) -> None:
        for backoff in self.backoffs.values():
            backoff.pages_to_wait -= 1

    def seconds_of(self, plan: Plan) -> float:
        """What the later stages before the cut cost the reactor, for a page."""
        # A pipeline's first item may have had to wait for its tables.
        each_item = sum(stage.seconds for stage in plan.later[: plan.cut - 1] if stage.samples > 1)
        return self.items_per_page * each_item + self.hook_seconds * plan.has_hooks


_CLEARLY = 4
_AFTER_MARKED = Reason(Cause.ORDER, "follows a callback that is marked @in_worker")
_NEEDS_ASYNCIO = Reason(Cause.ORDER, "can move only in a crawl with asyncio")
