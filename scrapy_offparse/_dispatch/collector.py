"""Keeps full garbage collections short while crawls run.

With the parse gone, the longest stall is a full collection, and nearly all that it visits are the
modules and classes that exist before the crawl.
"""

from __future__ import annotations

import gc

_FROZEN_BY_PYTHON_ITSELF = 10_000

_crawls: set[object] = set()


def freeze(crawl: object) -> None:
    """Does nothing if the program has frozen the collector itself."""
    if _crawls:
        _crawls.add(crawl)
    elif gc.get_freeze_count() < _FROZEN_BY_PYTHON_ITSELF:
        gc.freeze()
        _crawls.add(crawl)


def unfreeze(crawl: object) -> None:
    if crawl in _crawls:
        _crawls.remove(crawl)
        if not _crawls:
            gc.unfreeze()
