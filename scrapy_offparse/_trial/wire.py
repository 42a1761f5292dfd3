"""What the network costs the reactor: measured during the download, and spent again in a replay."""

from __future__ import annotations

import time
import traceback
from types import FrameType

from scrapy_offparse._trial.model import DOWNLOADS, SCRAPY, Part
from scrapy_offparse._trial.sampler import Sampler

_NETWORK = (
    *("scrapy.core.downloader.", "twisted.web.", "twisted.internet.tcp", "twisted.protocols."),
    *("httpx", "httpcore", "aiohttp"),
)
# A replay does their work for real, though the arrival of a page may set it off.
_REPLAYED = ("scrapy.core.", "scrapy.downloadermiddlewares.", "scrapy_offparse.", "importlib")


class Wire:
    def __init__(self) -> None:
        self._sampler = Sampler(_part_of)
        self._sampler.start()
        self._began = time.thread_time()

    def stop(self) -> float:
        """Returns the seconds since it was made."""
        return self._sampler.stop().get(DOWNLOADS, 0) * (time.thread_time() - self._began)


def spend(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def _part_of(innermost: FrameType) -> Part:
    for frame, _ in traceback.walk_stack(innermost):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_NETWORK) and module != "scrapy.core.downloader.middleware":
            return DOWNLOADS
        if module.startswith(_REPLAYED):
            break
    return SCRAPY
