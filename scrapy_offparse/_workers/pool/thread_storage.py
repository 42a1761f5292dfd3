"""Finds what threads keep to themselves, which Python drops in a fork, where they are gone.

That would run finalisers there: a thread's connection would be closed, or rolled back.
"""

from __future__ import annotations

import gc
import threading
from contextvars import Context
from itertools import chain, compress, repeat, starmap
from weakref import WeakValueDictionary

_FROZEN_BY_PYTHON_ITSELF = 1000

_known: WeakValueDictionary[int, object] = WeakValueDictionary()
_markers: list[Context] = []
"""While the collector shows this, nothing has been frozen that we don't know of."""


def hold() -> list[object]:
    """For as long as the result lives, all of it does."""
    found = _search()
    if not any(each is marker for marker in _markers for each in found):
        found += _search_the_frozen()
    _known.update({id(each): each for each in found})
    holders = list(_known.values())
    tables = gc.get_referents(*holders)
    return [holders, tables, gc.get_referents(*(each for each in tables if type(each) is dict))]


def _search_the_frozen() -> list[object]:
    """Seldom, since it takes the pages that workers share, and freezes all that is under way."""
    found: list[object] = []
    if gc.get_freeze_count() > _FROZEN_BY_PYTHON_ITSELF:
        gc.unfreeze()
        found = _search()
        gc.freeze()
    _markers[:] = [Context()]
    return found


def _search() -> list[object]:
    # No bytecode runs in here. Another thread would fail to grow a tuple that the list holds.
    objects: list[object] = []
    fill = map(objects.extend, starmap(gc.get_objects, [()]))
    is_wanted = map(issubclass, map(type, objects), repeat((threading.local, Context)))
    empty = starmap(objects.clear, [()])
    return list(chain(filter(None, fill), compress(objects, is_wanted), filter(None, empty)))
