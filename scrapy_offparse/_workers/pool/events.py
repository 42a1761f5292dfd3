"""Counts and logs what the pool's threads report of its workers."""

from __future__ import annotations

import logging

from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.threads import Loop


class Events:
    def __init__(self, reporter: Reporter, loop: Loop) -> None:
        self._reporter = reporter
        self._loop = loop
        self.failed = False

    def worker_started(self) -> None:
        self._loop.callFromThread(self._reporter.count, "workers/started")

    def worker_ended(self, why: str, how: str) -> None:
        self._loop.callFromThread(self._reporter.count, f"workers/{why}")
        if why == "crashed":
            message = "A worker process died (%s) and is being replaced."
            self._loop.callFromThread(self._reporter.say, logging.WARNING, message, how)
        elif why == "recycled":
            message = (
                "A worker passed OFFPARSE_WORKER_MAX_MEMORY_MB and is being replaced. "
                "The stat offparse/workers/recycled counts these."
            )
            self._loop.callFromThread(self._reporter.say_once, why, logging.INFO, message)

    def pool_failed(self, cause: str) -> None:
        self.failed = True
        message = (
            "Worker processes can't start (%s), so the crawl goes on with threads. "
            'Set OFFPARSE_POOL = "thread" to silence this.'
        )
        self._loop.callFromThread(self._reporter.say_once, "pool", logging.WARNING, message, cause)
