"""A place is where a value lives: a name in a stage's owner, a class, a module or the settings."""

from __future__ import annotations

import enum
from collections.abc import Mapping

from scrapy_offparse._guards.code import origins

SPIDER, SETTINGS, PROCESS_STATE, STAGES = "self", "settings", "process", "stages"
Place = tuple[str, str]
"""The label of a holder, and a name in it. Another stage's owner is labelled by its class."""


class Lack(enum.Enum):
    ABSENT = enum.auto()
    """The place holds nothing."""


ABSENT = Lack.ABSENT


def of_class(cls: type) -> str:
    return f"class {cls.__module__} {cls.__qualname__}"


def of_module(name: str) -> str:
    return f"module {name}"


def module_in(holder: str) -> str | None:
    kind, _, name = holder.partition(" ")
    return name if kind == "module" else None


def classes_of(owners: Mapping[str, object]) -> dict[str, type]:
    """The user's classes among those of the owners and their bases."""
    return {of_class(cls): cls for cls in origins.users_classes(owners.values())}


def is_shared(holder: str) -> bool:
    """Whether any code may reach it, and not only that which has some owner."""
    return " " in holder


def is_owner(holder: str) -> bool:
    """Whether it labels the owner of a stage, such as the spider."""
    return not is_shared(holder) and holder not in (SETTINGS, PROCESS_STATE, STAGES)


def describe(place: Place) -> str:
    holder, name = place
    words = {
        SETTINGS: f"the setting {name}",
        PROCESS_STATE: "the state of the process",
        STAGES: "the spider middlewares",
    }
    return words.get(holder) or f"{holder.rpartition(' ')[2]}.{name or '__dict__'}"
