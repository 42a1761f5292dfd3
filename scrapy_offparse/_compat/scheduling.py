"""What a yielded request passes on its way to the duplicate filter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydispatch.dispatcher import getAllReceivers, liveReceivers
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.spidermiddlewares import referer
from scrapy.utils.request import fingerprint

from scrapy_offparse._compat.patches import Route


def route(middlewares: list[Any]) -> Route:
    """From a callback's yield to the duplicate filter, through these spider middlewares."""
    classes = [cls for cls in map(type, middlewares) if cls.__module__.startswith("scrapy.")]
    return Route(
        *(f"{cls.__module__}:{cls.__name__}" for cls in classes),
        "scrapy.spidermiddlewares.base:BaseSpiderMiddleware",
        "scrapy.core.spidermw:SpiderMiddlewareManager scrape_response_async",
        "scrapy.core.scraper:Scraper handle_spider_output_async",
        "scrapy.core.engine:ExecutionEngine crawl",
        "scrapy.downloadermiddlewares.offsite:OffsiteMiddleware",
        "scrapy.core.scheduler:Scheduler enqueue_request",
        "scrapy.dupefilters:RFPDupeFilter request_seen log",
        "scrapy.utils.request:RequestFingerprinter",
        "scrapy:Request meta",
        through=("scrapy",),
    )


def receivers(crawler: Crawler, signal: object) -> list[Any]:
    """Without the one that older Scrapy has for a redirect's referrer, which meta steers."""
    found = liveReceivers(getAllReceivers(crawler.signals.sender, signal))
    return [r for r in found if type(getattr(r, "__self__", None)) is not referer.RefererMiddleware]


def receivers_self_test(crawler: Crawler) -> bool:
    signal = object()

    def receiver() -> None: ...

    crawler.signals.connect(receiver, signal)
    try:
        return receiver in receivers(crawler, signal)
    finally:
        crawler.signals.disconnect(receiver, signal)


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
    has_own = hasattr(middleware, "policies")
    named = middleware.policies if has_own else vars(referer)["_policy_classes"]
    return middleware.default_policy, named


def reported_hosts(offsite: Any) -> set[str]:
    hosts: set[str] = offsite.domains_seen
    return hosts


def self_test(crawler: Crawler) -> bool:
    if not route([]).is_stock():  # nothing is sifted then
        return True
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
