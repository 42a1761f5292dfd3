"""Lets a job fill the caches of its scrapy-poet page objects, which then end with it."""

from __future__ import annotations

from collections.abc import Container

from scrapy.http import Response

from scrapy_offparse._compat.http import fields_of
from scrapy_offparse._compat.page_objects import built_from, without_caches
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause


class PageObjects:
    """A watch skips them and takes their ``parts``, so nobody may look at them after the job."""

    def __init__(self, response: Response | None) -> None:
        request = response.request if response else None
        carried = request.cb_kwargs if request else {}
        pages = [
            page for each in carried.values() if response for page in built_from(response, each)
        ]
        self._before = [(page, without_caches(page)) for page in pages]
        self.ids = list(map(id, pages))
        self.parts = [part for page in pages for part in fields_of(page).values()]
        self._routes = [*self.ids, *map(id, (response, request, carried))] if pages else []

    def check(self, referred: Container[int]) -> None:
        """``referred`` has the ids of the sent objects that the job's result leads to."""
        if any(key in referred for key in self._routes):
            refuse(Cause.ORDER, "keeps a page object or passes it on")
        for page, before in self._before:
            now = without_caches(page)
            if now.keys() != before.keys() or any(now[name] is not before[name] for name in now):
                refuse(Cause.ORDER, f"changes an attribute of its {type(page).__name__}")
