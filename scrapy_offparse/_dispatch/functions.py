"""Does what ``OffloadSpider.offload()`` promises."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from scrapy import Spider
from scrapy.http import Response

from scrapy_offparse._dispatch.callbacks import describe
from scrapy_offparse._dispatch.offloader import Offloader
from scrapy_offparse._dispatch.placement import opted_out
from scrapy_offparse._dispatch.trips import call_in_process, transfer_error
from scrapy_offparse._process.wire.messages import Refused


async def offload(
    offloader: Offloader, spider: Spider, function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    response = args[0] if args and isinstance(args[0], Response) else None
    if offloader.placement.debugging or opted_out(response.request if response else None):
        return call_whole(function, args, kwargs)
    described = describe(spider, function)
    key, name = ("offload", described.key), getattr(function, "__qualname__", described.name)
    rest = args[1:] if response else args
    outcome = await call_in_process(
        offloader, key, name, function, response, rest, kwargs, vouched=True
    )
    if isinstance(outcome, list):
        offloader.ledger.count("functions/process")
        return outcome[0]
    # An edited tree exists only here, so a thread has to do.
    if isinstance(outcome, Refused) and not outcome.excusable:
        raise transfer_error(name, outcome.reason, "Call it without self.offload().")
    if response:
        await offloader.build_tree(key, response.request, response)
    offloader.ledger.count("functions/thread")
    size = len(response.body) if response else 0
    return await offloader.in_thread(size, call_whole, function, args, kwargs)


def call_whole(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    return list(result) if inspect.isgenerator(result) else result
