"""Turns a value into text by field, which another process can compare."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

from parsel import Selector
from scrapy import Request, Spider

from scrapy_offparse._items import fields_in, is_item_class

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_MAX_DEPTH = 30


def flatten(value: Any, path: str = "", inside: tuple[int, ...] = ()) -> Iterator[tuple[str, str]]:
    if value is None or isinstance(value, str | bytes | int | float):
        yield path, repr(value)
        return
    if id(value) in inside or len(inside) > _MAX_DEPTH:
        yield path, "..."
        return
    inside = (*inside, id(value))
    prefix = f"{path}." if path else ""
    if isinstance(value, list | tuple):
        yield f"{prefix}(type)", type(value).__name__
        for index, member in enumerate(value):
            yield from flatten(member, f"{path}[{index}]", inside)
    elif (members := _members(value)) is not None:
        yield f"{prefix}(type)", type(value).__name__
        for name, member in members.items():
            yield from flatten(member, f"{prefix}{name}", inside)
    else:
        yield path, _describe(value)


def _members(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Request):
        # No two runs give their requests the same ids.
        return {name: getattr(value, name) for name in value.attributes if name != "parent_id"}
    if isinstance(value, Mapping):
        return value
    if is_item_class(type(value)):
        return fields_in(value)
    has_own_repr = any("__repr__" in vars(kind) for kind in type(value).__mro__[:-1])
    if not has_own_repr and hasattr(value, "__dict__"):
        # Private attributes lead to caches and, sooner or later, to the whole crawler.
        return {name: member for name, member in vars(value).items() if _is_data(name, member)}
    return None


def _is_data(name: str, member: Any) -> bool:
    kinds = (str, bytes, int, float, list, tuple, set, dict, type(None))
    return not name.startswith("_") and isinstance(member, kinds)


def _describe(value: Any) -> str:
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(_describe, value))) + "}"
    if isinstance(value, Selector):
        return f"Selector({value.get()!r})"
    if inspect.ismethod(value) and isinstance(value.__self__, Spider):
        return value.__name__
    try:
        return ADDRESS.sub("", repr(value))
    except Exception:  # a user's __repr__ may raise anything
        return f"<{type(value).__name__}>"
