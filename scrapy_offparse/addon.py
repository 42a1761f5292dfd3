"""The add-on."""

from __future__ import annotations

from scrapy.settings import BaseSettings

from scrapy_offparse._setup import priority_of
from scrapy_offparse.middleware import OffloadMiddleware

PRIORITY = 543


class Addon:
    """Enables `OffloadMiddleware`, unless the project has an entry for it of its own."""

    def update_settings(self, settings: BaseSettings) -> None:
        if priority_of(OffloadMiddleware, settings) is None:
            settings.setdefault_in_component_priority_dict(
                "DOWNLOADER_MIDDLEWARES", OffloadMiddleware, PRIORITY
            )
