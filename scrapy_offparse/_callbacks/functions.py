"""Runs one function in a pool: for ``OffloadSpider.offload()``, and for a marked pipeline."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from scrapy import Spider
from scrapy.http import Response

from scrapy_offparse._compat.http import size_of
from scrapy_offparse._config import THREAD, Config
from scrapy_offparse._recording import call_pipeline
from scrapy_offparse._stages import LaterStage, Stage, describe, opted_out
from scrapy_offparse._stats import Reporter
from scrapy_offparse._trees.prebuilding import Trees


class Functions:
    def __init__(self, config: Config, trees: Trees, reporter: Reporter) -> None:
        self._config = config
        self._trees = trees
        self._reporter = reporter
        self.in_worker: Callable[..., Awaitable[list[Any] | None]] | None = None
        """Gives a function's result, alone in a list, unless no worker has run it."""

    async def offload(
        self, spider: Spider, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        response = args[0] if args and isinstance(args[0], Response) else None
        if self._config.is_debugging or opted_out(response.request if response else None):
            return call_whole(function, args, kwargs)
        known = describe(spider, function)
        name = getattr(function, "__qualname__", known.name)
        stage, rest = (
            Stage(function, function, name, ("offload", known.key)),
            args[bool(response) :],
        )
        if self.in_worker and (result := await self.in_worker(stage, response, rest, kwargs)):
            return result[0]
        if response:
            await self._trees.build(stage.key, response.request, response)
        return await self._here(size_of(response), function, args, kwargs)

    async def process_item(self, stage: LaterStage, arguments: tuple[Any, ...]) -> Any:
        """For a pipeline that is marked ``@in_worker``."""
        arguments = (stage.entry, *arguments)
        if self._config.is_debugging:
            return call_pipeline(*arguments)
        if self.in_worker and (result := await self.in_worker(stage, None, arguments, {})):
            return result[0]
        return await self._here(0, call_pipeline, arguments, {})

    async def _here(self, size: int, function: Any, args: Any, kwargs: Any) -> Any:
        if self._config.pool != THREAD:  # nobody has said that it is thread-safe
            return call_whole(function, args, kwargs)
        self._reporter.count("functions/thread")
        return await self._trees.in_thread(size, call_whole, function, args, kwargs)


def call_whole(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    return list(result) if inspect.isgenerator(result) else result
