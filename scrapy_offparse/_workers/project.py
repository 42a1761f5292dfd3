"""The stages that follow a callback, and how many of them one of its jobs can take along."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from scrapy.crawler import Crawler
from scrapy.utils.asyncio import is_asyncio_available

from scrapy_offparse import _stages, _tuning
from scrapy_offparse._guards.code import compiled, hazards, origins
from scrapy_offparse._guards.state.places import SPIDER, is_owner
from scrapy_offparse._marks import ON_REACTOR, bare, mark_of
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stages import Callback, LaterStage, Role
from scrapy_offparse._workers.history import History

_CLEARLY = 4
"""Another cut means another snapshot, and so takes a clear case."""
_AFTER_MARKED = Reason(Cause.ORDER, "follows a callback that is marked @in_worker")
_NEEDS_ASYNCIO = Reason(Cause.ORDER, "can move only in a crawl with asyncio")
_OWN_JOBS = Reason(Cause.MARKED, "is marked @in_worker, and so gets a job for each item")


class Plan(NamedTuple):
    """The stages before the cut run in a worker, and Scrapy runs the rest on the reactor."""

    callback: Callback
    later: tuple[LaterStage, ...]
    cut: int
    reason: Reason | None = None
    """Why the cut comes no later."""
    blocked: LaterStage | None = None
    """The stage that the reason is about."""

    @property
    def moved(self) -> tuple[LaterStage, ...]:
        """With the callback."""
        return self.later[: self.cut - 1]

    @property
    def has_hooks(self) -> bool:
        """Whether the spider middlewares' output hooks move. Either all do or none."""
        return self.cut > 1 and self.later[0].step.role is not Role.PIPELINE

    @property
    def pipelines(self) -> int:
        """How many move."""
        return sum(each.step.role is Role.PIPELINE for each in self.moved)

    def before(self, stage: LaterStage, reason: Reason) -> Plan:
        """The same job, cut before one of its stages."""
        is_hook = stage.step.role is not Role.PIPELINE
        cut = 1 if is_hook else 1 + [id(each) for each in self.later].index(id(stage))
        return self._replace(cut=cut, reason=reason, blocked=stage)


class Project:
    def __init__(self, crawler: Crawler, pipelines: Sequence[LaterStage]) -> None:
        spider, modules = crawler.spider, crawler.settings.getlist("SPIDER_MODULES")
        origins.claim_packages([type(spider).__module__, *modules])
        self.owners: dict[str, object] = {SPIDER: spider}
        """Of the stages that may go to a worker."""
        self._hooks, self._pipelines = _stages.hooks_of(crawler), tuple(pipelines)
        self.users_hooks = [each for each in self._hooks if each.step.role is Role.HOOK]
        for stage in (*self.users_hooks, *pipelines):
            stage.obstacle = _obstacle(stage)
        # The order in which Scrapy takes items is known only with asyncio.
        free = takewhile(
            lambda each: not each.obstacle, pipelines if is_asyncio_available() else ()
        )
        marked = (each for each in pipelines if each.obstacle is _OWN_JOBS)
        for stage in (*(each for each in self.users_hooks if not each.obstacle), *free, *marked):
            if isinstance(stage.entry, MethodType):
                self._add_owner(stage, stage.entry.__self__)

    def _add_owner(self, stage: LaterStage, owner: object) -> None:
        stage.owner = type(owner).__name__
        while self.owners.setdefault(stage.owner, owner) is not owner or not is_owner(stage.owner):
            stage.owner += "_"

    def plan(self, callback: Callback, history: History, item_price: float) -> Plan:
        """The longest job that is possible, and that pays if each item's way costs that much."""
        hooks = self._hooks if self.users_hooks or history.needs_hooks else ()
        later = (*hooks, *self._pipelines)
        plan = Plan(callback, later, len(later) + 1)
        if callback.is_marked:  # its job can't be discarded, so nothing may fail after it
            return plan._replace(cut=1, reason=_AFTER_MARKED if later else None)
        for stage in later:
            backoff = history.later.get(stage.key)
            reason = stage.obstacle or (backoff and backoff.pages_to_wait > 0 and backoff.reason)
            if reason or (not stage.owner and stage.step.role is Role.PIPELINE):
                plan = plan.before(stage, reason or _NEEDS_ASYNCIO)
                break
        pipelines = plan.moved[len(hooks) :]
        if pipelines and all(stage.timings.count > 1 for stage in pipelines):
            loss = history.costs.items * (item_price - sum(s.timings.mean for s in pipelines))
            leeway = _CLEARLY if history.last_cut > len(hooks) + 1 else 1
            if loss > _tuning.scaled(_tuning.PIPELINE_ALLOWANCE) * leeway:
                return plan.before(pipelines[0], Reason(Cause.CHEAP))
        return plan


def _obstacle(stage: LaterStage) -> Reason | None:
    owner = getattr(stage.entry, "__self__", None)
    if any(base.__module__ == "scrapy.pipelines.media" for base in type(owner).__mro__):
        return Reason(Cause.WAITS, "downloads files")
    if stage.is_marked and stage.step.role is Role.PIPELINE:
        return _OWN_JOBS
    return next(filter(None, (_obstacle_in(each, owner) for each in stage.step.functions)), None)


def _obstacle_in(entry: Any, owner: object) -> Reason | None:
    if mark_of(entry) == ON_REACTOR:
        return Reason(Cause.MARKED)
    is_ordinary = type(owner).__dictoffset__ and not isinstance(owner, type)
    if not isinstance(entry, MethodType) or not is_ordinary:
        return Reason(Cause.CANNOT_COPY, "is no method of an ordinary object")
    return hazard_in(entry) or compiled.objection_to(str(bare(entry).__module__))


def hazard_in(entry: Any) -> Reason | None:
    function = bare(entry)
    is_users = isinstance(function, FunctionType) and origins.is_user_function(function)
    return hazards.in_entry(function) if is_users else None
