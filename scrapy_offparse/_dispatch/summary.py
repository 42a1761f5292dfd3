"""The closing log line."""

from __future__ import annotations

import time

from scrapy import Request
from scrapy.utils.request import fingerprint

from scrapy_offparse._stats import Ledger, printable

_WORTH_NAMING = 0.1


def closing_line(ledger: Ledger) -> str:
    line = f"Moved {ledger.moved_seconds:.2f} s of work off the reactor, in {ledger.jobs} jobs."
    if ledger.sifted:
        saved = ledger.sifted * _seconds_per_request()
        line += f" Sifting out {ledger.sifted} requests saved at least {saved:.2f} s more."
    if ledger.losses:
        cause = max(ledger.losses, key=ledger.losses.__getitem__)
        if ledger.losses[cause] >= _WORTH_NAMING:
            line += f" The most to gain, about {ledger.losses[cause]:.1f} s: {printable(cause)}."
    return line


def _seconds_per_request() -> float:
    """Only making and fingerprinting one: the middlewares and signals come on top."""

    def once(number: int) -> float:
        start = time.perf_counter()
        fingerprint(Request(f"http://a.test/{number}"))
        return time.perf_counter() - start

    return min(map(once, range(20)))
