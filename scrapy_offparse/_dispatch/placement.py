"""Decides where a callback runs, and says why."""

from __future__ import annotations

import logging
import sys
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler

from scrapy_offparse._config import AUTO, PROCESS, THREAD, Config
from scrapy_offparse._dispatch.burden import Burden, burden_of
from scrapy_offparse._dispatch.callbacks import Callback
from scrapy_offparse._dispatch.costs import Costs, Load
from scrapy_offparse._dispatch.setbacks import Setbacks
from scrapy_offparse._dispatch.workers import Workers
from scrapy_offparse._marks import IN_WORKER, ON_REACTOR, bare, is_async, mark_of
from scrapy_offparse._state import hazards, origins
from scrapy_offparse._state.refusal import OUTSIDE
from scrapy_offparse._stats import Ledger, printable

REACTOR = "reactor"
# Starting a worker costs about five times this much CPU time, but mostly on another core.
_CREDIT_TO_START = 0.08
# State may cost any callback a little more than it saves, and a slow one this many times as much.
_SMALL_CHANGE, _MARGIN = 0.001, 5
# What a trip may lose, to keep the odd slow page off the reactor.
_PREMIUM = 0.005
_HEAVY_BYTES, _HEAVY_SECONDS = 1 << 18, 0.1


class Decision(NamedTuple):
    where: str
    kind: str = ""
    """For the reactor: the last part of a stats key."""
    reason: str = ""

    @property
    def is_provisional(self) -> bool:
        return self.kind in ("first_run", "starting")

    @property
    def is_hands_off(self) -> bool:
        return self.kind in ("opted_out", "debugging")

    @property
    def is_measured(self) -> bool:
        """Whether what the run costs could change a decision, or should be reported."""
        return self.kind in ("first_run", "cheap", "starting", "needs_reactor") or self == WAITING


WAITING = Decision(REACTOR, "async", "is an async def that waits")


@dataclass
class History:
    costs: Costs = field(default_factory=Costs)
    setbacks: Setbacks = field(default_factory=Setbacks)
    waits: bool = False
    """Whether it is an ``async def`` that has been seen to wait."""
    hazard: str | None = None
    function: Any = None
    """The user's, once read. Of closures made for each request, the first stands for all."""
    burden: Burden = field(default_factory=Burden)
    is_read: bool = False


def opted_out(request: Request | None) -> bool:
    return request is not None and not request.meta.get("offparse", True)


