"""Drops requests that Scrapy would drop unseen, before they are built, and counts them as it would.

What makes a log line, such as the first duplicate or a new offsite host, goes the full way.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.spidermiddlewares.referer import RefererMiddleware
from scrapy.spidermiddlewares.urllength import UrlLengthMiddleware

from scrapy_offparse._compat import engine, scheduling
from scrapy_offparse._output.recording import Recording

# Scrapy's own components treat a request with one of these differently.
_STEERING_KEYS = frozenset({"allow_offsite", "depth_reset", "referrer_policy", "verbatim_url"})
_MOST_KEPT = 10_000


class Sifter:
    """Exact only while `Audience.of_requests` finds nobody."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        found = {type(each): each for each in engine.spider_middlewares(crawler)}
        self._depth = found.get(DepthMiddleware)
        self._length = found.get(UrlLengthMiddleware)
        self._referer = found.get(RefererMiddleware)
        self._probes: dict[str, Request] = {}
        self._meta_keys: set[frozenset[str]] = set()

    def self_test(self) -> bool:
        """Reads each attribute that sifting will."""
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
        if scheduling.logs_each(scheduling.duplicate_filter(self._crawler)):
            return "DUPEFILTER_DEBUG"
        if self._referer:
            default, named = scheduling.referrer_policies(self._referer)
            for policy in (default, *named.values()):
                if policy.__module__ != RefererMiddleware.__module__:
                    return f"the referrer policy {policy.__name__}"
        return None

    def sift(self, recording: Recording, response: Response) -> int:
        """Returns how many requests it has dropped."""
        dupefilter = scheduling.duplicate_filter(self._crawler)
        depth = response.meta.get("depth", 0)
        limit, is_verbose = scheduling.depth_rules(self._depth) if self._depth else (0, False)
        if type(depth) is not int or 0 != limit <= depth or self._warns_of_policy(response):
            return 0
        counts = self._mark(recording, dupefilter)
        dropped = len(recording.skipped)
        if dropped and self._depth:
            recording.add_effect(self._crawler.stats.max_value, "request_depth_max", depth + 1)
            counts[f"request_depth_count/{depth + 1}"] = dropped * is_verbose
        for key, count in (+counts).items():
            recording.add_effect(self._crawler.stats.inc_value, key, count)
        return dropped

    def _mark(self, recording: Recording, dupefilter: Any) -> Counter[str]:
        is_seen, logs_next = scheduling.seen_by(dupefilter), not scheduling.has_logged(dupefilter)
        longest = scheduling.longest_url(self._length) if self._length else float("inf")
        siftable = list(map(self._is_siftable, recording.models))
        onsite: dict[str, bool | None] = {}
        on_this_page, skipped, duplicates = set(), recording.skipped, 0
        for index, (model, url, _, _, digest, host) in recording.rows.items():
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
        offsite = len(skipped) - duplicates
        return Counter({"dupefilter/filtered": duplicates, "offsite/filtered": offsite})

    def _is_siftable(self, model: Request) -> bool:
        """Scrapy warns once of certain keys in meta, so each new set of keys goes the full way."""
        keys = frozenset(model.meta)
        if keys and not keys <= {"rule", "link_text"} and keys not in self._meta_keys:
            if len(self._meta_keys) < _MOST_KEPT:
                self._meta_keys.add(keys)
            return False
        return not model.dont_filter and not keys & _STEERING_KEYS and type(model.priority) is int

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
        return scheduling.referrer_policies(self._referer)[1].keys().isdisjoint(names)
