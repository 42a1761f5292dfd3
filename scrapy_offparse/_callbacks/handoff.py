"""Takes a callback over at the last moment, when every spider middleware has had its say.

The real request is never touched: it is what JOBDIR and scrapy-redis serialise.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.utils.misc import warn_on_generator_with_return_value

from scrapy_offparse._compat import engine, requests, spiders
from scrapy_offparse._reasons import Reason
from scrapy_offparse._stages import Callback, find


@dataclass(slots=True)
class Page:
    """A response on its way through its callback."""

    callback: Callback
    response: Response
    late_depth: bool
    """Whether DepthMiddleware sets ``meta["depth"]`` between the call and its first output."""
    request_id: int | None
    """The parent of the requests that it yields, where Scrapy has ids."""
    reason: Reason | None = None
    """Why it runs on the reactor, once that is known."""
    plan: Any = None
    trip: Any = None
    """Which of its stages went to a worker, and what came of that."""
    ticket: int = 0
    """Its place among its callback's jobs."""
    check: Any = None
    """What follows its run on the reactor, to compare that with the trip."""


class HandOff:
    def __init__(self, spider: Spider, start: Callable[[Page], Any]) -> None:
        """``start`` is called in place of each callback."""
        self.spider, self._start = spider, start
        others = engine.spider_middlewares(spider.crawler)
        self._sets_depth = any(isinstance(each, DepthMiddleware) for each in others)
        self._inspected: set[Hashable] = set()
        engine.add_last_input_hook(spider.crawler, self._take_over)

    def _take_over(self, response: Response) -> None:
        if (request := response.request) is not None:
            detour: Any = _Detour(request, _Start(self._call, request))
            response.request = detour

    def _call(self, request: Request, response: Response) -> Any:
        response.request = request
        callback = find(self.spider, request)
        if callback.key not in self._inspected:
            self._inspected.add(callback.key)
            warn_on_generator_with_return_value(self.spider, callback.entry)
        late_depth = self._sets_depth and "depth" not in request.meta
        return self._start(Page(callback, response, late_depth, requests.id_of(request)))


class _Start(partial[Any]):
    def __str__(self) -> str:
        """Scrapy's warnings name the callback."""
        (request,) = self.args
        return str(request.callback or spiders.default_callback(self.func.__self__.spider))  # type: ignore[attr-defined]


class _Detour:
    """Is ``response.request`` for the moment until Scrapy takes the callback from it."""

    def __init__(self, request: Request, callback: _Start) -> None:
        self._request, self.callback = request, callback
        self.cb_kwargs: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)
