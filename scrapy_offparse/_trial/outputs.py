"""Keeps a lap's output by page, as text that another process can compare.

Requests count as they leave the spider middlewares, and items as they leave the pipelines.
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_offparse._guards.output.flatten import ADDRESS, flatten
from scrapy_offparse._trial.model import DROPPED, FlatOutput, RecordedPage
from scrapy_offparse._trial.recording import NUMBER, UNKNOWN

_IN_PIPELINES = FlatOutput("item", {})


class Outputs:
    def __init__(
        self,
        crawler: Crawler,
        pages: dict[int, RecordedPage],
        fingerprint: Callable[[Request], bytes],
    ) -> None:
        self._signals = crawler.signals
        self._pages = pages
        self._fingerprint = fingerprint
        self._called_at: dict[int, float] = {}
        self._receivers: dict[object, Any] = {
            signals.item_scraped: self._on_item,
            signals.item_dropped: self._on_drop,
            signals.item_error: self._on_error,
        }
        for signal, receiver in self._receivers.items():
            self._signals.connect(receiver, signal)

    def close(self) -> None:
        for signal, receiver in self._receivers.items():
            self._signals.disconnect(receiver, signal)

    def calling(self, response: Response) -> None:
        self._called_at[response.meta.get(NUMBER, UNKNOWN)] = time.thread_time()

    async def keep(self, response: Response, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        # The callback runs to its end before any output moves on. Callbacks that share state then
        # have a definite order, which a stock replay can repeat.
        drained, error = [], None
        try:
            async for output in outputs:
                drained.append(output)
        except Exception as raised:  # whatever a callback raises is output; raised again below
            error = raised
        page = self._finish(response)
        page.outputs[:0] = [self._leaving(output) for output in drained if output is not None]
        for output in drained:
            yield output
        if error is not None:
            self.failed(response, error)
            raise error

    def failed(self, response: Response, error: Exception) -> None:
        outputs = self._finish(response).outputs
        if (flat := _error(error)) not in outputs:
            outputs.append(flat)

    def latest(self, number: int, default: RecordedPage) -> RecordedPage:
        """Move a page to the end of the order, and return it."""
        self._pages[number] = self._pages.pop(number, default)
        return self._pages[number]

    def _finish(self, response: Response) -> RecordedPage:
        number = response.meta.get(NUMBER, UNKNOWN)
        if number not in self._called_at and number in self._pages:
            return self._pages[number]
        page = self.latest(number, RecordedPage(response.url, "unknown"))
        if number in self._called_at:
            page.cpu_seconds = time.thread_time() - self._called_at.pop(number)
        return page

    def _leaving(self, output: Any) -> FlatOutput:
        if not isinstance(output, Request):
            return _IN_PIPELINES
        fingerprint = None if output.dont_filter else self._fingerprint(output)
        return FlatOutput("request", _fields(output), fingerprint)

    def _on_item(self, item: Any, response: Any) -> None:
        self._settle(response, _fields(item))

    def _on_drop(self, response: Any, exception: Exception) -> None:
        self._settle(response, {DROPPED: _error(exception).fields["message"]})

    def _on_error(self, response: Any, failure: Any) -> None:
        self._settle(response, {"(failed)": ": ".join(_error(failure.value).fields.values())})

    def _settle(self, response: Any, fields: dict[str, str]) -> None:
        """``response`` is a failure for an errback's item, and None for one from ``start()``."""
        request = getattr(response, "request", None)
        if page := request and self._pages.get(request.meta.get(NUMBER)):
            waiting = (n for n, output in enumerate(page.outputs) if output is _IN_PIPELINES)
            place = next(waiting, len(page.outputs))
            page.outputs[place : place + 1] = [FlatOutput("item", fields)]


def _fields(output: Any) -> dict[str, str]:
    return {path: text for path, text in flatten(output) if not path.endswith(NUMBER)}


def _error(error: BaseException) -> FlatOutput:
    message = ADDRESS.sub("", str(getattr(error, "reason", error)))
    return FlatOutput("error", {"(type)": type(error).__name__, "message": message})
