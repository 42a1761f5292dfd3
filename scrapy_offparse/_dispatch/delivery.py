"""Gives a job's output to Scrapy, without what Scrapy would only throw away."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, islice
from typing import Any

from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available

from scrapy_offparse._compat import engine, parts, scheduling
from scrapy_offparse._dispatch.costs import REQUEST_SECONDS
from scrapy_offparse._dispatch.turns import next_turn
from scrapy_offparse._dispatch.workers import Workers
from scrapy_offparse._output.audience import Audience
from scrapy_offparse._output.recording import Recording
from scrapy_offparse._output.sifting import Sifter
from scrapy_offparse._process.wire.messages import Piece, Report
from scrapy_offparse._process.wire.rows import Tabulator
from scrapy_offparse._state.reach import Reach
from scrapy_offparse._stats import Ledger

_THINNED_IN_A_TURN = 500


class Delivery:
    def __init__(self, crawler: Crawler, ledger: Ledger, workers: Workers) -> None:
        has_workers = workers.are_possible
        self._tabulator = Tabulator() if workers.is_quick else None
        self._crawler = crawler
        self._ledger = ledger
        self.audience = Audience(crawler)
        self._is_asyncio = is_asyncio_available()
        self._item_tasks = crawler.settings.getint("CONCURRENT_ITEMS")
        self._sifter = self._tested_sifter() if has_workers else None
        self._can_pace = has_workers and parts.passes(
            "Pacing", partial(engine.pacing_self_test, crawler)
        )

    def _tested_sifter(self) -> Sifter | None:
        sifter, crawler = Sifter(self._crawler), self._crawler
        tests = partial(scheduling.self_test, crawler), sifter.self_test
        works = parts.passes("Sifting", *tests, lambda: self.audience.of_requests() or True)
        return sifter if works else None

    def is_unseen(self) -> bool:
        """Whether nothing but Scrapy's own code gets a request before the duplicate filter."""
        return bool(self._sifter) and not self.audience.of_requests()

    def under_way(self, response: Response) -> AbstractContextManager[None]:
        """Keeps a crawl from running further ahead of its callbacks than under stock Scrapy."""
        if not self._can_pace or not response.request:
            return nullcontext()
        return engine.as_download(self._crawler, response.request, len(response.body))

    def objection_to_writes(self, report: Report, reach: Reach) -> str | None:
        """Under stock Scrapy, an output meets the state as the callback had it at that yield.

        Here all of the job's writes come first, and other jobs may commit before its turn.
        """
        if report.outputs and (reader := self.audience.may_read(report.written, in_step=True)):
            return f"changes {reach.describe(report.written)}, which {reader} may read"
        if reader := self.audience.may_read(report.late, in_step=self._is_in_step(report)):
            names = reach.describe(report.late)
            return f"changes {names} after a yield, and {reader} may read it in between"
        return None

    def objection_to_reads(self, report: Report, reach: Reach) -> str | None:
        """Under stock Scrapy, a generator sees what its earlier outputs have set off."""
        if not report.lazy or not report.outputs:
            return None
        for writer, names in self.audience.writers(in_step=self._is_in_step(report)):
            if names and (read := names & (report.attributes | reach.shared_names())):
                return f"reads {reach.describe(read)}, which {writer} may change between its yields"
        return None

    def _is_in_step(self, report: Report) -> bool:
        """Whether Scrapy would handle some of the output before the callback ends."""
        return not self._is_asyncio or report.outputs > 2 * self._item_tasks

    def play(self, pieces: Iterator[Piece], response: Response) -> tuple[Iterator[Any], int | None]:
        """The outputs, and how many there are if that is known."""
        first = self._prepare(next(pieces), response)
        if first.finished:
            count = len(first.outputs) - len(first.skipped)
            return first.play(), count
        rest = (self._prepare(piece, response).play() for piece in pieces)
        return chain(first.play(), chain.from_iterable(rest)), None

    def can_thin(self) -> bool:
        return bool(self._tabulator) and self.is_unseen()

    async def thinned(self, requests: Iterable[Any], response: Response) -> AsyncIterator[Any]:
        """Sift requests that Scrapy's own code makes on the reactor, and that nobody else holds."""
        assert self._tabulator
        rest = iter(requests)
        while True:
            recording = Recording()
            try:
                recording.outputs.extend(islice(rest, _THINNED_IN_A_TURN))
            except Exception as error:  # raised again after the requests that came before it
                recording.error = error
            is_last = len(recording.outputs) < _THINNED_IN_A_TURN
            recording.outputs, rows, _ = self._tabulator.tabulate(recording.outputs, (), True)
            for request in self._prepare(Piece(recording, rows), response).play():
                yield request
            if is_last:
                return
            await next_turn()

    def _prepare(self, piece: Piece, response: Response) -> Recording:
        recording, rows = piece
        if not rows.models and not rows.fingerprints:
            return recording
        sifter = self._sifter
        seer = self.audience.of_requests() if sifter else None
        rows.restore(recording, fingerprints=bool(sifter) and not seer)
        if sifter and (obstacle := seer or sifter.obstacle()):
            self._explain(obstacle, len(recording.rows))
        elif sifter and (sifted := sifter.sift(recording, response)):
            self._ledger.sifted += sifted
            self._ledger.count("requests/sifted", sifted)
        return recording

    def _explain(self, obstacle: str, requests: int) -> None:
        cause = f"every duplicate request goes the full way, for {obstacle} to see"
        self._ledger.losses[cause] += requests * REQUEST_SECONDS
        message = (
            "Duplicate requests are not sifted out early, because %s could see or change them. "
            "Each then costs the reactor roughly %d microseconds."
        )
        self._ledger.say_once("sifting", logging.INFO, message, obstacle, REQUEST_SECONDS * 1e6)

    def spare_idle_tasks(self, needed: int) -> None:
        """Have Scrapy start one task for each output, in place of CONCURRENT_ITEMS for any.

        To be called last thing in the task that stands for the callback. Scrapy reads the number
        two turns of the loop after that task ends. The two changes are queued directly before and
        after each step on the way there, so that no other response can see the smaller number.
        """
        task = asyncio.current_task() if self._is_asyncio and self._can_pace else None
        if task and needed < self._item_tasks:
            soon, change = task.get_loop().call_soon, partial(engine.set_item_tasks, self._crawler)
            soon(soon, change, max(needed, 1))
            task.add_done_callback(lambda _: soon(change, self._item_tasks))
