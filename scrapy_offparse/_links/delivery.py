"""Gives a job's output to Scrapy, without what Scrapy would only throw away."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_offparse import _tuning
from scrapy_offparse._compat import parts, scheduling
from scrapy_offparse._guards.output.observers import Observers
from scrapy_offparse._links.rows import Rows, Tabulator
from scrapy_offparse._links.sifting import Sifter
from scrapy_offparse._recording import Recording
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.turns import next_turn
from scrapy_offparse._workers.wire.messages import Done

_SIFTED_IN_A_TURN = 500


class Delivery:
    def __init__(
        self,
        crawler: Crawler,
        reporter: Reporter,
        observers: Observers,
        *,
        sifts: bool,
        makes_rows: bool,
    ) -> None:
        self._tabulator = Tabulator() if makes_rows else None
        self._crawler = crawler
        self._reporter = reporter
        self._observers = observers
        self.has_output_hooks = observers.has_hooks
        self._sifter = self._tested_sifter() if sifts else None

    def _tested_sifter(self) -> Sifter | None:
        sifter, crawler = Sifter(self._crawler), self._crawler
        tests = partial(scheduling.self_test, crawler), sifter.self_test
        works = parts.passes("Sifting", *tests, lambda: self._observers.of_requests() or True)
        return sifter if works else None

    def is_unseen(self, *, past_hooks: bool = False) -> bool:
        """Whether nothing but Scrapy's own code gets a request before the duplicate filter."""
        return bool(self._sifter) and not self._observers.of_requests(past_hooks=past_hooks)

    def play(self, done: Done, response: Response, *, past_hooks: bool) -> Iterator[Any]:
        return self._prepare(done.recording, done.rows, response, past_hooks).play()

    def can_sift(self) -> bool:
        return bool(self._tabulator) and self.is_unseen()

    async def sifted(self, requests: Iterable[Any], response: Response) -> AsyncIterator[Any]:
        """Sift requests that Scrapy's own code makes on the reactor, and that nobody else holds."""
        assert self._tabulator
        rest = iter(requests)
        while True:
            recording = Recording()
            try:
                recording.outputs.extend(islice(rest, _SIFTED_IN_A_TURN))
            except Exception as error:  # raised again after the requests that came before it
                recording.error = error
            is_last = len(recording.outputs) < _SIFTED_IN_A_TURN
            recording.outputs, rows, _ = self._tabulator.tabulate(recording.outputs, (), True)
            for request in self._prepare(recording, rows, response).play():
                yield request
            if is_last:
                return
            await next_turn()

    def _prepare(
        self, recording: Recording, rows: Rows, response: Response, past_hooks: bool = False
    ) -> Recording:
        if not rows.models and not rows.fingerprints:
            return recording
        sifter = self._sifter
        seer = self._observers.of_requests(past_hooks=past_hooks) if sifter else None
        rows.restore(recording, fingerprints=bool(sifter) and not seer)
        if sifter and (obstacle := seer or sifter.obstacle()):
            self._explain(obstacle, len(recording.rows))
        elif sifter:
            self._count(
                sifter.sift_past_hooks(recording)
                if past_hooks
                else sifter.sift(recording, response)
            )
        return recording

    def _count(self, sifted: int) -> None:
        if sifted:
            self._reporter.sifted += sifted
            self._reporter.count("requests/sifted", sifted)

    def _explain(self, obstacle: str, requests: int) -> None:
        cause = f"every duplicate request goes the full way, for {obstacle} to see"
        self._reporter.losses[cause] += requests * _tuning.scaled(_tuning.REQUEST)
        message = (
            "Duplicate requests are not sifted out early, because %s could see or change them. "
            "Each then costs the reactor roughly %d microseconds."
        )
        self._reporter.say_once(
            "sifting", logging.INFO, message, obstacle, _tuning.scaled(_tuning.REQUEST) * 1e6
        )
