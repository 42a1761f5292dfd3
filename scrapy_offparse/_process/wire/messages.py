"""What the two sides tell each other."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy_offparse._output.recording import Recording
from scrapy_offparse._process.wire.rows import Rows
from scrapy_offparse._state.changes import Writes
from scrapy_offparse._state.files import Signature
from scrapy_offparse._state.places import Place
from scrapy_offparse._state.refusal import NeedsReactor
from scrapy_offparse._state.tables import Entry, TableReads

# Names for the objects that both sides know during a job. Lots are numbered from 0.
CALL, ENTRIES, PAGE = "call", "entries", "page"
WAITS = "waits for the event loop"


@dataclass
class Setup:
    packages: frozenset[str]
    """Those that count as the user's wherever they are installed."""
    files: dict[str, tuple[str, int | None]]
    """Of the user's modules: path and modification time. ``runspider`` leaves no other trace."""
    unimportable: list[str]
    preload: list[str]
    spider_class: bytes
    setting_priorities: dict[str, int]
    argv: list[str]
    max_memory: int
    makes_rows: bool
    has_loop: bool
    """Whether the crawl runs in an asyncio loop."""


@dataclass(frozen=True)
class Unfit:
    """In place of a value that can't travel. Using it stops the job."""

    reason: str


@dataclass(frozen=True)
class Imported:
    """In place of a constant that can't be pickled, and that importing makes again."""

    signature: str | None


@dataclass(frozen=True)
class Counted:
    """In place of a number that the code adds to."""

    token: int
    value: float


@dataclass(frozen=True)
class Tabled:
    """In place of a table. Its mirror travels apart, if the code reads entries."""

    token: int
    kind: type
    factory: Any
    is_mirrored: bool


class ModuleName(NamedTuple):
    """In place of a module that owns a lent global. The code may not hold the module itself."""

    name: str


class Lending(NamedTuple):
    places: list[Place]
    values: list[Any]
    classes: list[tuple[type, dict[str, bool], str]]
    """The user's classes that are new to the job. For each: its members, with whether they are
    data descriptors; and defaults that it keeps out of reach, which a worker can only compare."""
    submodules: list[str]
    attributes: frozenset[str] | None = None
    """The names in the spider's ``__dict__``. Only a job's first lending has these three."""
    methods: frozenset[str] = frozenset()
    is_quick: bool = False


class Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] | None
    """None for a callback, which takes its request's ``cb_kwargs`` and alone may write."""
    response: tuple[type, dict[str, Any]] | None
    """The class and fields of the first argument."""
    encoding: str | None
    tree_digest: bytes | None
    """Of a tree that code in the crawling process has had, and may have edited."""
    late_depth: bool
    """Whether DepthMiddleware sets ``meta["depth"]`` between the call and its first output."""
    fingerprint: bool
    vouched: bool


class Topic(enum.Enum):
    """What a worker can ask for in the middle of a job, by a name and perhaps an owner."""

    ATTRIBUTE = enum.auto()
    SETTING = enum.auto()
    GLOBAL = enum.auto()
    MEMBER = enum.auto()
    CLASS = enum.auto()
    MODULE = enum.auto()
    OBJECTION = enum.auto()
    """Whether a job may go on, given its report so far in place of a name."""


@dataclass
class Report:
    """What a job depended on. It is checked before the rest of the result is unpacked."""

    attributes: set[str] = field(default_factory=set)
    counters: set[int] = field(default_factory=set)
    tables: dict[int, TableReads] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    written_keys: dict[int, list[Any]] = field(default_factory=dict)
    files: dict[str, Signature] = field(default_factory=dict)
    drew: bool = False
    """Whether it drew from the ``random`` module."""
    wrote: bool = False
    acted: bool = False
    """Whether it had an effect outside the process, as only marked work can."""
    written: set[str] = field(default_factory=set)
    """The names of the places that it changed."""
    late: set[str] = field(default_factory=set)
    """The names of what it changed after its first output."""
    outputs: int = 0
    requests: int = 0
    seconds: float = 0.0
    """What the callback itself took, without our work in the middle of it."""
    comparing: float = 0.0
    """The worker's CPU time for finding its writes."""
    lazy: bool = False


class Piece(NamedTuple):
    """Some of a job's output. All of it, unless there is too much to hold."""

    recording: Recording
    rows: Rows


class Done(NamedTuple):
    piece: Piece | None
    writes: Writes
    cache_hits: list[tuple[Any, tuple[Any, ...]]]


class Refused(NamedTuple):
    """A `NeedsReactor` as it travels."""

    reason: str
    excusable: bool = False
    passing: bool = False
    whole: int | None = None
    """The token of a table or counter that should have been lent as it is."""
    traceback: str | None = None
    about: str = ""

    @classmethod
    def of(cls, refusal: NeedsReactor) -> Refused:
        return cls(str(refusal), refusal.excusable, refusal.passing, about=refusal.about)
