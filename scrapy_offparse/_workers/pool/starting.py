"""Starts the pool's processes: by forking where that is possible, or else afresh."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import os
import sys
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
from scrapy_offparse._config import Config
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.threads import Loop
from scrapy_offparse._workers.pool.child import Child
from scrapy_offparse._workers.pool.forking import Forked, NotNow
from scrapy_offparse._workers.pool.other_threads import OtherThreads
from scrapy_offparse._workers.sending.crawl_side import ParentSide
from scrapy_offparse._workers.wire import pickling
from scrapy_offparse._workers.wire.messages import Setup

ForkedMain = Callable[[Any, object, bool, int, int], None]
"""Takes the stages' owners, the event loop, whether it is for marked work, and two pipes."""

_HELD_UP = (
    "The thread %s is at work, and a fork could hang on it, so a worker process starts only once "
    "it rests. Pages run on the reactor meanwhile, if no other worker is there."
)


class Starter:
    def __init__(
        self,
        side: ParentSide,
        loop: Loop,
        reporter: Reporter,
        main: ForkedMain | None,
        is_marked: bool,
    ) -> None:
        self._is_marked = is_marked
        self._reporter = reporter
        self._side = side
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
            main = partial(self._main, self._side.owners, loop, self._is_marked)
            with self._reporter.own_work():
                if thread := others.one_at_work():  # before all that a fork costs
                    raise NotNow(thread)
                forked.set_result(Forked(lambda *pipes: self.context.run(main, *pipes), others))
            self.is_held_up = False
        except Exception as error:  # for the pool to report
            forked.set_exception(error)

    def setup(self, config: Config, *, makes_rows: bool) -> Setup:
        side, files, unimportable = self._side, {}, []
        for name, module in () if self.forks else origins.user_modules().items():
            if not origins.is_importable(name):
                unimportable.append(name)
            elif (path := vars(module).get("__file__") or "").endswith(".py"):
                files[name] = (os.path.abspath(path), origins.modified(path))
        classes = {name: type(owner) for name, owner in side.owners.items()}
        modules = [base.__module__ for base in classes[SPIDER].__mro__]
        names = (name for name in side.settings if isinstance(name, str))
        return Setup(
            packages=origins.claim_packages(()),
            files=files,
            unimportable=unimportable,
            preload=[name for name in modules if origins.is_importable(name)],
            owner_classes={name: pickling.pack(side, cls).data for name, cls in classes.items()},
            setting_priorities={name: side.settings.getpriority(name) or 0 for name in names},
            argv=sys.argv,
            max_memory=config.worker_max_memory_mb << 20,
            makes_rows=makes_rows,
            is_forked=self.forks,
            is_marked=self._is_marked,
            has_loop=is_asyncio_available(),
        )
