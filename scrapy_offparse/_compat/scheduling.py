"""What a yielded request passes on its way to the duplicate filter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydispatch.dispatcher import getAllReceivers, liveReceivers
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.request import fingerprint


def receivers(crawler: Crawler, signal: object) -> list[Any]:
    return list(liveReceivers(getAllReceivers(crawler.signals.sender, signal)))


def scheduler(crawler: Crawler) -> Any:
    engine: Any = crawler.engine
    return engine.scheduler if hasattr(engine, "scheduler") else engine._slot.scheduler


def duplicate_filter(crawler: Crawler) -> Any:
    return scheduler(crawler).df


def seen_by(dupefilter: Any) -> Callable[[bytes], bool]:
    """Tells whether Scrapy's own filter has a fingerprint, without adding it."""
    fields = vars(dupefilter)
    if "_fingerprints" in fields:
        seen: Callable[[bytes], bool] = fields["_fingerprints"].__contains__
        return seen
    texts = fields["fingerprints"]
    return lambda digest: digest.hex() in texts


def has_logged(dupefilter: Any) -> bool:
    return not dupefilter.logdupes


def logs_each(dupefilter: Any) -> bool:
    return bool(dupefilter.debug)


def depth_rules(middleware: Any) -> tuple[int, bool]:
    """The limit, and whether each depth is counted."""
    return middleware.maxdepth, middleware.verbose_stats


def longest_url(middleware: Any) -> int:
    return int(middleware.maxlength)


def referrer_policies(middleware: Any) -> tuple[type, dict[str, type]]:
    return middleware.default_policy, middleware.policies


def reported_hosts(offsite: Any) -> set[str]:
    hosts: set[str] = offsite.domains_seen
    return hosts


def self_test(crawler: Crawler) -> bool:
    dupefilter, request = RFPDupeFilter(), Request("http://a.test/")
    before = seen_by(dupefilter)(fingerprint(request))
    dupefilter.request_seen(request)
    return (
        scheduler(crawler) is not None
        and not before
        and seen_by(dupefilter)(fingerprint(request))
        and not has_logged(dupefilter)
        and not logs_each(dupefilter)
    )
