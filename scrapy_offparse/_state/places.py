"""A place is where a value lives: a name in the spider, a class, a module or the settings."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from types import ModuleType
from typing import Any

SPIDER, SETTINGS, AMBIENT = "self", "settings", "ambient"
Place = tuple[Any, str]
"""An owner and a name in it. The owner is a module, a class, an enum member or one of the above."""


class Lack(enum.Enum):
    ABSENT = enum.auto()
    """The place holds nothing."""


ABSENT = Lack.ABSENT


def namespace_of(owner: Any) -> Mapping[str, Any]:
    """As ``vars()``, past any guard."""
    if isinstance(owner, type):
        return vars(owner)
    namespace: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return namespace


def bind(owner: Any, name: str, value: Any) -> None:
    """Set or delete a name, past any ``__setattr__``, which has had its say already."""
    namespace: Any = namespace_of(owner)
    if value is ABSENT and name not in namespace:
        return
    if not isinstance(owner, type):
        namespace.pop(name) if value is ABSENT else namespace.update({name: value})
    elif value is ABSENT:
        type.__delattr__(owner, name)
    else:
        type.__setattr__(owner, name, value)


def describe(place: Place) -> str:
    owner, name = place
    if type(owner) is str and owner == AMBIENT:
        return name
    if type(owner) is str:
        return f"the setting {name}" if owner == SETTINGS else f"{owner}.{name}"
    if isinstance(owner, ModuleType | type):
        return f"{owner.__qualname__ if isinstance(owner, type) else owner.__name__}.{name}"
    return f"{type(owner).__qualname__}.{owner.name}.{name}"


def key_of(place: Place) -> tuple[object, str]:
    """Enum members and classes may define equality, so places are told apart by identity."""
    owner, name = place
    return (owner if type(owner) is str else id(owner)), name
