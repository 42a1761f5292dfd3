"""Our counters, and a record of where each callback ran."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from typing import Any

from scrapy.crawler import Crawler

logger = logging.getLogger("scrapy_offparse")


class Ledger:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._stats = crawler.stats
        self._runs: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._reasons: dict[str, str] = {}
        self._said: set[object] = set()
        self.worker_seconds = 0.0
        self.jobs = 0

    def count(self, key: str, amount: Any = 1) -> None:
        self._stats.inc_value(f"offparse/{key}", amount)

    def peak(self, key: str, value: int) -> None:
        self._stats.max_value(f"offparse/{key}", value)

    def timed(self, waited: float, worked: float) -> None:
        self.jobs += 1
        self.worker_seconds += worked
        self.count("queue_seconds", waited)
        self.count("worker_seconds", worked)

    def ran(self, callback: str, where: str) -> None:
        self._runs[callback][where] += 1
        self.count(f"callbacks/{where}")

    def kept(self, callback: str, kind: str, reason: str) -> None:
        """Note a run on the reactor, and why it was there."""
        self.ran(callback, "reactor")
        self.count(f"callbacks/reactor/{kind}")
        if kind == "needs_reactor" or self._reasons.get(callback) is None:
            self._reasons[callback] = reason

    def say_once(self, topic: object, level: int, message: str, *args: object) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self.say(level, message, *args)

    def say(self, level: int, message: str, *args: object) -> None:
        logger.log(level, message, *args, extra={"spider": self._crawler.spider})

    def report(self) -> list[dict[str, Any]]:
        return [
            {
                "callback": name,
                **{where: runs[where] for where in ("reactor", "thread", "process")},
                "reason": self._reasons.get(name),
            }
            for name, runs in self._runs.items()
        ]
