"""Gives the memory of large trees back to the system, once they are freed.

glibc has a heap for each thread, and each stays as large as the largest tree that it has held.
One heap for all would make the threads wait for each other, and the crawl slower than stock.
"""

from __future__ import annotations

import ctypes
import math
import sys
import time

from scrapy_offparse import _tuning

# What smaller trees leave is soon used again, and would only have to be fetched back.
_LARGE_PAGE = 1 << 16
_SHARE_OF_TIME = 0.02
_M_MXFAST = 1
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_malloc_trim = getattr(_libc, "malloc_trim", None)


def use_no_fast_bins() -> None:
    """They only put off merging a freed tree's small blocks, to be done later in one long stall."""
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_MXFAST, 0)


class Heaps:
    def __init__(self) -> None:
        self._next_at = self._until = -math.inf
        use_no_fast_bins()

    def note_page(self, size: int) -> None:
        if size >= _LARGE_PAGE:
            self._until = time.monotonic() + _tuning.TREE_LIFE

    def trim(self) -> None:
        """In a pool thread. It takes longer in a larger process, and is then done more rarely."""
        if _malloc_trim and self._next_at <= (start := time.monotonic()) < self._until:
            self._next_at, worked = start + _tuning.TRIM, time.thread_time()
            _malloc_trim(ctypes.c_size_t(0))
            seconds = time.thread_time() - worked
            self._next_at = max(self._next_at, start + seconds / _SHARE_OF_TIME)
