"""Checks how a project has enabled us, and says what is wrong with it."""

from __future__ import annotations

import inspect
import logging
from typing import Any

from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from scrapy_offparse._config import AUTO, PROCESS, SETTINGS, Config, is_enabled, unknown_settings
from scrapy_offparse._stats import Reporter
from scrapy_offparse.errors import OffparseError

MIDDLEWARE = "scrapy_offparse.OffloadMiddleware"
ADDON_LINE = 'ADDONS = {"scrapy_offparse.Addon": 500}'


def has_mixin(crawler: Crawler) -> bool:
    cls = type(crawler.spider) if crawler.spider else crawler.spidercls
    return issubclass(cls, load_object("scrapy_offparse.OffloadSpider"))


def takes_callbacks(crawler: Crawler, config: Config, reporter: Reporter) -> bool:
    if has_mixin(crawler):
        return True
    addon, name = load_object("scrapy_offparse.Addon"), crawler.spidercls.__name__
    if config.pool == AUTO and not any(isinstance(each, addon) for each in crawler.addons.addons):
        raise OffparseError(
            f'OFFPARSE_POOL is "auto", but the add-on is missing. Add {ADDON_LINE} to the settings.'
        )
    if config.pool == PROCESS:
        message = (
            'OFFPARSE_POOL is "process", but %s does not hand its callbacks over, so only its '
            'pages are parsed, in threads. Make it a subclass of OffloadSpider, or choose "auto".'
        )
        reporter.say(logging.WARNING, message, name)
    return config.pool == AUTO


def warn_of_unknown_settings(settings: BaseSettings, reporter: Reporter) -> None:
    for name in unknown_settings(settings):
        message = "%s is not a setting, and has no effect. The settings are %s."
        reporter.say(logging.WARNING, message, name, ", ".join(SETTINGS))


def sees_compressed(settings: BaseSettings, reporter: Reporter) -> bool:
    ours = priority_of(load_object(MIDDLEWARE), settings) or 0
    decompression = priority_of(HttpCompressionMiddleware, settings)
    if decompression is None or ours < decompression:
        return False
    message = (
        "OffloadMiddleware has priority %s, so it sees pages before they are decompressed "
        "(%s) and can't parse those. Give it 543."
    )
    reporter.say(logging.WARNING, message, ours, decompression)
    return True


class MiddlewareCheck:
    """An extension that only checks, once the settings are final, that the middleware is on."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> None:
        if problem := missing_middleware(crawler):
            raise OffparseError(problem)
        raise NotConfigured


def missing_middleware(crawler: Crawler) -> str | None:
    settings = crawler.settings
    if not is_enabled(settings) or priority_of(load_object(MIDDLEWARE), settings) is not None:
        return None
    return (
        f"{crawler.spidercls.__name__} is an OffloadSpider, but the middleware is missing. "
        f'Add DOWNLOADER_MIDDLEWARES = {{"{MIDDLEWARE}": 543}} to the settings, or set '
        "OFFPARSE_ENABLED = False."
    )


def priority_of(cls: type, settings: BaseSettings) -> Any:
    """The priority of a downloader middleware or a subclass of it. None if it is not enabled."""
    priorities: dict[Any, Any] = {}
    for name in ("DOWNLOADER_MIDDLEWARES_BASE", "DOWNLOADER_MIDDLEWARES"):
        for path, priority in settings.getdict(name).items():
            try:
                priorities[load_object(path)] = priority
            except (ImportError, NameError, TypeError, ValueError):
                continue  # Scrapy reports it, or the entry only disables something
    matches = (p for c, p in priorities.items() if inspect.isclass(c) and issubclass(c, cls))
    return next((priority for priority in matches if priority is not None), None)
