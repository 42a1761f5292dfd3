"""A place is where a value lives: a name in a stage's owner, a class, a module or the settings."""

from __future__ import annotations

import enum
from types import ModuleType
from typing import Any

from scrapy_offparse._guards.code.origins import namespace_of

SPIDER, SETTINGS, PROCESS_STATE, STAGES = "self", "settings", "process", "stages"
Place = tuple[Any, str]
"""A holder and a name in it. The holder is a module, a class, an enum member, or a name: one of
the above, or that of another stage's owner."""


Name = tuple[str | None, str]
"""A place without its objects: the name of a stage's owner, or else None, and an attribute's."""


def name_of(place: Place) -> Name:
    return (place[0] if is_owner(place[0]) else None), place[1]


class Lack(enum.Enum):
    ABSENT = enum.auto()
    """The place holds nothing."""


ABSENT = Lack.ABSENT


def is_owner(holder: object) -> bool:
    """Whether it names the owner of a stage, such as the spider."""
    return type(holder) is str and holder not in (SETTINGS, PROCESS_STATE, STAGES)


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
    if type(owner) is str and owner == PROCESS_STATE:
        return name
    if type(owner) is str and owner == STAGES:
        return "the spider middlewares"
    if type(owner) is str:
        return f"the setting {name}" if owner == SETTINGS else f"{owner}.{name}"
    if isinstance(owner, ModuleType | type):
        return f"{owner.__qualname__ if isinstance(owner, type) else owner.__name__}.{name}"
    return f"{type(owner).__qualname__}.{owner.name}.{name}"


def key_of(place: Place) -> tuple[object, str]:
    """Enum members and classes may define equality, so places are told apart by identity."""
    owner, name = place
    return (owner if type(owner) is str else id(owner)), name
