"""Collects garbage as soon as dead responses have brought a crawl to a halt.

From 2.20 on, Scrapy downloads nothing while the responses that are alive add up to a limit, and
collects only after five seconds. One that has waited for a pool is in an old generation, so if it
ends in a reference cycle, it outlives far more collections than under stock Scrapy.
"""

from __future__ import annotations

import gc

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import call_later

from scrapy_offparse import _tuning
from scrapy_offparse._compat import engine


class Standstills:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._was_tried = False
        self._timer = call_later(_tuning.TICK, self._look)
        crawler.signals.connect(self._stop, signals.spider_closed)

    def _look(self) -> None:
        self._timer = call_later(_tuning.TICK, self._look)
        is_halted = engine.is_halted_by_size(self._crawler)
        if is_halted and not self._was_tried:
            gc.collect()
            engine.wake(self._crawler)
        # If that didn't help, the project keeps its responses.
        self._was_tried = is_halted and engine.is_halted_by_size(self._crawler)

    def _stop(self) -> None:
        self._timer.cancel()
