"""Drops requests that Scrapy would drop unseen, before they are built, and counts them as it would.

What makes a log line, such as the first duplicate or a new offsite host, goes the full way.
"""

from __future__ import annotations

import inspect
import math
from functools import cache
from typing import Any

from scrapy import Request, signals
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.dupefilters import RFPDupeFilter
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.spidermiddlewares.referer import RefererMiddleware
from scrapy.spidermiddlewares.urllength import UrlLengthMiddleware
from scrapy.utils.request import RequestFingerprinter

from scrapy_offparse._compat import engine, requests, scheduling
from scrapy_offparse._compat.patches import Route
from scrapy_offparse._guards.output.observers import Observers
from scrapy_offparse._recording import Recording

_OFFSITE = "scrapy.downloadermiddlewares.offsite.OffsiteMiddleware"
_MOST_KEPT = 10_000


class Sifter:
    """Exact only while `observer_of_requests` finds nobody."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        found = {type(each): each for each in engine.spider_middlewares(crawler)}
        self._depth = found.get(DepthMiddleware)
        self._length = found.get(UrlLengthMiddleware)
        self._referer = found.get(RefererMiddleware)
        self._probes: dict[str, Request] = {}
        self._route = scheduling.route(list(found.values()))
        self._route_past_hooks = scheduling.route([])

    def self_test(self) -> bool:
        """Reads each attribute that sifting will."""
        observer_of_requests(self._crawler)
        self._observers = Observers(self._crawler)
        receivers = scheduling.receivers(self._crawler, signals.request_scheduled)
        owners = [getattr(receiver, "__self__", None) for receiver in receivers]
        offsite = [owner for owner in owners if isinstance(owner, OffsiteMiddleware)]
        return (
            all(callable(each.should_follow) for each in offsite)
            and all(isinstance(scheduling.reported_hosts(each), set) for each in offsite)
            and (not self._depth or isinstance(scheduling.depth_rules(self._depth)[0], int))
            and (not self._length or scheduling.longest_url(self._length) > 0)
            and (not self._referer or bool(scheduling.referrer_policies(self._referer)))
        )

    def obstacle(self) -> str | None:
        if not self._route.was_always_stock() or not requests.FINGERPRINTING.was_always_stock():
            return "a patch to Scrapy"
        if scheduling.logs_each(scheduling.duplicate_filter(self._crawler)):
            return "DUPEFILTER_DEBUG"
        try:
            if editor := self._observers.editor_of_domains():
                return f"{editor.name}, through allowed_domains,"
        except Exception:  # which must cost no link
            return "a pipeline or receiver that we can't read"
        if self._referer:
            default, named = scheduling.referrer_policies(self._referer)
            for policy in (default, *named.values()):
                if policy.__module__ != RefererMiddleware.__module__:
                    return f"the referrer policy {policy.__name__}"
        return None

    def sift(self, recording: Recording, response: Response | None) -> int:
        """Returns how many requests it has dropped. No response means that the hooks have run."""
        if response is None:
            return self._mark(recording, self._route_past_hooks, math.inf)
        depth = response.meta.get("depth", 0)
        limit, is_verbose = scheduling.depth_rules(self._depth) if self._depth else (0, False)
        if type(depth) is not int or 0 != limit <= depth or self._warns_of_policy(response):
            return 0
        longest = scheduling.longest_url(self._length) if self._length else math.inf
        dropped = self._mark(recording, self._route, longest)
        if dropped and self._depth:
            stats = self._crawler.stats
            recording.add_effect(stats.max_value, "request_depth_max", depth + 1)
            if is_verbose:
                recording.add_effect(stats.inc_value, f"request_depth_count/{depth + 1}", dropped)
        return dropped

    def _mark(self, recording: Recording, route: Route, longest: float) -> int:
        dupefilter = scheduling.duplicate_filter(self._crawler)
        is_seen, logs_next = scheduling.seen_by(dupefilter), not scheduling.has_logged(dupefilter)
        siftable = [_is_siftable(model, route) for model in recording.models]
        onsite: dict[str, bool | None] = {}
        on_this_page, skipped, duplicates = set(), recording.skipped, 0
        for index, (model, url, _, _, digest, host, _) in recording.rows.items():
            if not (siftable[model] and digest and host) or len(url) > longest:
                continue
            if host not in onsite:
                onsite[host] = self._is_onsite(host, url)
            if onsite[host] is False:
                skipped.add(index)
            elif not onsite[host]:
                onsite[host] = False  # this one gets the log line
            elif digest not in on_this_page and not is_seen(digest):
                on_this_page.add(digest)
            elif logs_next:
                logs_next = False
            else:
                skipped.add(index)
                duplicates += 1
        for key, count in ("dupefilter", duplicates), ("offsite", len(skipped) - duplicates):
            if count:
                recording.add_effect(self._crawler.stats.inc_value, f"{key}/filtered", count)
        return len(skipped)

    def _is_onsite(self, host: str, url: str) -> bool | None:
        """None for an offsite host that hasn't been logged yet."""
        if host not in self._probes:
            if len(self._probes) >= _MOST_KEPT:
                self._probes.clear()
            self._probes[host] = Request(url)
        for receiver in scheduling.receivers(self._crawler, signals.request_scheduled):
            offsite = receiver.__self__
            if not offsite.should_follow(self._probes[host], self._crawler.spider):
                return False if host in scheduling.reported_hosts(offsite) else None
        return True

    def _warns_of_policy(self, response: Response) -> bool:
        header = response.headers.get("Referrer-Policy")
        if not self._referer or header is None:
            return False
        names = (name.strip() for name in header.decode("latin1").lower().split(","))
        return not scheduling.referrer_policies(self._referer)[1].keys() >= set(names)


def _is_siftable(model: Request, route: Route) -> bool:
    """A key in meta can't steer Scrapy if none of the code on the request's way has it."""
    is_steered = model.dont_filter or not route.strings().isdisjoint(model.meta)
    return not is_steered and type(model.priority) is int


def observer_of_requests(crawler: Crawler) -> str | None:
    """What could see or change a request on its way from the spider middlewares to the filter."""
    if not _is_stock(scheduling.scheduler(crawler), Scheduler):
        return f"the scheduler {_name(scheduling.scheduler(crawler))}"
    dupefilter = scheduling.duplicate_filter(crawler)
    if not _is_stock(dupefilter, RFPDupeFilter):
        return f"the duplicate filter {_name(dupefilter)}"
    for fingerprinter in (crawler.request_fingerprinter, dupefilter.fingerprinter):
        if not _is_stock(fingerprinter, RequestFingerprinter):
            return f"the fingerprinter {_name(fingerprinter)}"
    for name in ("request_scheduled", "request_dropped"):
        for receiver in scheduling.receivers(crawler, getattr(signals, name)):
            if _name(getattr(receiver, "__self__", None)) != _OFFSITE:
                return f"{getattr(receiver, '__qualname__', receiver)}, a receiver of {name}"
    return None


def _name(component: object) -> str:
    return f"{type(component).__module__}.{type(component).__qualname__}"


def _is_stock(component: object, cls: Any) -> bool:
    return _methods(cls).isdisjoint(getattr(component, "__dict__", ())) and type(component) is cls


@cache
def _methods(cls: type) -> frozenset[str]:
    return frozenset(name for name, member in vars(cls).items() if inspect.isfunction(member))
