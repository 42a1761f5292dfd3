"""When workers pay, by three rules.

1. Start them only when the reactor is the limit, and the gain in sight exceeds finding out.
2. Send a callback while its stages cost clearly more than a job is measured to.
3. Stop when the account is in the red.
"""

from __future__ import annotations

import gc
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

from scrapy_offparse import _tuning
from scrapy_offparse._config import AUTO, Config
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._machine import seconds_wanted
from scrapy_offparse._reasons import NO_WORKER, Cause, Reason
from scrapy_offparse._stages import Callback, find
from scrapy_offparse._trees.turns import next_turn
from scrapy_offparse._workers.account import Account
from scrapy_offparse._workers.history import History
from scrapy_offparse._workers.pools import Pools
from scrapy_offparse._workers.project import Plan, Project, hazard_in

_CLEARLY = 1.25
_LARGE_PAGE = 1 << 18
_PAGES_TO_TELL, _PAGES_BETWEEN_COUNTS = 3, 1000
_FAIR_ODDS, _GOOD_ODDS = 2, 10
# A check runs its page twice, which a crawl of a few huge feeds would never earn back.
_PAGES_TO_PAY_FOR_A_CHECK = 8

_STOPPED = Reason(Cause.CHEAP, "stays for now, since workers have cost more than they saved")
_ALONE = Reason(Cause.CHEAP, "gets few pages at a time, so little could run beside it")
_NO_CASE = Reason(Cause.CHEAP, "would not gain enough in this crawl to start a worker")


