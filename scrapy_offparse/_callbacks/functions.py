"""Runs a single function in a pool: for ``OffloadSpider.offload()``, and for a page's links."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from scrapy import Spider
from scrapy.http import Response

from scrapy_offparse._callbacks.in_thread import InThread
from scrapy_offparse._callbacks.stages import Stage, describe
from scrapy_offparse._config import THREAD, Config
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._reasons import Reason
from scrapy_offparse._recording import call_pipeline
from scrapy_offparse._stats import Reporter
from scrapy_offparse._workers.checks.held import Held
from scrapy_offparse._workers.policy import opted_out
from scrapy_offparse._workers.pools import Workers
from scrapy_offparse._workers.sending.commit import Conflict
from scrapy_offparse._workers.wire.messages import Refused
from scrapy_offparse._workers.work import Accepted, Finished, Stale, Work
from scrapy_offparse.errors import TransferError


class Functions:
    def __init__(
        self, config: Config, workers: Workers, threads: InThread, reporter: Reporter
    ) -> None:
        self._config = config
        self._workers = workers
        self._threads = threads
        self._reporter = reporter

    async def offload(
        self, spider: Spider, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        response = args[0] if args and isinstance(args[0], Response) else None
        if self._config.is_debugging or opted_out(response.request if response else None):
            return call_whole(function, args, kwargs)
        stage = describe(spider, function)
        stage.key, stage.name = (
            ("offload", stage.key),
            getattr(function, "__qualname__", stage.name),
        )
        rest = args[1:] if response else args
        outcome = await self.in_worker(stage, response, rest, kwargs, is_marked=True)
        if isinstance(outcome, list):
            self._reporter.count("functions/process")
            return outcome[0]
        if isinstance(outcome, Refused) and not outcome.reason.is_no_error:
            raise transfer_error(stage.name, outcome.reason, "Call it without self.offload().")
        if response:
            await self._threads.build_tree(stage.key, response.request, response)
        if self._config.pool != THREAD:  # nobody has said that it is thread-safe
            return call_whole(function, args, kwargs)
        self._reporter.count("functions/thread")
        size = len(response.body) if response else 0
        return await self._threads.call(size, call_whole, function, args, kwargs)

    async def process_item(self, stage: Stage, arguments: tuple[Any, ...]) -> Any:
        """For a pipeline that is marked ``@in_worker``."""
        job = Stage(SPIDER, call_pipeline, None, stage.name, stage.key)
        arguments = (stage.entry, *arguments)
        if self._config.is_debugging:
            return call_pipeline(*arguments)
        outcome = await self.in_worker(job, None, arguments, {}, is_marked=True, owned=stage)
        if isinstance(outcome, list):
            self._reporter.count("functions/process")
            return outcome[0]
        if isinstance(outcome, Refused) and not outcome.reason.is_no_error:
            raise transfer_error(stage.name, outcome.reason, "Remove @in_worker from it.")
        if self._config.pool != THREAD:
            return call_pipeline(*arguments)
        self._reporter.count("functions/thread")
        return await self._threads.call(0, call_pipeline, *arguments)

    async def in_worker(
        self,
        stage: Stage,
        response: Response | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        is_marked: bool,
        owned: Stage | None = None,
    ) -> list[Any] | Conflict | Refused | None:
        """A function's result, alone in a list. It runs ``owned``, a stage that may write."""
        if not self._workers.are_possible or not self._workers.start(is_marked=is_marked):
            return None
        cache = self._workers.cache(
            stage.key, [stage, owned] if owned else [stage], (), is_marked=is_marked
        )
        work = Work(stage.name, cache, stage.entry, response, args, kwargs, may_write=bool(owned))
        finished = await self._workers.send(work)
        outcome = finished.settle() if isinstance(finished, Finished) else finished
        assert not isinstance(outcome, Held)
        if isinstance(outcome, Stale):
            return outcome.renew()
        if not isinstance(outcome, Accepted):
            return outcome
        outcome.done.rows.restore(outcome.done.recording, fingerprints=False)
        return list(outcome.done.recording.play())


def call_whole(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    return list(result) if inspect.isgenerator(result) else result


def transfer_error(name: str, reason: Reason, advice: str) -> TransferError:
    return TransferError(f"{name} {reason}, so it can't run in a worker process. {advice}")
