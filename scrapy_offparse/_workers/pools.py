"""Starts worker processes when there is work for them, and no more than it keeps busy."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

from scrapy_offparse import _machine
from scrapy_offparse._compat import parts, runtime
from scrapy_offparse._config import AUTO, Config
from scrapy_offparse._stats import Reporter, logger
from scrapy_offparse._workers.account import Account

if TYPE_CHECKING:
    from scrapy_offparse._workers.client import Client

_MEMORY_PER_WORKER = 200 << 20
_BACKLOGS_IN_A_ROW = 4
_sharing: set[Pools] = set()
"""Those of the crawls in this process."""


class Pools:
    """Marked work has workers of its own, since a sealed one can't be opened again."""

    def __init__(
        self,
        config: Config,
        owners: Mapping[str, object],
        account: Account,
        reporter: Reporter,
        *,
        makes_rows: bool,
    ) -> None:
        self._config, self._account, self._reporter = config, account, reporter
        self._owners, self._makes_rows = owners, makes_rows
        self._clients: dict[bool, Client] = {}
        self._is_off = False
        self._most = config.workers
        self._backlogs = 0

    @property
    def are_possible(self) -> bool:
        return not self._is_off and not any(each.has_failed for each in self._clients.values())

    @property
    def are_started(self) -> bool:
        return False in self._clients and self._clients[False].pool.size > 0

    @property
    def are_ready(self) -> bool:
        return self.are_started and self._clients[False].pool.ready > 0

    @property
    def is_coming(self) -> bool:
        """Whether a worker is there or on its way."""
        return self.are_started and not self._clients[False].starter.is_held_up

    @property
    def cpu_seconds(self) -> float:
        return sum(each.pool.cpu_seconds for each in self._clients.values())

    def start(self, *, is_marked: bool) -> Client | None:
        config, client = self._config, self._clients.get(is_marked)
        if not self.are_possible or (client and client.pool.size):
            return client if self.are_possible else None
        if config.pool == AUTO:
            self._most = min(self._most, _machine.free_memory() // _MEMORY_PER_WORKER)
        if not self._most:
            message = "There is too little free memory for a worker process, so none is started."
            self._reporter.say(logging.INFO, message)
            self._is_off = True
        elif is_marked or self._room():
            client = client or self._make_client(is_marked)
            is_on_demand = config.pool == AUTO and not config.offload_all
            if client:
                client.pool.grow_to(1 if is_on_demand else max(1, self._room()))
                _sharing.add(self)
                return client
        return None

    def _make_client(self, is_marked: bool) -> Client | None:
        try:
            with self._account.spending():
                # A crawl that never needs a worker pays neither for this test nor for this import.
                if not parts.passes("The process pool", runtime.self_test):
                    self._is_off = True
                    return None
                from scrapy_offparse._workers.client import Client

                self._clients[is_marked] = Client(
                    self._config,
                    self._owners,
                    self._account,
                    self._reporter,
                    is_marked=is_marked,
                    makes_rows=self._makes_rows,
                )
        except Exception as error:  # the crawl can do without us
            logger.debug("Preparing the workers failed.", exc_info=True)
            message = "Worker processes can't start (%r), so the crawl goes on with threads."
            self._reporter.say(logging.WARNING, message, error)
            self._is_off = True
        return self._clients.get(is_marked)

    def grow_if_behind(self, client: Client) -> None:
        pool = client.pool
        # Until a job has been accepted, the callback may yet turn out to need the reactor.
        is_behind = pool.ready == pool.size < self._most and pool.backlog >= pool.size
        self._backlogs = self._backlogs + 1 if is_behind and self._reporter.accepted else 0
        if self._backlogs >= _BACKLOGS_IN_A_ROW:
            pool.grow_to(min(2 * pool.size, self._room()))

    def _room(self) -> int:
        """How many workers this crawl may have beside those of the others."""
        others = (each for each in _sharing if each is not self and self._config.shares_cpus)
        taken = sum(client.pool.size for each in others for client in each._clients.values())
        return max(0, min(self._most, self._config.workers - taken))

    def rest(self) -> None:
        """Ends the workers for unmarked work, once they are through with what they have."""
        if client := self._clients.get(False):
            client.pool.rest()
        message = "Workers have cost more than they saved, so pages stay on the reactor for now."
        self._reporter.say_once("rest", logging.INFO, message)

    def withdraw(self, key: Hashable, later: Hashable = None) -> None:
        """Take back a callback's jobs that haven't started; or those with some later stage."""
        for client in self._clients.values():
            client.withdraw(key, later)

    def stop(self) -> None:
        self._is_off = True
        _sharing.discard(self)
        for client in self._clients.values():
            client.pool.stop()
