"""The Twisted thread pool, and the way back from it to the reactor."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from lxml import etree
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.threads import deferToThreadPool
from twisted.python.threadpool import ThreadPool

from scrapy_offparse import _tuning
from scrapy_offparse._guards.output import effects, stat_calls
from scrapy_offparse._stats import Reporter

_T = TypeVar("_T")

# lxml 5 and 6 share one unlocked name dictionary among all the trees that a thread builds, so a
# thread must not parse on while another uses one of its trees. lxml 7 has one per parser.
_DICTIONARY_PER_THREAD = etree.LXML_VERSION < (7,)


class _CurrentJob(threading.local):
    running = False


_job = _CurrentJob()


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


class ThreadSafeStats:
    """Stands for the stats collector, and makes calls from a pool job happen on the reactor."""

    def __init__(self, stats: Any, loop: Loop) -> None:
        vars(self)["_offparse_stats"] = stats
        for name in stat_calls.BEFORE_SPIDER:
            vars(self)[name] = _on_reactor(loop, name, getattr(stats, name))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._offparse_stats)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._offparse_stats, name)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop(name, None)
        setattr(self._offparse_stats, name, value)

    def __str__(self) -> str:
        return str(self._offparse_stats)


def _on_reactor(loop: Loop, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    before_spider = stat_calls.BEFORE_SPIDER[name]

    # Scrapy itself comes through here several times for every link.
    def call(*args: Any, **kwargs: Any) -> Any:
        warns = "spider" in kwargs or len(args) > before_spider
        if not warns and not _job.running:
            return method(*args, **kwargs)
        bound = partial(method, *args, **kwargs)
        if warns:
            caller = sys._getframe(1)
            bound = partial(effects.call_from, bound, caller.f_code.co_filename, caller.f_lineno)
        if not _job.running:
            return bound()
        if name in stat_calls.METHODS and not (warns and effects.are_warnings_errors()):
            return loop.callFromThread(bound)
        return _ask(loop, bound, copies=name == "get_stats")

    return call


def _ask(loop: Loop, call: partial[Any], *, copies: bool) -> Any:
    answer: Future[Any] = Future()

    def respond() -> None:
        try:
            result = call()
            # The reactor goes on adding keys to the dict that get_stats() returns.
            answer.set_result(dict(result) if copies else result)
        except Exception as error:  # raised again in the thread that asked
            answer.set_exception(error)

    loop.callFromThread(respond)
    return answer.result()
