"""Sends an item's signal without a task for each receiver."""

from __future__ import annotations

import asyncio
import dis
import inspect
import logging
from collections.abc import Awaitable, Generator
from contextvars import Context, copy_context
from functools import lru_cache
from types import CodeType
from typing import Any

from pydispatch.robustapply import robustApply
from scrapy import signals
from scrapy.crawler import Crawler

from scrapy_offparse._compat import loops, output, scheduling
from scrapy_offparse._savings.stepping import Stepped

_SIGNALS = (signals.item_scraped, signals.item_dropped, signals.item_error)
_AWAITS = frozenset({"GET_AWAITABLE", "GET_AITER"})
_scrapys_logger = logging.getLogger("scrapy.utils.signal")


def may_wait(function: Any) -> bool:
    """Whether its code shows that. A plain function may still return something to wait for."""
    if hasattr(function, "__wrapped__"):
        function = inspect.unwrap(function)
    code = getattr(function, "__code__", None)
    return code is None or _waits(code)


@lru_cache(maxsize=256)
def _waits(code: CodeType) -> bool:
    awaits = any(step.opname in _AWAITS for step in dis.get_instructions(code))
    needs_a_task = "current_task" in code.co_names  # to cancel it, say
    return awaits or needs_a_task or bool(code.co_flags & inspect.CO_GENERATOR)


class ItemSignals:
    """Stands for the crawler's signal manager, in the scraper."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._manager = crawler, crawler.signals
        self.are_put_off = False
        """Whether the caller will be stopped with a `Sending`, for its driver to send."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def may_wait(self) -> bool:
        receivers = (each for signal in _SIGNALS for each in self._receivers(signal))
        return "send_catch_log_async" in vars(self._manager) or any(map(may_wait, receivers))

    def _receivers(self, signal: object) -> list[Any]:
        return scheduling.receivers(self._crawler, signal)

    def send_catch_log_async(self, signal: object, **named: Any) -> Awaitable[Any]:
        # In a loop that a pipeline has just nested, the caller may be any other task.
        can_stop = self.are_put_off and loops.is_known()
        if not can_stop or not (receivers := self._receivers(signal)):
            return self._manager.send_catch_log_async(signal, **named)
        return Sending(receivers, {"signal": signal, "sender": self._manager.sender, **named})


class Sending:
    __slots__ = ("_named", "_receivers", "_waits")

    def __init__(self, receivers: list[Any], named: dict[str, Any]) -> None:
        self._receivers, self._named = receivers, named
        self._waits: list[asyncio.Future[None]] = []

    def __await__(self) -> Generator[Any, None, None]:
        yield self
        if self._waits:
            yield from asyncio.gather(*self._waits, return_exceptions=True).__await__()

    def send(self) -> None:
        for receiver in self._receivers:
            context = copy_context()
            context.run(self._call, receiver, context)

    def _call(self, receiver: Any, context: Context) -> None:
        try:
            result = robustApply(receiver, **self._named)
            if inspect.iscoroutine(result) and not _waits(result.cr_code):
                next(result.__await__(), None)
            elif result is not None and inspect.isawaitable(result):
                rest = self._await(receiver, output.awaitable(result, receiver))
                self._waits.append(asyncio.ensure_future(Stepped(rest, context)))
        except Exception:
            self._report(receiver)
        except (KeyboardInterrupt, SystemExit):  # asyncio lets these stop the loop
            raise
        except BaseException:  # Scrapy gathers it as a result, which the scraper ignores
            pass

    async def _await(self, receiver: Any, result: Awaitable[Any]) -> None:
        try:
            await result
        except Exception:
            self._report(receiver)

    def _report(self, receiver: Any) -> None:
        _scrapys_logger.exception(
            "Error caught on signal handler: %(receiver)s",
            {"receiver": receiver},
            extra={"spider": self._named.get("spider")},
        )
