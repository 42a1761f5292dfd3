"""Our counters and log lines, and a record of where each callback ran."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from scrapy_offparse._reasons import Reason

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger("scrapy_offparse")
_WORTH_SAYING = 0.1


class Reporter:
    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.stats = crawler.stats
        self._runs: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.reasons: dict[str, Reason] = {}
        self._said: set[object] = set()
        self.stages_moved: Counter[str] = Counter()
        """For each stage after the callback, the pages for which it ran in a worker."""
        self.stages_staying: dict[str, Reason] = {}
        self.saved = self.spent = 0.0
        """The reactor's CPU time: what it has been spared, and what our own work has taken."""
        self.accepted = 0
        self.losses: defaultdict[str, float] = defaultdict(float)
        """Reactor seconds that the user could win, by a sentence that says how."""

    def count(self, key: str, amount: Any = 1) -> None:
        self.stats.inc_value(f"offparse/{key}", amount)

    def peak(self, key: str, value: int) -> None:
        self.stats.max_value(f"offparse/{key}", value)

    def timed(self, waited: float, worked: float, spared: float) -> None:
        """``spared`` is how long the job would have held the reactor up."""
        self.saved += spared
        self.count("queue_seconds", waited)
        self.count("worker_seconds", worked)

    def ran(self, callback: str, where: str) -> None:
        self._runs[callback][where] += 1
        self.count(f"callbacks/{where}")
        if where != "reactor":
            self.accepted += 1
            self.say_once((callback, where), logging.DEBUG, "%s runs in a %s.", callback, where)

    def kept(self, callback: str, reason: Reason) -> None:
        """Note a run on the reactor, and why it was there."""
        self.ran(callback, "reactor")
        self.count(f"callbacks/reactor/{reason.stat_key}")
        if reason.needs_reactor or callback not in self.reasons:
            self.reasons[callback] = reason
        if (topic := (callback, reason.stat_key)) not in self._said:
            message = "%s runs on the reactor: it %s."
            self.say_once(topic, logging.DEBUG, message, callback, printable(str(reason)))

    def moved(self, stages: list[str]) -> None:
        self.stages_moved.update(stages)
        for stage in stages:
            self.say_once((stage, "process"), logging.DEBUG, "%s runs in a process.", stage)

    def say_once(self, topic: object, level: int, message: str, *args: object) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self.say(level, message, *args)

    def say(self, level: int, message: str, *args: object) -> None:
        logger.log(level, message, *args, extra={"spider": self.crawler.spider})

    def sum_up(self, in_workers: float) -> None:
        """``in_workers`` is all the CPU time that worker processes have used."""
        net = self.saved - self.spent
        self.count("net_seconds", net)
        line = "No work was worth moving."
        if abs(net) >= _WORTH_SAYING:
            line = (
                f"The reactor {'saved' if net > 0 else 'lost'} about {abs(net):.1f} s of CPU time."
            )
        elif self.saved:
            line = "Moving work made no difference to the reactor's CPU time."
        if in_workers:
            self.count("workers/cpu_seconds", in_workers)
            line += f" Workers used {max(in_workers, _WORTH_SAYING):.1f} s."
        cause = max(self.losses, key=self.losses.__getitem__, default="")
        if self.losses[cause] >= _WORTH_SAYING:
            line += f" The most to gain, about {self.losses[cause]:.1f} s: {printable(cause)}."
        self.say(logging.INFO, "%s", line)

    def report(self) -> list[dict[str, Any]]:
        return [
            {
                "callback": name,
                **{where: runs[where] for where in ("reactor", "thread", "process")},
                "reason": str(self.reasons[name]) if name in self.reasons else None,
            }
            for name, runs in self._runs.items()
        ]


def printable(text: str, keep: str = "") -> str:
    """A reason may quote a page, which must not forge a log line or steer a terminal."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
