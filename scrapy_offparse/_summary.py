"""The log lines that open and close a crawl."""

from __future__ import annotations

import logging
import time

from scrapy import Request
from scrapy.utils.request import fingerprint

from scrapy_offparse import _tuning
from scrapy_offparse._config import PROCESS, Config
from scrapy_offparse._stats import Reporter, printable


def say_what_is_on(reporter: Reporter, config: Config, *, has_workers: bool) -> None:
    if not has_workers:
        what, least = f"Parsing in {config.threads} threads", config.min_tree_size
    elif config.pool == PROCESS:
        what, least = f"Running callbacks in {config.workers} worker processes", config.min_job_size
    else:
        message = "Running callbacks where they cost least, in up to %d worker processes."
        return reporter.say(logging.INFO, message, config.workers)
    reporter.say(logging.INFO, "%s, for pages of %d bytes or more.", what, least)


def closing_line(reporter: Reporter) -> str:
    line = f"Moved {reporter.moved_seconds:.2f} s of work off the reactor, in {reporter.jobs} jobs."
    saved = 0.0
    if reporter.sifted:
        saved = reporter.sifted * _seconds_per_request()
        line += f" Sifting out {reporter.sifted} requests saved at least {saved:.2f} s more."
    if reporter.jobs or reporter.sifted:
        ours = reporter.overhead + reporter.jobs * _tuning.scaled(_tuning.TRIP_UNMEASURED)
        net = reporter.moved_seconds + saved - ours
        verb = "saved" if net >= 0 else "lost"
        line += f" Less our own costs, the reactor {verb} about {abs(net):.2f} s."
    if reporter.losses:
        cause = max(reporter.losses, key=reporter.losses.__getitem__)
        if reporter.losses[cause] >= _tuning.WORTH_NAMING:
            line += f" The most to gain, about {reporter.losses[cause]:.1f} s: {printable(cause)}."
    return line


def _seconds_per_request() -> float:
    """Only making and fingerprinting one: the middlewares and signals come on top."""

    def once(number: int) -> float:
        start = time.perf_counter()
        fingerprint(Request(f"http://a.test/{number}"))
        return time.perf_counter() - start

    return min(map(once, range(20)))
