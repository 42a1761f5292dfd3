"""Pickling for what holds none of the user's objects: our own messages, and a table's entries."""

from __future__ import annotations

import io
import pickle
from typing import Any

from scrapy_offparse._guards.code.kinds import VALUES
from scrapy_offparse._guards.state.places import Lack


def dumps(message: object) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


def loads(data: bytes) -> Any:
    return pickle.loads(data)


def dump_entries(entries: object) -> bytes | None:
    """None unless they are made of dicts, lists, sets, tuples and immutable values."""
    file = io.BytesIO()
    pickler = _Entries(file, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # a memo of a million entries would take longer than the entries
    try:
        pickler.dump(entries)
    except (pickle.PicklingError, RecursionError, ValueError):  # the last two for a cycle
        return None
    return file.getvalue()


class _Entries(pickle.Pickler):
    _inside = 0

    def reducer_override(self, value: Any) -> Any:
        # The class or function with which one of these values is rebuilt comes next.
        if type(value) in VALUES or type(value) is Lack:
            self._inside += 1
        elif self._inside and callable(value):
            self._inside -= 1
        else:
            raise pickle.PicklingError
        return NotImplemented
