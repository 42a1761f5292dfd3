"""Decides where a callback runs, and says why."""

from __future__ import annotations

import logging
import sys
import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from scrapy import Request

from scrapy_offparse._config import Config
from scrapy_offparse._dispatch.callbacks import IN_WORKER, ON_REACTOR, Callback, is_async, mark_of
from scrapy_offparse._stats import Ledger

REACTOR, THREAD, PROCESS = "reactor", "thread", "process"

# What a trip costs the crawling process beyond packing and unpacking, which are measured.
_TRIP_SECONDS = 0.0003
_SAMPLES_NEEDED = 4
_MEMORY = 0.9
_PROBE_SECONDS = 0.5
_BUSY_SHARE = 0.5


class Verdict(NamedTuple):
    where: str
    kind: str = ""
    """For the reactor: the last part of a stats key."""
    reason: str = ""


@dataclass
class _Costs:
    """Sums in which older jobs count for less."""

    samples: int = 0
    weight: float = 0.0
    size: float = 0.0
    saved: float = 0.0
    """The callback's CPU time less that of unpacking its output. Both grow with the page."""
    packing: float = 0.0
    probed_at: float = 0.0


def opted_out(request: Request | None) -> bool:
    return request is not None and not request.meta.get("offparse", True)


class Placement:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config = config
        self._ledger = ledger
        self._pinned: dict[Hashable, Verdict] = {}
        self._costs: defaultdict[Hashable, _Costs] = defaultdict(_Costs)
        self._clock = (time.monotonic(), time.thread_time())
        self._busy = False
        # A post-mortem needs the real frames.
        self.debugging = "--pdb" in sys.argv

    def decide(self, callback: Callback, request: Request, size: int, pool: str) -> Verdict:
        if opted_out(request):
            return Verdict(REACTOR, "opted_out", 'has meta={"offparse": False}')
        if self.debugging or _is_scrapys_wrapper(callback):
            return Verdict(REACTOR, "debugging", "is being debugged or checked")
        mark = mark_of(callback.target)
        if mark == ON_REACTOR:
            return Verdict(REACTOR, "marked", "is marked @on_reactor")
        if is_async(callback.target):
            return Verdict(REACTOR, "async", "is an async def")
        if pool == THREAD and mark != IN_WORKER:
            return Verdict(REACTOR, "thread_pool", "is not marked @in_worker")
        if pool == PROCESS and callback.key in self._pinned:
            return self._pinned[callback.key]
        if mark == IN_WORKER or self._config.offload_all:
            return Verdict(pool)
        if size < self._config.min_job_size:
            return Verdict(REACTOR, "small", "gets pages below OFFPARSE_MIN_SIZE")
        if self._is_cheap(self._costs[callback.key], size):
            return Verdict(REACTOR, "cheap", "costs less than the trip to a worker")
        return Verdict(pool)

    def pin(self, callback: Callback, reason: str, *, lasting: bool = True) -> Verdict:
        """Keep a callback on the reactor, for this response or from now on."""
        verdict = Verdict(REACTOR, "needs_reactor", reason)
        if lasting:
            verdict = self._pinned.setdefault(callback.key, verdict)
        advice = "Mark it @on_reactor to silence this."
        if callback.target is None:
            advice = "Its links are still extracted in the pool."
        if "@on_reactor" not in reason:
            message = "%s %s, so it runs on the reactor. %s"
            self._ledger.say_once(
                callback.key, logging.INFO, message, callback.name, reason, advice
            )
        return verdict

    def pinned(self, callback: Callback) -> Verdict | None:
        return self._pinned.get(callback.key)

    def sent(self, callback: Callback) -> None:
        self._costs[callback.key].probed_at = time.monotonic()

    def measured(self, callback: Callback, size: int, saved: float, packing: float) -> None:
        costs = self._costs[callback.key]
        costs.samples += 1
        if costs.samples > 1:  # the first trip also reads the callback's code
            costs.weight = costs.weight * _MEMORY + 1
            costs.size = costs.size * _MEMORY + size
            costs.saved = costs.saved * _MEMORY + saved
            costs.packing = costs.packing * _MEMORY + packing

    def _is_cheap(self, costs: _Costs, size: int) -> bool:
        now = time.monotonic()
        if now - self._clock[0] > 0.25:
            self._busy = time.thread_time() - self._clock[1] > _BUSY_SHARE * (now - self._clock[0])
            self._clock = (now, time.thread_time())
        # An idle reactor loses nothing by a trip, and is then safe from the odd slow page.
        if not self._busy or costs.samples <= _SAMPLES_NEEDED:
            return False
        if now - costs.probed_at > _PROBE_SECONDS:
            return False
        saved = costs.saved / max(costs.size, 1) * size
        return saved < costs.packing / costs.weight + _TRIP_SECONDS


def _is_scrapys_wrapper(callback: Callback) -> bool:
    """``scrapy check`` and ``scrapy parse`` wrap a callback to collect its output."""
    module = getattr(callback.entry, "__globals__", {}).get("__name__", "")
    return bool(module.startswith(("scrapy.contracts", "scrapy.commands")))
