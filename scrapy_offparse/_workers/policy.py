"""Decides, once for a response, where its stages run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Protocol

from scrapy import Request

from scrapy_offparse import _tuning
from scrapy_offparse._callbacks.plan import Plan, Where
from scrapy_offparse._callbacks.stages import Callback
from scrapy_offparse._config import AUTO, PROCESS, Config
from scrapy_offparse._marks import ON_REACTOR, is_async, mark_of
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.costs import Load, band
from scrapy_offparse._workers.history import History
from scrapy_offparse._workers.project import Project
from scrapy_offparse._workers.state_cost import state_cost_of

# State may cost a slow callback this many times its usual allowance.
_MARGIN_IF_SLOW = 5
HEAVY_BYTES = 1 << 18


class WorkerState(Protocol):
    @property
    def are_possible(self) -> bool: ...

    @property
    def are_started(self) -> bool: ...

    @property
    def are_ready(self) -> bool: ...


def opted_out(request: Request | None) -> bool:
    return request is not None and not request.meta.get("offparse", True)


class Placement:
    def __init__(
        self, config: Config, workers: WorkerState, load: Load, *, has_threads: bool
    ) -> None:
        """``has_threads`` says whether a marked callback may run in a thread."""
        self._config = config
        self._workers = workers
        self._load = load
        self._has_threads = has_threads
        self._measures = config.pool == AUTO and not config.offload_all
        self.project: Project | None = None
        """Known once the spider is open."""
        self.histories: defaultdict[Hashable, History] = defaultdict(History)

    def decide(self, callback: Callback, request: Request, size: int) -> Plan:
        if opted_out(request):
            return Plan(callback, reason=Reason(Cause.OPTED_OUT))
        if self._config.is_debugging or _is_scrapys_wrapper(callback):
            return Plan(callback, reason=Reason(Cause.DEBUGGING))
        if mark_of(callback.target) == ON_REACTOR:
            return Plan(callback, reason=Reason(Cause.MARKED))
        if not self._workers.are_possible:
            return self.without_workers(Plan(callback))
        history = self.histories[callback.key]
        reason = self._reason_to_stay(callback, history, size)
        history.has_left[band(size)] = not reason
        if reason:
            return Plan(callback, reason=reason)
        history.cuts.note_page()
        return self.longest(callback)

    def longest(self, callback: Callback) -> Plan:
        """The plan for a page of this callback that goes to a worker."""
        if not self.project:
            return Plan(callback, (), 1, Where.PROCESS)
        cuts, weighs_cost = self.histories[callback.key].cuts, not self._config.offload_all
        return cuts.plan(callback, self.project, weighs_cost=weighs_cost)

    def without_workers(self, plan: Plan) -> Plan:
        """For a page that no worker takes."""
        callback, backoff = plan.callback, self.histories[plan.callback.key].backoff
        if mismatch := self.histories[callback.key].checks.mismatch:
            return plan.staying(mismatch)
        if self.histories[callback.key].waits:
            return plan.staying(Reason(Cause.ASYNC))
        if backoff.reason and backoff.pages_to_wait > 0:
            return plan.staying(backoff.reason)
        if callback.is_marked and self._has_threads:
            return Plan(callback, plan.later, 1, Where.THREAD)
        if self._workers.are_possible or self._config.pool == AUTO:
            return plan.staying(Reason(Cause.STARTING, "has no worker to go to"))
        if is_async(callback.target):
            return plan.staying(Reason(Cause.ASYNC, "is an async def"))
        return plan.staying(Reason(Cause.THREAD_POOL))

    def is_likely_to_leave(self, callback: Callback, size: int) -> bool:
        """A guess from its last page, for use before the response is final."""
        if self._config.is_debugging or mark_of(callback.target) == ON_REACTOR:
            return False
        if not self._workers.are_possible:
            return callback.is_marked and self._has_threads
        at_first = (
            self._workers.are_started or not self._measures
        ) and size >= self._config.min_job_size
        return callback.is_marked or self.histories[callback.key].has_left.get(band(size), at_first)

    def needs_more_pages(self, callback: Callback, size: int) -> bool:
        """Whether the pages ahead of this one are likely to change where it goes."""
        history = self.histories[callback.key]
        is_ready = self._workers.are_ready and history.checks.is_trusted
        if not self._measures or not self._workers.are_possible or is_ready:
            return False
        gain = history.costs.gain(size)
        is_free = not (
            history.waits or history.hazard or history.checks.mismatch or mark_of(callback.target)
        )
        return is_free and (gain is None or gain >= 0)

    def is_worth_a_worker(self, plan: Plan, size: int) -> bool:
        """After a run on the reactor."""
        history = self.histories[plan.callback.key]
        is_due = history.costs.credit > _tuning.scaled(_tuning.SAVING_TO_START)
        if not is_due or plan.cause not in (Cause.FIRST_RUN, Cause.STARTING):
            return False
        return not self._obstacle(plan.callback, history, size)

    def _reason_to_stay(self, callback: Callback, history: History, size: int) -> Reason | None:
        if history.checks.mismatch:
            return history.checks.mismatch
        if history.backoff.pages_to_wait > 0 and not history.waits:
            return history.backoff.reason
        if callback.is_marked:
            return None
        if self.project and any(hook.is_marked for hook in self.project.users_hooks):
            return self._obstacle(callback, history, size)
        if size < self._config.min_job_size:
            return Reason(Cause.SMALL)
        cause = self._by_cost(history, size)
        # Reading its code isn't worth it for a callback that would stay anyway.
        is_candidate = cause not in (Cause.FIRST_RUN, Cause.CHEAP)
        if is_candidate and (obstacle := self._obstacle(callback, history, size)):
            return obstacle
        return Reason(cause) if cause else None

    def _by_cost(self, history: History, size: int) -> Cause | None:
        costs = history.costs
        gain, premium = costs.gain(size), _tuning.scaled(_tuning.SLOW_PAGE_PREMIUM)
        if self._config.offload_all or (costs.is_slow and (gain or 0) > -premium):
            return None
        is_cheap = gain is not None and gain < 0
        if self._config.pool == PROCESS:
            # An idle reactor loses nothing by a trip, and is then safe from the odd slow page.
            return Cause.CHEAP if is_cheap and self._load.is_busy else None
        # On the reactor, such a page would hold downloads up. Waiting for the worker doesn't.
        is_heavy = size >= HEAVY_BYTES if gain is None else gain > _tuning.HEAVY_PAGE
        if is_heavy and self._workers.are_started:
            return None
        if is_cheap:
            return Cause.CHEAP
        if self._workers.are_ready and not history.checks.is_awaited:
            return None
        return Cause.FIRST_RUN if gain is None else Cause.STARTING

    def _obstacle(self, callback: Callback, history: History, size: int) -> Reason | None:
        history.read_code(callback)
        if history.waits:
            return Reason(Cause.ASYNC)
        return history.hazard or self._state_too_costly(callback, history, size)

    def _state_too_costly(self, callback: Callback, history: History, size: int) -> Reason | None:
        """By a guess, until its state is with the workers and trips have shown what it costs."""
        costs, owner = history.costs, getattr(callback.entry, "__self__", None)
        # The first job may be the one that loads the state.
        if not history.function or not self._measures or history.backoff.accepted > 1:
            return None
        cost = history.state_cost = state_cost_of(history.function, owner, history.state_cost)
        allowance = _tuning.scaled(_tuning.STATE_ALLOWANCE)
        leeway = _MARGIN_IF_SLOW if costs.is_slow else 1
        if cost.per_job > costs.usual(size) + allowance * leeway:
            return Reason(Cause.CHEAP, "costs less than comparing its state for each page")
        if cost.once > (costs.credit + allowance) * leeway:
            return Reason(Cause.CHEAP, "has not yet cost as much as copying its tables")
        return None


def _is_scrapys_wrapper(callback: Callback) -> bool:
    """``scrapy check`` and ``scrapy parse`` wrap a callback to collect its output."""
    module = getattr(callback.entry, "__globals__", {}).get("__name__", "")
    return bool(module.startswith(("scrapy.contracts", "scrapy.commands")))
