"""Parse pages and run Scrapy callbacks off the reactor, with unchanged output."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scrapy_offparse._marks import in_worker, on_reactor
    from scrapy_offparse.addon import Addon
    from scrapy_offparse.errors import OffparseError, TransferError, WorkerCrashed, WorkerTimeout
    from scrapy_offparse.linkextractor import FastLinkExtractor
    from scrapy_offparse.middleware import OffloadMiddleware
    from scrapy_offparse.spider import OffloadSpider

__version__ = "0.4.0"

__all__ = [
    "Addon",
    "FastLinkExtractor",
    "OffloadMiddleware",
    "OffloadSpider",
    "OffparseError",
    "TransferError",
    "WorkerCrashed",
    "WorkerTimeout",
    "in_worker",
    "on_reactor",
]

# Every `scrapy` command imports this package, also in projects that don't use it.
_HOMES = {
    "Addon": "addon",
    "FastLinkExtractor": "linkextractor",
    "OffloadMiddleware": "middleware",
    "OffloadSpider": "spider",
    **dict.fromkeys(("OffparseError", "TransferError", "WorkerCrashed", "WorkerTimeout"), "errors"),
    **dict.fromkeys(("in_worker", "on_reactor"), "_marks"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _HOMES.values():
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
