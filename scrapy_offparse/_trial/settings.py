"""The settings that keep a trial away from the user's stores, and a replay off the network."""

from __future__ import annotations

from typing import Any

from scrapy.extensions.throttle import AutoThrottle
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, Settings, default_settings
from scrapy.utils.misc import load_object

from scrapy_offparse._trial.hooks import path_of
from scrapy_offparse._trial.model import POOLS, CrawlSpec

_ABOVE_ALL = max(SETTINGS_PRIORITIES.values()) + 1000

_NO_WRITING: dict[str, Any] = {
    "HTTPCACHE_ENABLED": False,
    "JOBDIR": None,
    "LOG_FILE": None,
    "MEMUSAGE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "STATSMAILER_RCPTS": [],
    "TELNETCONSOLE_ENABLED": False,
}

_NO_STORES: dict[str, Any] = {
    "FEEDS": {},
    "FEED_URI": None,
    "ITEM_PIPELINES": {},
    "ITEM_PIPELINES_BASE": {},
}

# Replacements for these tend to keep their state in Redis or the like.
_BUILT_IN_ONLY = (
    "DUPEFILTER_CLASS",
    "ITEM_PROCESSOR",
    "SCHEDULER_MEMORY_QUEUE",
    "SCHEDULER_PRIORITY_QUEUE",
    "SCHEDULER_START_MEMORY_QUEUE",
    "STATS_CLASS",
)

_OFFLINE: dict[str, Any] = {
    "AUTOTHROTTLE_ENABLED": False,
    "CLOSESPIDER_ERRORCOUNT": 0,
    "CLOSESPIDER_ITEMCOUNT": 0,
    "CLOSESPIDER_PAGECOUNT": 0,
    "CLOSESPIDER_PAGECOUNT_NO_ITEM": 0,
    "CLOSESPIDER_TIMEOUT": 0,
    "CLOSESPIDER_TIMEOUT_NO_ITEM": 0,
    "DOWNLOADER": default_settings.DOWNLOADER,
    "DOWNLOAD_DELAY": 0,
    # What robots.txt forbade is in the recording, as the error that it caused.
    "ROBOTSTXT_OBEY": False,
}


def force(settings: BaseSettings, values: dict[str, Any]) -> None:
    settings.setdict(values, priority=_ABOVE_ALL)


def pin(settings: BaseSettings, spec: CrawlSpec) -> None:
    """Fix what is read before add-ons run: by logging, and by the spider's from_crawler."""
    force(settings, {**_NO_WRITING, "OFFPARSE_ENABLED": spec.mode in POOLS})
    if spec.mode in POOLS:
        force(settings, {"OFFPARSE_POOL": spec.mode})


def isolate(settings: Settings, spec: CrawlSpec, scheduler: type) -> list[str]:
    """Turn off whatever stores things, and return the names of the extensions among it."""
    # Again, since add-ons change dictionaries in place, whatever their priority.
    pin(settings, spec)
    force(settings, {**_NO_STORES, "SCHEDULER": path_of(scheduler)})
    for name in _BUILT_IN_ONLY:
        if settings[name] and not is_built_in(settings[name]):
            force(settings, {name: getattr(default_settings, name)})

    asked_for = BaseSettings(spec.options.settings).getdict("EXTENSIONS")
    extensions = settings.getdict("EXTENSIONS")
    off = [
        key
        for key, order in extensions.items()
        if order is not None and key not in asked_for and not _is_harmless(key)
    ]
    force(settings, {"EXTENSIONS": {k: v for k, v in extensions.items() if k not in off}})
    return [name_of(key) for key in off]


def go_offline(settings: Settings) -> None:
    force(settings, _OFFLINE)
    force(settings, {"DOWNLOAD_HANDLERS": dict.fromkeys(settings.getwithbase("DOWNLOAD_HANDLERS"))})


def _is_harmless(extension: Any) -> bool:
    if is_built_in(extension) or name_of(extension).startswith("scrapy_offparse."):
        return True
    # A project's own throttle is part of its politeness.
    loaded = load_object(extension)
    return isinstance(loaded, type) and issubclass(loaded, AutoThrottle)


def is_built_in(component: Any) -> bool:
    return name_of(component).startswith("scrapy.")


def name_of(component: Any) -> str:
    return component if isinstance(component, str) else path_of(component)
