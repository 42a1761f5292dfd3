"""Starts the pool's processes: by forking where that is possible, or else afresh."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NotYet
from contextlib import suppress
from functools import partial
from typing import Any

from scrapy.utils.asyncio import is_asyncio_available

from scrapy_offparse import _tuning
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.threads import Loop
from scrapy_offparse._workers.pool.child import Child
from scrapy_offparse._workers.pool.forking import Forked, NotNow
from scrapy_offparse._workers.pool.other_threads import OtherThreads

ForkedMain = Callable[[object, int, int], None]
"""Takes the event loop and two pipes."""

_HELD_UP = (
    "The thread %s is at work, and a fork could hang on it, so a worker process starts only once "
    "it rests. Pages run on the reactor meanwhile, if no other worker is there."
)


class Starter:
    def __init__(
        self, loop: Loop, reporter: Reporter, spending: Callable[[], Any], main: ForkedMain | None
    ) -> None:
        self._reporter, self._spending = reporter, spending
        self._loop = loop
        self._main = main
        self.forks = main is not None
        self.is_held_up = False
        """Whether a thread of the project's has kept a worker from starting for a while."""
        self.context = contextvars.copy_context()
        """The one that jobs run in. A call from another thread would bring that thread's."""

    def start(self, stopping: threading.Event) -> Child:
        """Called in a thread of the pool."""
        if not self.forks:
            return Child()
        others, until = OtherThreads(), time.monotonic() + _tuning.WAIT_TO_FORK
        while not stopping.is_set():
            try:
                return Child(self._on_reactor(others, stopping))
            except NotNow as thread:
                if time.monotonic() > until:
                    self.is_held_up = True
                    self._loop.callFromThread(
                        self._reporter.say_once, "fork", logging.INFO, _HELD_UP, str(thread)
                    )
                stopping.wait(_tuning.TICK if self.is_held_up else _tuning.CHECK_POLL)
        raise RuntimeError("the crawl has ended")

    def _on_reactor(self, others: OtherThreads, stopping: threading.Event) -> Forked:
        forked: Future[Forked] = Future()
        self._loop.callFromThread(self._fork, forked, others, stopping)
        while not (stopping.is_set() and forked.cancel()):
            with suppress(NotYet):
                return forked.result(_tuning.TICK / 10)
        raise RuntimeError("the crawl has ended")

    def _fork(
        self, forked: Future[Forked], others: OtherThreads, stopping: threading.Event
    ) -> None:
        assert self._main
        if stopping.is_set() or not forked.set_running_or_notify_cancel():
            return
        loop = asyncio.get_event_loop() if is_asyncio_available() else None
        try:
            main = partial(self._main, loop)
            with self._spending():
                if thread := others.one_at_work():  # before all that a fork costs
                    raise NotNow(thread)
                forked.set_result(Forked(lambda *pipes: self.context.run(main, *pipes), others))
            self.is_held_up = False
        except Exception as error:  # for the pool to report
            forked.set_exception(error)