class Placement:
    def __init__(
        self, crawler: Crawler, config: Config, ledger: Ledger, workers: Workers, load: Load
    ) -> None:
        self._crawler = crawler
        self._config = config
        self._ledger = ledger
        self._workers = workers
        self._load = load
        self.histories: defaultdict[Hashable, History] = defaultdict(History)
        self.has_threads_for_callbacks = False
        # A post-mortem needs the real frames.
        self.debugging = "--pdb" in sys.argv

    def decide(
        self, callback: Callback, request: Request, size: int, *, without_workers: bool = False
    ) -> Decision:
        """Has no effect on later decisions, so it may be asked more than once for a response."""
        if opted_out(request):
            return Decision(REACTOR, "opted_out", 'has meta={"offparse": False}')
        if self.debugging or _is_scrapys_wrapper(callback):
            return Decision(REACTOR, "debugging", "is being debugged or checked")
        mark, history = mark_of(callback.target), self.histories[callback.key]
        if mark == ON_REACTOR:
            return Decision(REACTOR, "marked", "is marked @on_reactor")
        if history.setbacks.pages_to_wait > 0 and not history.waits:
            return Decision(REACTOR, "needs_reactor", history.setbacks.reason)
        if without_workers or not self._workers.are_possible:
            if mark == IN_WORKER and self.has_threads_for_callbacks:
                return Decision(THREAD)
            if self._workers.are_possible or self._config.pool == AUTO:
                return Decision(REACTOR, "starting", "has no worker to go to")
            if is_async(callback.target):
                return Decision(REACTOR, "async", "is an async def")
            return Decision(REACTOR, "thread_pool", "is not marked @in_worker")
        if mark == IN_WORKER:
            return Decision(PROCESS)
        if size < self._config.min_job_size:
            return Decision(REACTOR, "small", "gets pages below OFFPARSE_MIN_SIZE")
        by_cost = self._by_cost(history.costs, size)
        if by_cost.kind not in ("first_run", "cheap"):
            hazard = self._hazard(callback, history)
            if history.waits or (hazard and hazard.startswith(hazards.OFFLOADS)):
                return WAITING
            if hazard:
                return Decision(REACTOR, "needs_reactor", hazard)
            if reason := self._state_too_costly(history, size):
                return Decision(REACTOR, "cheap", reason)
        return by_cost

    def _by_cost(self, costs: Costs, size: int) -> Decision:
        gain, cheap = costs.gain(size), "costs less than the trip to a worker"
        if self._config.offload_all or (costs.is_slow and (gain or 0) > -_PREMIUM):
            return Decision(PROCESS)
        if self._config.pool == PROCESS:
            # An idle reactor loses nothing by a trip, and is then safe from the odd slow page.
            is_cheap = self._load.is_busy and gain is not None and gain < 0
            return Decision(REACTOR, "cheap", cheap) if is_cheap else Decision(PROCESS)
        # On the reactor, such a page would hold downloads up. Waiting for the worker doesn't.
        is_heavy = size >= _HEAVY_BYTES if gain is None else gain > _HEAVY_SECONDS
        if is_heavy and self._workers.are_started:
            return Decision(PROCESS)
        if gain is None and not self._workers.are_ready:
            return Decision(REACTOR, "first_run", "has not been measured on such a page yet")
        if gain is not None and gain < 0:
            return Decision(REACTOR, "cheap", cheap)
        if not self._workers.are_ready:
            return Decision(REACTOR, "starting", "has no worker to go to yet")
        return Decision(PROCESS)

    def _state_too_costly(self, history: History, size: int) -> str | None:
        """By a guess, until its state is with the workers and trips have shown what it costs."""
        function, costs = history.function, history.costs
        is_guessed = self._config.pool == AUTO and not self._config.offload_all
        # The first job may be the one that loads the state.
        if not function or not is_guessed or history.setbacks.accepted > 1:
            return None
        burden = history.burden = burden_of(function, self._crawler.spider, history.burden)
        leeway = _MARGIN if costs.is_slow else 1
        if burden.per_job > costs.usual(size) + _SMALL_CHANGE * leeway:
            return "costs less than comparing its state for each page"
        if burden.once > (costs.credit + _SMALL_CHANGE) * leeway:
            return "has not yet cost as much as copying its tables"
        return None

    def _hazard(self, callback: Callback, history: History) -> str | None:
        """What its own code shows. A hazard in a helper stops only the jobs that call it."""
        if not history.is_read:
            history.is_read, function = True, bare(callback.target)
            if isinstance(function, FunctionType) and origins.is_user_function(function):
                history.function, history.hazard = function, hazards.in_entry(function)
        return history.hazard

    def ran_on_reactor(self, callback: Callback, decision: Decision) -> None:
        self._ledger.kept(callback.name, decision.kind, decision.reason)
        history = self.histories[callback.key]
        if decision.kind == "needs_reactor":
            history.setbacks.pages_to_wait -= 1
            if decision.reason == history.hazard:
                self.explain(callback, decision.reason)

    def start_workers_if_due(self, callback: Callback, decision: Decision, size: int) -> None:
        history = self.histories[callback.key]
        costs = history.costs
        is_due = decision.is_provisional and costs.credit > _CREDIT_TO_START
        is_free = is_due and not self._hazard(callback, history) and not history.waits
        if is_free and not self._state_too_costly(history, size):
            self._workers.start()

    def explain(self, callback: Callback, reason: str, *, what: str = "it") -> None:
        if "@on_reactor" in reason:
            return
        advice = "Mark it @on_reactor to silence this."
        if callback.target is None:
            advice = "Its links are still extracted as fast."
        elif OUTSIDE in reason:
            advice = "Mark it @in_worker if several processes may do that at once, or @on_reactor."
        message = "%s %s, so %s runs on the reactor. %s"
        details = callback.name, printable(reason), what, advice
        self._ledger.say_once(callback.key, logging.INFO, message, *details)


def _is_scrapys_wrapper(callback: Callback) -> bool:
    """``scrapy check`` and ``scrapy parse`` wrap a callback to collect its output."""
    module = getattr(callback.entry, "__globals__", {}).get("__name__", "")
    return bool(module.startswith(("scrapy.contracts", "scrapy.commands")))
