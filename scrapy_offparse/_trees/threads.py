"""The Twisted thread pool, and the way back from it to the reactor."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from lxml import etree
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.threads import deferToThreadPool
from twisted.python.threadpool import ThreadPool

from scrapy_offparse import _tuning
from scrapy_offparse._stats import Reporter

_T = TypeVar("_T")

# lxml 5 and 6 share one unlocked name dictionary among all the trees that a thread builds, so a
# thread must not parse on while another uses one of its trees. lxml 7 has one per parser.
_DICTIONARY_PER_THREAD = etree.LXML_VERSION < (7,)


class _CurrentJob(threading.local):
    running = False


_job = _CurrentJob()


def is_in_job() -> bool:
    return _job.running


class Loop:
    """Lets other threads call into the event loop, with or without a Twisted reactor."""

    def __init__(self) -> None:
        self._call: Callable[..., object]
        if is_asyncio_available():
            self._call = asyncio.get_event_loop().call_soon_threadsafe
        else:
            from twisted.internet import reactor

            self._call = reactor.callFromThread

    def callFromThread(self, function: Callable[..., object], *args: Any) -> None:
        with suppress(RuntimeError):  # a forced stop has closed the loop
            self._call(function, *args)


class NoThreads(Exception):
    """The function was not called, because no thread can be had."""


class _Daemon(threading.Thread):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # A forced stop sends no signal, and the process must exit all the same.
        super().__init__(*args, daemon=True, **kwargs)

    def join(self, timeout: float | None = None) -> None:
        if self.ident is not None:  # Twisted also joins a thread that failed to start
            super().join(timeout)


class Threads:
    """A pool of our own: the reactor's resolves host names, and must not wait for a parse."""

    def __init__(self, size: int, reporter: Reporter) -> None:
        self.loop = Loop()
        self._reporter = reporter
        self._pool = ThreadPool(0, size, name="offparse")
        self._pool.threadFactory = _Daemon
        self._pool.start()
        self.work = True
        """Whether threads can be had."""

    def give_up(self, cause: str) -> None:
        self.work = False
        message = "Threads can't start (%s), so all work runs on the reactor."
        self._reporter.say_once("pool", logging.WARNING, message, cause)

    def stop(self) -> None:
        self.work = False
        self._pool.stop()

    async def run(self, function: Callable[..., _T], *args: Any) -> _T:
        """Call a function in the pool. Any tree that it builds is safe to use afterwards."""
        job = _Task(partial(contextvars.copy_context().run, function, *args))
        reactor: Any = self.loop
        work = job.run_in_new_thread if _DICTIONARY_PER_THREAD else job.run
        try:
            if self.work:
                await maybe_deferred_to_future(deferToThreadPool(reactor, self._pool, work))
        except (RuntimeError, MemoryError) as error:
            self.give_up(str(error) or type(error).__name__)
        if not job.has_run:
            raise NoThreads
        self._reporter.spent += _tuning.scaled(_tuning.TRIP_UNMEASURED)
        self._reporter.timed(job.waited, job.worked, job.worked)
        result: _T = job.take()
        return result


class _Task:
    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call
        self._queued = time.perf_counter()
        self._outcome: list[Any] = []
        self.waited = self.worked = 0.0

    @property
    def has_run(self) -> bool:
        return bool(self._outcome)

    def run_in_new_thread(self) -> None:
        thread = threading.Thread(target=self.run, name="offparse-job", daemon=True)
        thread.start()
        thread.join()

    def run(self) -> None:
        _job.running = True
        self.waited = time.perf_counter() - self._queued
        start = time.thread_time()
        try:
            self._outcome = [self._call(), None]
        except BaseException as error:  # raised again on the reactor
            self._outcome = [None, error]
        self.worked = time.thread_time() - start
        del self._call

    def take(self) -> Any:
        # An idle pool thread still refers to its last job, which must not keep a page alive.
        if (error := self._outcome.pop()) is not None:
            raise error
        return self._outcome.pop()
