"""Which of the project's pipelines and feeds a replay runs, and what stands in for the rest."""

from __future__ import annotations

import os
from typing import IO, Any

from scrapy import Spider
from scrapy.settings import Settings

from scrapy_offparse._marks import on_reactor
from scrapy_offparse._trial.guard import StoreGuard
from scrapy_offparse._trial.model import LeftOut
from scrapy_offparse._trial.settings import is_built_in, name_of


class LeftOutPipeline:
    """Keeps the pipelines after it on the reactor, as the one that it replaces would."""

    @on_reactor
    def process_item(self, item: Any) -> Any:
        return item


class NullStorage:
    def __init__(self, uri: str, *, feed_options: object = None) -> None:
        pass

    def open(self, spider: Spider) -> IO[bytes]:
        return open(os.devnull, "wb")

    def store(self, file: IO[bytes]) -> None:
        file.close()


class Stores:
    def __init__(self, guard: StoreGuard, stopped: dict[str, str], spider: Spider | None) -> None:
        self._guard, self._stopped, self._spider = guard, stopped, spider
        self.left_out: list[LeftOut] = []

    def harmless(self, settings: Settings) -> dict[str, Any]:
        """The settings that replace the project's."""
        return {
            "ITEM_PIPELINES": self._pipelines(settings),
            "FEEDS": self._feeds(settings),
            "FEED_STORAGES": {"null": NullStorage},
            "FEED_URI_PARAMS": None,
        }

    def _pipelines(self, settings: Settings) -> dict[Any, Any]:
        listed = settings.getdict("ITEM_PIPELINES_BASE") | settings.getdict("ITEM_PIPELINES")
        off = {name_of(key) for key, order in listed.items() if order is None}
        pipelines = {}
        for key, order in listed.items():
            if (name := name_of(key)) in off:
                continue
            if not self._admits("pipeline", name, [key]):
                key = type(name.rpartition(".")[2], (LeftOutPipeline,), {})
            pipelines[key] = order
        return pipelines

    def _feeds(self, settings: Settings) -> dict[str, Any]:
        listed = list(settings.getdict("FEEDS").values())
        if settings["FEED_URI"]:
            listed.append({"format": settings["FEED_FORMAT"] or "jsonlines"})
        exporters = settings.getdict("FEED_EXPORTERS")
        feeds = {}
        for number, (uri, options) in enumerate(zip(_uris(settings), listed, strict=True)):
            form = options.get("format") or os.path.splitext(uri)[1][1:]
            parts = [exporters.get(form), options.get("item_filter")]
            parts += options.get("postprocessing") or ()
            own = [part for part in parts if part and not is_built_in(part)]
            # Not by its address, which may hold a password.
            if not own or self._admits("feed", f"feed {number + 1} ({form})", own):
                feeds[f"null://{number}/%(batch_id)d"] = {
                    **options,
                    "format": form,
                    "uri_params": None,
                }
        return feeds

    def _admits(self, kind: str, name: str, parts: list[Any]) -> bool:
        reason = self._stopped.get(name) or self._guard.objection_to(name, parts, self._spider)
        if reason:
            self.left_out.append(LeftOut(kind, name, reason))
        return not reason


def _uris(settings: Settings) -> list[str]:
    return [str(uri) for uri in (*settings.getdict("FEEDS"), settings["FEED_URI"]) if uri]
