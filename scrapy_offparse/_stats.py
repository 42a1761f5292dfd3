"""Our counters and log lines, and a record of where each callback ran."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger("scrapy_offparse")


class Ledger:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._stats = crawler.stats
        self._runs: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._reasons: dict[str, str] = {}
        self._said: set[object] = set()
        self.moved_seconds = 0.0
        self.jobs = self.sifted = self.accepted = 0
        self.losses: defaultdict[str, float] = defaultdict(float)
        """Reactor seconds that the user could win, by a sentence that says how."""

    def count(self, key: str, amount: Any = 1) -> None:
        self._stats.inc_value(f"offparse/{key}", amount)

    def peak(self, key: str, value: int) -> None:
        self._stats.max_value(f"offparse/{key}", value)

    def timed(self, waited: float, worked: float, spared: float) -> None:
        """``spared`` is how long the job would have held the reactor up."""
        self.jobs += 1
        self.moved_seconds += spared
        self.count("queue_seconds", waited)
        self.count("worker_seconds", worked)

    def ran(self, callback: str, where: str) -> None:
        self._runs[callback][where] += 1
        self.count(f"callbacks/{where}")
        if where != "reactor":
            self.accepted += 1
            self.say_once((callback, where), logging.DEBUG, "%s runs in a %s.", callback, where)

    def kept(self, callback: str, kind: str, reason: str) -> None:
        """Note a run on the reactor, and why it was there."""
        self.ran(callback, "reactor")
        self.count(f"callbacks/reactor/{kind}")
        if kind == "needs_reactor" or callback not in self._reasons:
            self._reasons[callback] = reason
        message = "%s runs on the reactor: it %s."
        self.say_once((callback, kind), logging.DEBUG, message, callback, reason)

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


def printable(text: str) -> str:
    """A reason may quote a page, which must not forge a log line or steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
