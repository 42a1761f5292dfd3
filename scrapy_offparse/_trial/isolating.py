"""The settings that keep a trial away from the user's stores, and a replay off the network."""

from __future__ import annotations

import os
from typing import IO, Any

from scrapy.dupefilters import RFPDupeFilter
from scrapy.extensions.feedexport import FileFeedStorage
from scrapy.extensions.throttle import AutoThrottle
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, Settings, default_settings
from scrapy.utils.misc import load_object

from scrapy_offparse._marks import on_reactor
from scrapy_offparse._trial.model import AUTO, THREAD, CrawlSpec

_NO_WRITING = (
    *("HTTPCACHE_ENABLED", "JOBDIR", "LOG_FILE", "MEMUSAGE_ENABLED", "REMOTE_CONTROL_ENABLED"),
    *("STATSMAILER_RCPTS", "TELNETCONSOLE_ENABLED"),
)
_NO_STORES = ("FEEDS", "ITEM_PIPELINES", "ITEM_PIPELINES_BASE")
# Replacements for these tend to keep their state in Redis or the like.
_BUILT_IN_ONLY = ("DUPEFILTER_CLASS", "ITEM_PROCESSOR", "SCHEDULER", "STATS_CLASS")
_OFFLINE: dict[str, Any] = {
    "AUTOTHROTTLE_ENABLED": False,
    "DOWNLOADER": default_settings.DOWNLOADER,
    "DOWNLOAD_DELAY": 0,
    "FEED_STORAGES": {"null": f"{__name__}.NullStorage"},
    "FEED_URI_PARAMS": None,
    # What robots.txt forbade is in the recording, as the error that it caused.
    "ROBOTSTXT_OBEY": False,
}


class LeftOutPipeline:
    """Keeps the pipelines after it on the reactor, as the one that it replaces would."""

    @on_reactor
    def process_item(self, item: Any) -> Any:
        return item


class ProjectsOwnFilter(RFPDupeFilter):
    """Replaces a custom scheduler or filter, and like those keeps requests from being sifted."""


class NullStorage(FileFeedStorage):
    def open(self, spider: object) -> IO[bytes]:
        return open(os.devnull, "wb")


def force(settings: BaseSettings, values: dict[str, Any]) -> None:
    settings.setdict(values, priority=max(SETTINGS_PRIORITIES.values()) + 1000)


def pin(settings: BaseSettings, spec: CrawlSpec) -> None:
    """Fix what is read before add-ons run: by logging, and by the spider's from_crawler."""
    force(settings, dict.fromkeys(_NO_WRITING))
    force(settings, {"OFFPARSE_ENABLED": spec.mode in (THREAD, AUTO)})
    if spec.mode in (THREAD, AUTO):
        force(settings, {"OFFPARSE_POOL": spec.mode})
    if spec.mode == AUTO:
        # By itself, it would start no worker for so short a crawl.
        force(settings, {"OFFPARSE_MIN_SIZE": 0})


def isolate(settings: Settings, spec: CrawlSpec) -> list[dict[str, str]]:
    """Turn off whatever stores things, and return the extensions among it."""
    # Again, since add-ons change dictionaries in place, whatever their priority.
    pin(settings, spec)
    force(settings, {"FEED_URI": None, **{name: {} for name in _NO_STORES}})
    for name in _BUILT_IN_ONLY:
        if not _is_built_in(settings[name]):
            force(settings, {name: getattr(default_settings, name)})
    asked_for = BaseSettings(spec.settings).getdict("EXTENSIONS")
    listed = settings.getdict("EXTENSIONS")
    off = [k for k, n in listed.items() if n is not None and k not in asked_for and _may_store(k)]
    force(settings, {"EXTENSIONS": {key: listed[key] for key in listed if key not in off}})
    reason = "may store something. To keep it on, name it in -s EXTENSIONS"
    return [{"kind": "extension", "name": name_of(key), "reason": reason} for key in off]


def for_replay(settings: Settings, objection_to: Any, left_out: list[Any]) -> dict[str, Any]:
    """What replaces the project's settings: only harmless pipelines, and feeds that go nowhere."""
    listed = settings.getdict("ITEM_PIPELINES_BASE") | settings.getdict("ITEM_PIPELINES")
    off = {name_of(key) for key, order in listed.items() if order is None}
    pipelines, feeds = {}, {}
    for key in (key for key in listed if name_of(key) not in off):
        if reason := objection_to(name := name_of(key), key):
            left_out.append({"kind": "pipeline", "name": name, "reason": reason})
        stand_in = type(name.rpartition(".")[2], (LeftOutPipeline,), {"__module__": __name__})
        pipelines[stand_in if reason else key] = listed[key]

    for number, (uri, options) in enumerate(settings.getdict("FEEDS").items(), start=1):
        form = options.get("format") or os.path.splitext(uri)[1][1:]
        parts = [settings.getdict("FEED_EXPORTERS").get(form), options.get("item_filter")]
        if all(map(_is_built_in, filter(None, [*parts, *options.get("postprocessing", ())]))):
            feeds[f"null://{number}/%(batch_id)d"] = {**options, "format": form, "uri_params": None}
        else:  # not named by its address, which may hold a password
            reason = "uses code that isn't Scrapy's"
            left_out.append({"kind": "feed", "name": f"feed {number} ({form})", "reason": reason})

    values = {**_OFFLINE, "ITEM_PIPELINES": pipelines, "FEEDS": feeds}
    values["DOWNLOAD_HANDLERS"] = dict.fromkeys(settings.getwithbase("DOWNLOAD_HANDLERS"))
    values |= {name: 0 for name in settings if name.startswith("CLOSESPIDER_")}
    if not all(_is_built_in(settings[name]) for name in ("SCHEDULER", "DUPEFILTER_CLASS")):
        values["DUPEFILTER_CLASS"] = name_of(ProjectsOwnFilter)
    return values


def _may_store(extension: Any) -> bool:
    is_known = name_of(extension).startswith(("scrapy.", "scrapy_offparse."))
    # A project's own throttle is part of its politeness.
    return not is_known and AutoThrottle not in getattr(load_object(extension), "__mro__", ())


def _is_built_in(component: Any) -> bool:
    return name_of(component).startswith("scrapy.")


def name_of(part: Any) -> str:
    return part if isinstance(part, str) else f"{part.__module__}.{part.__qualname__}"
