"""Two interpreter-wide adjustments that keep the reactor responsive, undone when crawls end.

Neither is made if the program has made its own.
"""

from __future__ import annotations

import gc
import math
import sys
from collections.abc import Callable

# A parse takes the GIL back several times, and once more for each error in the page. Beside a
# busy reactor, each time costs one switch interval.
_SWITCH_SECONDS, _DEFAULT_SWITCH_SECONDS = 0.00025, 0.005
_FROZEN_BY_PYTHON_ITSELF = 10_000

_crawls: set[object] = set()
_undo: list[Callable[[], object]] = []


def tune(crawl: object) -> None:
    if not _crawls:
        if math.isclose(sys.getswitchinterval(), _DEFAULT_SWITCH_SECONDS):
            sys.setswitchinterval(_SWITCH_SECONDS)
            _undo.append(lambda: sys.setswitchinterval(_DEFAULT_SWITCH_SECONDS))
        # With the parse gone, the longest stall is a full collection, and nearly all that it
        # visits are the modules and classes that exist by now.
        if gc.get_freeze_count() < _FROZEN_BY_PYTHON_ITSELF:
            gc.freeze()
            _undo.append(gc.unfreeze)
    _crawls.add(crawl)


def restore(crawl: object) -> None:
    _crawls.discard(crawl)
    while _undo and not _crawls:
        _undo.pop()()
