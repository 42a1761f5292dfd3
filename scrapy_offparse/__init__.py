"""Parse pages and run Scrapy callbacks off the reactor, with unchanged output."""

from scrapy_offparse._dispatch.callbacks import in_worker, on_reactor
from scrapy_offparse.addon import Addon
from scrapy_offparse.errors import OffparseError, TransferError, WorkerCrashed, WorkerTimeout
from scrapy_offparse.linkextractor import FastLinkExtractor
from scrapy_offparse.middleware import OffloadMiddleware
from scrapy_offparse.spider import OffloadSpider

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
