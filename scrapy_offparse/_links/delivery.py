"""Gives recorded output to Scrapy, without the requests that Scrapy would only throw away."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_offparse import _tuning
from scrapy_offparse._compat import parts, requests, scheduling, scraper
from scrapy_offparse._links import quick
from scrapy_offparse._links.rows import Rows, Tabulator
from scrapy_offparse._links.sifting import Sifter, observer_of_requests
from scrapy_offparse._recording import Recording
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.turns import next_turn

_SIFTED_IN_A_TURN = 500


class Delivery:
    def __init__(self, crawler: Crawler, reporter: Reporter) -> None:
        self._crawler = crawler
        self._reporter = reporter
        self._hooks = scraper.users_hooks(crawler)
        self.has_hooks = bool(self._hooks)
        self.makes_rows = parts.passes(
            "Making requests in bulk", requests.self_test, quick.self_test
        )
        self._tabulator = Tabulator()
        sifter = Sifter(crawler)
        works = parts.passes("Sifting", partial(scheduling.self_test, crawler), sifter.self_test)
        self._sifter = sifter if works else None

    def is_unseen(self, *, past_hooks: bool = False) -> bool:
        """Whether nothing but Scrapy's own code gets a request before the duplicate filter."""
        return bool(self._sifter) and not self._observer(past_hooks)

    def _observer(self, past_hooks: bool) -> str | None:
        if self._hooks and not past_hooks:
            owner = getattr(self._hooks[0], "__self__", None)
            return f"the spider middleware {type(owner).__name__}"
        return observer_of_requests(self._crawler)

    def can_sift(self) -> bool:
        return self.makes_rows and self.is_unseen()

    async def sifted(self, requests: Iterable[Any], response: Response) -> AsyncIterator[Any]:
        """Sift requests that Scrapy's own code makes on the reactor, and that nobody else holds."""
        rest = iter(requests)
        while True:
            recording = Recording()
            try:
                recording.outputs.extend(islice(rest, _SIFTED_IN_A_TURN))
            except Exception as error:  # raised again after the requests that came before it
                recording.error = error
            is_last = len(recording.outputs) < _SIFTED_IN_A_TURN
            recording.outputs, rows, _ = self._tabulator.tabulate(recording.outputs, (), True)
            for request in self.play(recording, rows, response):
                yield request
            if is_last:
                return
            await next_turn()

    def play(
        self, recording: Recording, rows: Rows, response: Response, *, past_hooks: bool = False
    ) -> Iterator[Any]:
        if not rows.models and not rows.fingerprints:
            return recording.play()
        sifter = self._sifter
        observer = self._observer(past_hooks) if sifter else None
        rows.restore(recording, fingerprints=bool(sifter) and not observer)
        if sifter and (obstacle := observer or sifter.obstacle()):
            self._explain(obstacle, len(recording.rows))
        elif sifter and (count := sifter.sift(recording, None if past_hooks else response)):
            self._reporter.saved += count * _tuning.scaled(_tuning.REQUEST)
            self._reporter.count("requests/sifted", count)
        return recording.play()

    def _explain(self, obstacle: str, requests: int) -> None:
        each = _tuning.scaled(_tuning.REQUEST)
        cause = f"every duplicate request goes the full way, for {obstacle} to see"
        self._reporter.losses[cause] += requests * each
        message = (
            "Duplicate requests are not dropped early, because %s could see or change them. "
            "Each then costs the reactor roughly %d microseconds."
        )
        self._reporter.say_once("sifting", logging.INFO, message, obstacle, each * 1e6)
