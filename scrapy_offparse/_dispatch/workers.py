"""Starts worker processes when there is work for them, and no more than it keeps busy."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from scrapy_offparse import _machine
from scrapy_offparse._config import AUTO, Config
from scrapy_offparse._stats import Ledger, logger

if TYPE_CHECKING:
    from scrapy_offparse._process.parent.client import Client
    from scrapy_offparse._process.parent.loan import Loan

_MEMORY_PER_WORKER = 200 << 20
_BACKLOGS_IN_A_ROW = 4


class Workers:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config = config
        self._ledger = ledger
        self._make_client: Callable[[], Client] | None = None
        self._client: Client | None = None
        self._loans: dict[Hashable, Loan] = {}
        self._most = config.workers
        self._backlogs = 0
        self.is_quick = False

    def enable(self, make_client: Callable[[], Client]) -> None:
        self._make_client = make_client
        if self._config.pool != AUTO or self._config.offload_all:
            self.start()

    @property
    def are_possible(self) -> bool:
        return bool(self._make_client) and not (self._client and self._client.failed)

    @property
    def are_started(self) -> bool:
        return bool(self._client)

    @property
    def are_ready(self) -> bool:
        return bool(self._client and self._client.pool.ready)

    def start(self) -> Client | None:
        if self._client or not self._make_client:
            return self._client
        config = self._config
        if config.pool == AUTO:
            self._most = min(self._most, _machine.free_memory() // _MEMORY_PER_WORKER)
        if not self._most:
            message = "There is too little free memory for a worker process, so none is started."
            self._ledger.say(logging.INFO, message)
            self._make_client = None
            return None
        try:
            self._client = self._make_client()
        except Exception as error:  # the crawl can do without us
            logger.debug("Preparing the workers failed.", exc_info=True)
            message = "Worker processes can't start (%r), so the crawl goes on with threads."
            self._ledger.say(logging.WARNING, message, error)
            self._make_client = None
            return None
        is_on_demand = config.pool == AUTO and not config.offload_all
        self._client.pool.grow_to(1 if is_on_demand else self._most)
        return self._client

    def grow_if_behind(self) -> None:
        assert self._client
        pool = self._client.pool
        # Until a job has been accepted, the callback may yet turn out to need the reactor.
        is_behind = pool.ready == pool.size < self._most and pool.backlog >= pool.size
        is_behind &= self._ledger.accepted > 0
        self._backlogs = self._backlogs + 1 if is_behind else 0
        if self._backlogs >= _BACKLOGS_IN_A_ROW:
            pool.grow_to(min(2 * pool.size, self._most))

    def loan(self, key: Hashable, name: str, entries: list[Any], *, vouched: bool) -> Loan:
        """The loan for some work, made on first use."""
        assert self._client
        if key not in self._loans:
            self._loans[key] = self._client.new_loan(name, vouched=vouched, quick=self.is_quick)
            for entry in entries:
                self._loans[key].reach.add_entry(entry)
        return self._loans[key]

    def outdate(self, key: Hashable) -> None:
        """A run on the reactor may have filled a cache, which no watch over the loan would show."""
        if key in self._loans:
            self._loans[key].outdate()

    def withdraw(self, key: Hashable) -> None:
        """Take back the jobs that haven't started."""
        if self._client and key in self._loans:
            self._client.pool.withdraw(self._loans[key].key)

    def stop(self) -> None:
        self._make_client = None
        if self._client:
            self._client.pool.stop()
