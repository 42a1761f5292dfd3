"""Keeps full garbage collections short while crawls run.

With the parse gone, the longest stall is a full collection, and nearly all that it visits are
modules, classes and a project's tables. So what survives one is frozen. Everything is thawed before
it is frozen again, or what has died meanwhile would pile up. No collection is ever added.
"""

from __future__ import annotations

import gc
import os
import time

from scrapy_offparse import _tuning

_FROZEN_BY_PYTHON_ITSELF = 10_000
_LEAST_WORTH_FREEZING = 50_000
_FULL = 2


class _Freezer:
    def __init__(self) -> None:
        self.crawls: set[object] = set()
        self.is_first = True
        self._frozen = 0
        self._since = 0.0

    def freeze(self) -> None:
        gc.freeze()
        self._frozen, self._since, self.is_first = gc.get_freeze_count(), time.monotonic(), False
        if not self.crawls:  # the last one ended while another thread was collecting
            self.thaw()

    def thaw(self) -> None:
        gc.unfreeze()
        self._frozen = 0

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"] != _FULL or not self.crawls:
            return
        if phase == "start":
            is_automatic = 0 < gc.get_threshold()[_FULL] < gc.get_count()[_FULL]
            if not is_automatic or time.monotonic() - self._since > _tuning.THAW:
                self.thaw()
        elif not self._frozen:
            self.freeze()
        # A quarter is the growth after which Python itself would visit everything.
        elif len(gc.get_objects()) > max(_LEAST_WORTH_FREEZING, self._frozen // 4):
            self.thaw()


_freezer = _Freezer()
if hasattr(os, "register_at_fork"):
    # A child that thawed would write to, and so copy, every page that it shares with its parent.
    os.register_at_fork(after_in_child=_freezer.crawls.clear)


def freeze(crawl: object) -> None:
    """Does nothing if the program has frozen the collector itself."""
    if not _freezer.crawls and gc.get_freeze_count() >= _FROZEN_BY_PYTHON_ITSELF:
        return
    _freezer.crawls.add(crawl)
    if _freezer not in gc.callbacks:
        gc.callbacks.append(_freezer)
    # A later crawl waits for a full collection, since the earlier ones have left garbage.
    if _freezer.is_first:
        _freezer.freeze()


def unfreeze(crawl: object) -> None:
    if crawl in _freezer.crawls:
        _freezer.crawls.remove(crawl)
        _freezer.thaw()
        if not _freezer.crawls and _freezer in gc.callbacks:
            gc.callbacks.remove(_freezer)
