"""``id``, ``hash`` and ``eval`` for the user's code. Each stops a job where it may differ."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable, Container
from types import CodeType
from typing import Any

from scrapy import Request

from scrapy_offparse._guards.code.kinds import ATOMS, VALUES, Fixture
from scrapy_offparse._guards.code.origins import code_objects
from scrapy_offparse._guards.output.journal import is_data
from scrapy_offparse._guards.output.references import others_to
from scrapy_offparse._guards.stopping import refuse, running
from scrapy_offparse._reasons import Cause, site_of

GUARDED = ("id", "hash", "eval")
_NUMBERS = frozenset({int, bool, float, complex})


identified: dict[int, object] = {}
"""The data on which the current job has called ``id``."""
_callers: dict[int, tuple[int | None, str]] = {}
"""For each, the stage and the line."""


class Guarded(Fixture):
    def __init__(self, name: str, is_a_copy: Callable[[object], bool], *, is_forked: bool) -> None:
        self._call: Any = {"id": self._id, "hash": self._hash, "eval": _eval}[name]
        self._is_a_copy = is_a_copy
        strings = {str, bytes} if os.environ.get("PYTHONHASHSEED", "").isdigit() else set()
        # None is hashed by its address before Python 3.12, also as a part of other values.
        self._alike = ATOMS | VALUES if is_forked else _NUMBERS | strings

    def __call__(self, *args: Any, **named: Any) -> Any:
        return self._call(*args, **named)

    def _id(self, value: object, /) -> int:
        if self._is_a_copy(value):
            refuse(Cause.WOULD_DIFFER, "calls id() on something that the crawling process has too")
        if is_data(value) or isinstance(value, Request):
            identified[id(value)], caller = value, sys._getframe(2)
            _callers[id(value)] = running.stage, site_of(caller.f_code, caller.f_lineno)
        return id(value)

    def _hash(self, value: Any, /) -> int:
        result = hash(value)  # what has none raises alike everywhere
        # Inside a __hash__ it only places an object in a set or a dict.
        is_inside = sys._getframe(2).f_code.co_name == "__hash__"
        if not is_inside and not _hashes_alike(value, self._alike):
            refuse(Cause.WOULD_DIFFER, "calls hash() on something whose hash differs in a worker")
        return result


def check_identified() -> None:
    """At a job's end. What outlives it is copied, and the copy has another id."""
    held = next((_callers[key] for key in identified if others_to(identified, key)), None)
    identified.clear()
    _callers.clear()
    if held:
        running.stage, site = held
        refuse(Cause.WOULD_DIFFER, "calls id() on something that it yields or keeps", site)


def _hashes_alike(value: Any, kinds: Container[object]) -> bool:
    if type(value) in (tuple, frozenset):
        return all(_hashes_alike(part, kinds) for part in value)
    return type(value) in kinds and value == value  # NaN is hashed by its address


def _eval(source: Any, /, *spaces: Any, **named: Any) -> Any:
    """Only of an expression that names nothing but what it is given."""
    given = {name for space in spaces if type(space) is dict for name in space}
    if type(source) in (str, bytes):
        stripped = source.lstrip(" \t" if type(source) is str else b" \t")
        source = compile(stripped, "<string>", "eval", dont_inherit=True)
    if (
        named
        or type(source) is not CodeType
        or any({*code.co_names} - given for code in code_objects(source))
    ):
        refuse(Cause.WOULD_DIFFER, "calls eval() on text that may reach any global")
    return builtins.eval(source, *spaces or ({},))
