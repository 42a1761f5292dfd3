"""Stops a generator that could tell that the spider middlewares don't run at its yields."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from scrapy import Request
from scrapy.http import Response

from scrapy_offparse._guards.output.references import are_held
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._links.following import Draft
from scrapy_offparse._reasons import Cause


def guarded(
    outputs: Iterator[Any], response: Response, *, users_hooks: bool, is_marked: bool
) -> Iterator[Any]:
    """Scrapy's own hooks see only requests, and change only their meta, headers and priority."""
    cause, seen = Cause.ORDER if users_hooks else Cause.NEEDS_HOOKS, None
    while box := list(islice(outputs, 1)):
        if type(box[0]) is not Draft and (users_hooks or isinstance(box[0], Request)):
            now = _for_hooks(response, users_hooks)
            if seen not in (None, now):
                break
            seen = now
            if not is_marked and are_held(box, is_deep=users_hooks, relayed_by=outputs):
                refuse(cause, "keeps what it has yielded, and a spider middleware may change that")
        yield box.pop()
    if seen not in (None, _for_hooks(response, users_hooks)):
        refuse(cause, "changes its response between yields, and a spider middleware may read that")


def _for_hooks(response: Response, users_hooks: bool) -> object:
    if users_hooks:
        return [*map(id, response.meta.values())], [*response.meta], {**response.headers}
    return response.meta.get("depth"), response.headers.getlist("Referrer-Policy")
