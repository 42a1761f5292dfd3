"""Keeps the engine from treating a page in a worker as done with."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial

from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_offparse._compat import engine, parts


class Pacing:
    def __init__(self, crawler: Crawler, *, has_workers: bool) -> None:
        self._crawler = crawler
        self_test = partial(engine.pacing_self_test, crawler)
        self._works = has_workers and parts.passes("Pacing", self_test)

    def under_way(self, response: Response) -> AbstractContextManager[None]:
        """Keeps a crawl from running further ahead of its callbacks than under stock Scrapy."""
        if not self._works or not response.request:
            return nullcontext()
        return engine.as_download(self._crawler, response.request, len(response.body))