class Policy:
    def __init__(
        self,
        config: Config,
        project: Project,
        pools: Pools,
        account: Account,
        has_at_most: Callable[..., bool],
    ) -> None:
        self._config, self.has_at_most = config, has_at_most
        self.project, self._pools, self._account = project, pools, account
        self.weighs = config.pool == AUTO and not config.offload_all
        """Whether the first and the last rule hold."""
        self._sends_all = config.offload_all or any(h.is_marked for h in project.users_hooks)
        self.histories: defaultdict[Hashable, History] = defaultdict(History)
        self._could_have_saved = 0.0
        self._pages_measured = 0
        self._started_at = -math.inf
        self._idle_since: tuple[float, float] | None = None

    def reason_to_stay(self, callback: Callback, size: int) -> Reason | None:
        history = self.histories[callback.key]
        if history.obstacle:
            return history.obstacle
        if history.backoff.pages_to_wait > 0:
            return history.backoff.reason
        if not self._pools.are_possible:
            return NO_WORKER
        if callback.is_marked:
            return None
        # Reading its code isn't worth it for a callback that would stay anyway.
        reason = None if self._sends_all else self._by_cost(callback, history, size)
        if not reason or reason.cause is Cause.STARTING:
            return self._obstacle(callback, history) or reason
        return reason

    def _obstacle(self, callback: Callback, history: History) -> Reason | None:
        if not history.is_read:
            history.is_read, hazard = True, hazard_in(callback.target)
            waits = hazard and hazard.cause is Cause.WAITS
            history.obstacle = history.obstacle or (Reason(Cause.ASYNC) if waits else hazard)
        return history.obstacle

    def gain(self, history: History, size: int) -> float | None:
        """What a job would save the reactor. None for a size of page that hasn't been measured."""
        work = history.costs.work(size)
        return None if work is None else work - _CLEARLY * history.costs.price(size)

    def _by_cost(self, callback: Callback, history: History, size: int) -> Reason | None:
        if size < self._config.min_job_size:
            return Reason(Cause.SMALL)
        gain, premium = self.gain(history, size), _tuning.scaled(_tuning.SLOW_PAGE_PREMIUM)
        is_cheap = gain is not None and gain < (-premium if history.costs.is_slow else 0)
        if not self.weighs:
            pages = max(self._account.pages_in_sight(), history.costs.pages)
            if size >= _LARGE_PAGE and not history.trust.is_given:
                return _NO_CASE if pages < _PAGES_TO_PAY_FOR_A_CHECK else None
            # An idle reactor loses nothing by a job, and is then safe from the odd slow page.
            return Reason(Cause.CHEAP) if is_cheap and self._account.load.is_reactor_busy else None
        if is_cheap:
            return Reason(Cause.CHEAP)
        if self._is_alone(callback):
            return _ALONE
        if self._account.is_stopped:
            return _STOPPED
        if gain is not None and not self._pools.are_started:
            return _NO_CASE
        will_stall = size >= _LARGE_PAGE and history.costs.guess(size) > _tuning.SLOW_PAGE
        if will_stall and not self._pools.are_started:
            self._start_if_it_pays(callback, 0.0, is_slow=True)
        trust = history.trust
        if self._pools.are_ready and not trust.is_awaited and (gain is not None or trust.is_given):
            return None
        return Reason(Cause.FIRST_RUN if gain is None else Cause.STARTING)

    def _is_alone(self, callback: Callback) -> bool:
        """Then the reactor would mostly idle. But a slow page is not to stall even one download."""
        if self._config.in_order:
            return True
        if self.histories[callback.key].costs.is_slow:
            return self.has_at_most(1)
        spider: Any = self.project.owners[SPIDER]
        return self.has_at_most(_tuning.FEW_PAGES, lambda r: find(spider, r).key == callback.key)

    async def waits(self, callback: Callback, size: int) -> bool:
        """A page that would hold downloads up waits a moment for a worker that is starting."""
        gain = self.gain(self.histories[callback.key], size)
        is_heavy = size >= _LARGE_PAGE if gain is None else gain > _tuning.HEAVY_PAGE
        if not is_heavy or not self._pools.is_coming or self._account.left <= 0:
            return False
        # It would run twice if it were checked itself, so it can only hope for a smaller page.
        is_early = time.monotonic() < self._started_at + _tuning.WAIT_FOR_CHECK
        has_hope = is_early or self.histories[callback.key].trust.is_awaited
        if gain is None and self._pools.are_ready and not has_hope:
            return False
        if self._idle_since is not None:  # another page is counting
            await next_turn(_tuning.CHECK_POLL)
            return True
        self._idle_since = time.monotonic(), seconds_wanted()
        await next_turn(_tuning.CHECK_POLL)
        (then, wanted), self._idle_since = self._idle_since, None
        if self._account.load.is_busy or not self._account.load.seconds_per_page:
            self._account.spend(max(0.0, time.monotonic() - then - (seconds_wanted() - wanted)))
        return True

    def plan(self, callback: Callback) -> Plan:
        price = _tuning.scaled(self._account.price_of(*_tuning.PIPED_ITEM))
        price *= not self._config.offload_all
        return self.project.plan(callback, self.histories[callback.key], price)

    def note_run(self, callback: Callback, size: int, seconds: float, outputs: int) -> None:
        """After a page on the reactor, of which a job would have spared it ``seconds``."""
        history, account = self.histories[callback.key], self._account
        history.costs.note_page(size, seconds, outputs)
        self._pages_measured += 1
        gain = self.gain(history, size) or 0.0
        if not self.weighs or self._pools.are_started or (gain <= 0 and not history.costs.is_slow):
            return
        is_stall = history.costs.is_slow or gain > _tuning.HEAVY_PAGE
        if not is_stall and history.costs.pages < _PAGES_TO_TELL:
            return
        self._could_have_saved += max(gain, 0.0)
        in_sight = self._could_have_saved / self._pages_measured * account.pages_likely()
        is_free = history.backoff.pages_to_wait <= 0 and not account.is_stopped
        account.load.look()  # after a burst, no new page comes to show how busy the reactor is
        if is_free and (account.load.is_steadily_busy or is_stall):
            self._start_if_it_pays(callback, in_sight, is_slow=history.costs.is_slow)

    def _start_if_it_pays(self, callback: Callback, in_sight: float, *, is_slow: bool) -> None:
        """More than the account allows is risked only for a gain that is many times as large."""
        cost = _cost_of_finding_out(self._account.load.pages // _PAGES_BETWEEN_COUNTS)
        pays = in_sight > _GOOD_ODDS * cost or (
            cost <= self._account.left and (in_sight > _FAIR_ODDS * cost or is_slow)
        )
        history = self.histories[callback.key]
        if pays and not self._is_alone(callback) and not self._obstacle(callback, history):
            self._started_at = time.monotonic()
            self._pools.start(is_marked=False)

    def review(self) -> None:
        """After a job that was in vain, or several that have gained nothing."""
        if self.weighs and self._account.stop_if_in_the_red():
            self._could_have_saved, self._pages_measured = 0.0, 0
            self._pools.rest()

    def limits(self, history: History, size: int) -> tuple[float, float]:
        """How many entries of a table a job may have copied, and how many compared each time."""
        seconds = _tuning.scaled(_tuning.SLOW_PAGE_PREMIUM) + (history.costs.work(size) or 0.0) / 2
        compared = seconds / _tuning.scaled(_tuning.COMPARE_PER_ENTRY)
        copied = self._account.left / _tuning.scaled(_tuning.COPY_PER_ENTRY)
        return (math.inf, math.inf) if self._config.offload_all else (copied, compared)


@lru_cache(maxsize=1)
def _cost_of_finding_out(_period: int) -> float:
    """A fork searches the heap, and a large project has more code and libraries to read."""
    objects = gc.get_freeze_count() + len(gc.get_objects())
    return _tuning.scaled(_tuning.START + objects * _tuning.START_PER_OBJECT)
