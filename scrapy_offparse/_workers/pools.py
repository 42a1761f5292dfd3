"""Starts worker processes when there is work for them, and no more than it keeps busy."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from scrapy_offparse import _machine
from scrapy_offparse._callbacks.in_thread import InThread
from scrapy_offparse._callbacks.stages import Stage
from scrapy_offparse._config import AUTO, Config
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._stats import Reporter, logger
from scrapy_offparse._trees import parsing
from scrapy_offparse._trees.budget import Budget
from scrapy_offparse._workers.wire.messages import Refused, Step

if TYPE_CHECKING:
    from scrapy_offparse._workers.client import Client
    from scrapy_offparse._workers.sending.snapshot_cache import SnapshotCache
    from scrapy_offparse._workers.work import Finished, Stale, Work

_MEMORY_PER_WORKER = 200 << 20
_BACKLOGS_IN_A_ROW = 4
_sharing: set[Workers] = set()


class Workers:
    def __init__(
        self, config: Config, reporter: Reporter, budget: Budget, threads: InThread
    ) -> None:
        self._budget = budget
        self._threads = threads
        self._config = config
        self._reporter = reporter
        self._make_client: Callable[[bool], Client] | None = None
        self._clients: dict[bool, Client] = {}
        """By whether they are for marked work. A sealed worker can't be opened again."""
        self._caches: dict[Hashable, dict[Hashable, SnapshotCache]] = {}
        self._most = config.workers
        self._backlogs = 0
        self.is_quick = False

    def enable(self, make_client: Callable[[bool], Client]) -> None:
        self._make_client = make_client

    @property
    def are_possible(self) -> bool:
        return bool(self._make_client) and not any(
            each.events.failed for each in self._clients.values()
        )

    @property
    def are_started(self) -> bool:
        return False in self._clients

    @property
    def are_ready(self) -> bool:
        return self.are_started and bool(self._clients[False].pool.ready)

    def start(self, *, is_marked: bool = False) -> Client | None:
        client = self._clients.get(is_marked)
        if client or not self._make_client:
            return client
        config = self._config
        if config.pool == AUTO:
            self._most = min(self._most, _machine.free_memory() // _MEMORY_PER_WORKER)
        if config.shares_cpus and not is_marked and not self._room():
            return None
        if not self._most:
            message = "There is too little free memory for a worker process, so none is started."
            self._reporter.say(logging.INFO, message)
            self._make_client = None
            return None
        try:
            with self._reporter.own_work():
                client = self._clients[is_marked] = self._make_client(is_marked)
        except Exception as error:  # the crawl can do without us
            logger.debug("Preparing the workers failed.", exc_info=True)
            message = "Worker processes can't start (%r), so the crawl goes on with threads."
            self._reporter.say(logging.WARNING, message, error)
            self._make_client = None
            return None
        is_on_demand = config.pool == AUTO and not config.offload_all
        _sharing.add(self)
        self._grow(client, 1 if is_on_demand else self._most)
        return client

    async def send(self, work: Work) -> Finished | Refused | Stale | None:
        client = self._clients[work.cache.forms.is_marked]
        response: Any = work.response
        size = len(response.body) if response else 0
        if response and parsing.was_used(response):
            work.tree_digest = await self._threads.call(size, parsing.digest, response)
        async with self._budget.room_for(size):
            if not self._make_client:
                return None
            self._grow_if_behind(client)
            outcome = await client.run(work)
            self._grow_if_behind(
                client
            )  # after a burst, nothing new comes until the backlog is gone
            return outcome

    def _grow_if_behind(self, client: Client) -> None:
        pool = client.pool
        # Until a job has been accepted, the callback may yet turn out to need the reactor.
        is_behind = pool.ready == pool.size < self._most and pool.backlog >= pool.size
        is_behind &= self._reporter.accepted > 0
        self._backlogs = self._backlogs + 1 if is_behind else 0
        if self._backlogs >= _BACKLOGS_IN_A_ROW:
            self._grow(client, min(2 * pool.size, self._most))

    def _grow(self, client: Client, size: int) -> None:
        if self._config.shares_cpus:
            size = max(1, min(size, self._room()))
        client.pool.grow_to(size)

    def _room(self) -> int:
        """The CPUs for which no crawl in this process has a worker."""
        others = (each for each in _sharing if each is not self)
        taken = sum(client.pool.size for each in others for client in each._clients.values())
        return max(0, self._config.workers - taken)

    def cache(
        self,
        key: Hashable,
        stages: Sequence[Stage],
        steps: tuple[Step, ...],
        *,
        is_marked: bool,
        entries: Iterable[Any] = (),
    ) -> SnapshotCache:
        """The snapshots for jobs with these stages, made on first use.

        ``entries`` are more functions that such a job is sure to call.
        """
        caches = self._caches.setdefault(key, {})
        if (shape := tuple(stage.key for stage in stages[1:])) not in caches:
            owners = [SPIDER, *(stage.owner for stage in stages if stage.owner)]
            cache = caches[shape] = self._clients[is_marked].new_cache(
                stages[0].name, owners, steps, is_marked=is_marked, quick=self.is_quick
            )
            hooks = (function for step in steps for function in step.functions)
            with self._reporter.own_work():
                for entry in (*(f for s in stages for f in (s.target, s.entry)), *hooks, *entries):
                    cache.reach.add_entry(entry)
        return caches[shape]

    def outdate(self, key: Hashable) -> None:
        """A run on the reactor may have filled a cache, which no watch would show."""
        for cache in self._caches.get(key, {}).values():
            cache.outdate()

    def renew(self) -> None:
        if client := self._clients.get(False):
            client.renew(client.pool.generation)

    def withdraw(self, key: Hashable) -> None:
        """Take back the jobs that haven't started."""
        for cache in self._caches.get(key, {}).values():
            self._clients[cache.forms.is_marked].pool.withdraw(cache.key)

    def stop(self) -> None:
        self._make_client = None
        _sharing.discard(self)
        for client in self._clients.values():
            client.pool.stop()
