"""Finds out, by counting references, whether a job's code can still reach one of its outputs."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from functools import cache
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from scrapy import Request

from scrapy_offparse._compat.http import fields_of
from scrapy_offparse._guards.code.kinds import ATOMS, is_constant
from scrapy_offparse._guards.output.journal import contents_of, is_data


def others_to(box: list[Any] | dict[int, Any], index: int = 0) -> int:
    """How many references there are to an element, beside that from its container."""
    return sys.getrefcount(box[index]) - _references_alone()


def are_held(roots: list[Any], *, is_deep: bool = True, relayed_by: object = None) -> bool:
    """Whether anything but the list leads to one of them, or to a part that can change.

    Scrapy's generators inside ``relayed_by`` only pass the first on, so their hold doesn't count.
    """
    found: list[Any] = []
    inner: dict[int, int] = {}
    pending = roots[:]
    while pending:
        key = id(pending[-1])
        inner[key] = inner.get(key, 0) + 1
        if inner[key] > 1 or is_constant(pending[-1]):
            pending.pop()
            continue
        found.append(pending.pop())
        if is_deep or len(found) == 1:
            pending += _parts(found[-1])
    for index in range(len(found)):
        others = others_to(found, index) - inner[id(found[index])]
        if others > 0 and (index or others > sum(_relays(relayed_by, id(found[0])))):
            return True
    return False


def _parts(value: Any) -> list[Any]:
    contents = fields_of(value) if isinstance(value, Request) else contents_of(value) or ()
    return [
        part
        for part in (contents.values() if type(contents) is dict else contents)
        if type(part) not in ATOMS and (is_data(part) or isinstance(part, Request))
    ]


def _relays(generator: Any, wanted: int, outer: tuple[int, ...] = ()) -> Iterator[bool]:
    if type(generator) not in (GeneratorType, AsyncGeneratorType) or id(generator) in outer:
        return
    frame = generator.gi_frame if type(generator) is GeneratorType else generator.ag_frame
    home = str(frame.f_globals.get("__name__")) if frame else ""
    is_relay = home.partition(".")[0] in ("scrapy", "scrapy_offparse")
    # Before Python 3.11 a generator's variables belong to its frame.
    for value in gc.get_referents(generator if sys.version_info >= (3, 11) else frame):
        yield is_relay and id(value) == wanted
        yield from _relays(value, wanted, (*outer, id(generator)))


@cache
def _references_alone() -> int:
    box: list[object] = [[]]
    return sys.getrefcount(box[0])
