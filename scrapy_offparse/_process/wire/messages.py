"""What the two sides tell each other."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

from scrapy_offparse._output.recording import Recording
from scrapy_offparse._process.wire.rows import Table
from scrapy_offparse._process.worker.imports import Modules

SPIDER, SETTINGS, AMBIENT = "self", "settings", "ambient"
Place = tuple[Any, str]
"""An owner and a name in it. The owner is a module, a class, or one of the three above."""


class Lack(enum.Enum):
    ABSENT = enum.auto()
    """The place holds nothing."""
    IMPORTED = enum.auto()
    """The place holds a constant that can't be pickled, and that importing makes again."""


class Topic(enum.Enum):
    """What a worker can ask for in the middle of a job."""

    ATTRIBUTE = enum.auto()
    METHOD = enum.auto()
    SETTING = enum.auto()
    CLASS = enum.auto()


def label(owner: Any) -> str:
    return owner if isinstance(owner, str) else str(getattr(owner, "__qualname__", owner.__name__))


def describe(place: Place) -> str:
    owner, name = place
    if owner == AMBIENT:
        return name
    return f"the setting {name}" if owner == SETTINGS else f"{label(owner)}.{name}"


@dataclass
class Setup:
    modules: Modules
    preload: list[str]
    spider_class: bytes
    setting_priorities: dict[str, int]
    log_levels: dict[str, int]
    warning_filters: list[bytes]
    xpath_functions: dict[str, bytes]
    argv: list[str]
    max_memory: int


class Lending(NamedTuple):
    places: list[Place]
    values: list[Any]
    methods: frozenset[str]
    """The spider's methods that the code mentions."""
    opened: frozenset[str]
    """Those of them that are among the places, with all that they need, and so may be called."""
    submodules: list[str]
    defaults: dict[type, str]
    """Of classes that keep them out of reach, as pydantic's do. A worker can only compare."""


class Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] | None
    """None for a callback, which takes its request's ``cb_kwargs``."""
    response: tuple[type, dict[str, Any]] | None
    """The class and fields of the first argument."""
    encoding: str | None
    tree_digest: bytes | None
    """Of a tree that code in the crawling process has had, and may have edited."""
    late_depth: bool
    """Whether DepthMiddleware sets ``meta["depth"]`` between the call and its first output."""
    fingerprint: bool
    vouched: bool
    updates: dict[int, Any]
    """Scalars that have changed since the loan was packed, by the index of their place."""


class Done(NamedTuple):
    recording: Recording
    requests: Table
    seconds: float
    lazy: bool


class Refused(NamedTuple):
    reason: str
    lasting: bool = True
    """False if the cause is this response, and not the callback."""
    excusable: bool = False
    """Whether even work that is marked for the pool may run elsewhere, without an error."""
