"""Scrapy's referrer for each of a page's requests, worked out once for each host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.spidermiddlewares.referer import DefaultReferrerPolicy, RefererMiddleware

from scrapy_offparse._compat.patches import Route

Step = Callable[[Request, Response], Request | None]
_POLICY = b"Referrer-Policy"
_ROUTE = Route(
    f"{RefererMiddleware.__module__}:RefererMiddleware get_processed_request policy",
    f"{RefererMiddleware.__module__}:DefaultReferrerPolicy referrer",
    through=("scrapy.spidermiddlewares",),
)


def step_of(middleware: Any) -> Step:
    """What one of Scrapy's spider middlewares does with a request. For one response only."""
    step: Step = middleware.get_processed_request
    if type(middleware) is not RefererMiddleware or not _is_stock(middleware):
        return step
    known: dict[object, bytes | None] = {}

    def remembering(request: Request, response: Response) -> Request | None:
        url, headers = request.url, request.headers
        end = url.find("/", len("https://"))
        is_usual = end > 0 and url.startswith(("http://", "https://")) and not headers
        if not is_usual or "referrer_policy" in request.meta or _POLICY in response.headers:
            return step(request, response)
        if (key := (url[:end], response.url)) not in known:
            step(request, response)
            known[key] = headers.get("Referer")
        elif (referrer := known[key]) is not None:
            headers[b"Referer"] = referrer
        return request

    return remembering


def _is_stock(middleware: Any) -> bool:
    """The default policy looks at nothing in a request's URL but its scheme."""
    is_default = getattr(middleware, "default_policy", None) is DefaultReferrerPolicy
    return (
        is_default
        and vars(middleware).keys().isdisjoint(vars(RefererMiddleware))
        and _ROUTE.is_stock()
    )
