"""What the two sides tell each other."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy_offparse._compat.output import Intake
from scrapy_offparse._guards.output.stat_calls import StatCall
from scrapy_offparse._guards.output.trace import Field
from scrapy_offparse._guards.state.changes import Writes
from scrapy_offparse._guards.state.places import Name, Place
from scrapy_offparse._guards.state.tables import Entry, TableReads
from scrapy_offparse._guards.stopping import NeedsReactor
from scrapy_offparse._links.rows import Rows
from scrapy_offparse._reasons import Reason
from scrapy_offparse._recording import Recording

# Names for the objects that both sides know during a job. Snapshots are numbered from 0.
CALL, ENTRIES, CONSTANTS, PAGE = "call", "entries", "constants", "page"


@dataclass
class Setup:
    packages: frozenset[str]
    """Those that count as the user's wherever they are installed."""
    files: dict[str, str]
    """Of the user's modules. ``runspider`` leaves no other trace."""
    loaded_at: float
    unimportable: list[str]
    preload: list[str]
    owner_classes: dict[str, bytes]
    setting_priorities: dict[str, int]
    argv: list[str]
    max_memory: int
    makes_rows: bool
    is_forked: bool
    is_marked: bool
    """Whether the worker is for marked work, which alone may reach outside the process."""
    has_loop: bool
    """Whether the crawl runs in an asyncio loop."""


@dataclass(frozen=True)
class Unsendable:
    """In place of a value that can't travel. Using it stops the job."""

    reason: Reason


@dataclass(frozen=True)
class EmptyCache:
    """In place of a dict that only remembers what a job would work out again."""


@dataclass(frozen=True)
class Imported:
    """In place of a constant that can't be pickled, and that importing makes again."""

    signature: str | None


@dataclass(frozen=True)
class CounterRef:
    """In place of a number that the code adds to."""

    token: int
    value: float


@dataclass(frozen=True)
class TableRef:
    """In place of a table. Its mirror travels apart, if the code reads entries."""

    token: int
    kind: type
    factory: Any
    is_mirrored: bool


@dataclass(frozen=True)
class Builtin:
    """In place of ``id``, ``hash`` or ``eval``, of which a worker has guarded versions."""

    name: str


class ModuleName(NamedTuple):
    """In place of a module that owns a sent global. The code may not hold the module itself."""

    name: str


class Values(NamedTuple):
    places: list[Place]
    values: list[Any]
    classes: list[tuple[type, dict[str, bool], str]]
    """The user's classes that are new to the job. For each: its members, with whether they are
    data descriptors; and defaults that it keeps out of reach, which a worker can only compare."""
    submodules: list[str]
    attributes: frozenset[tuple[str, str]] | None = None
    """Those in the owners' ``__dict__``. Only a job's first snapshot has these four."""
    methods: frozenset[tuple[str, str]] = frozenset()
    owners: tuple[str, ...] = ()
    is_quick: bool = False


class Call(NamedTuple):
    function: Any
    """The first stage. The others are in its snapshot."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any] | None
    """None for a callback, which takes its request's ``cb_kwargs`` and alone may write."""
    response: tuple[type, dict[str, Any]] | None = None
    """The class and fields of the first argument."""
    encoding: str | None = None
    is_decoded: bool = False
    """Scrapy may then parse the text, which can give another tree than the bytes."""
    tree_digest: bytes | None = None
    """Of a tree that code in the crawling process has had, and may have edited."""
    late_depth: bool = False
    """Whether DepthMiddleware sets ``meta["depth"]`` between the call and its first output."""
    fingerprint: bool = False
    intake: Intake = Intake(0, 1)
    has_hooks_behind: bool = False
    """Whether the user's spider middlewares stay on the reactor."""
    may_write: bool = False
    """For a function, which otherwise may not."""
    is_traced: bool = False
    """Whether the reactor may run it too, and compare."""


class Topic(enum.Enum):
    """What a worker can ask for in the middle of a job, by a name and perhaps an owner."""

    ATTRIBUTE = enum.auto()
    """Of an owner, or of the settings."""
    GLOBAL = enum.auto()
    MEMBER = enum.auto()
    CLASS = enum.auto()
    MODULE = enum.auto()
    """Whether it is loaded."""
    IMPORT = enum.auto()
    """Whether it could be."""
    SOURCE = enum.auto()


@dataclass
class Report:
    """What a job depended on. It is checked before the rest of the result is unpacked."""

    attributes: set[tuple[str, str]] = field(default_factory=set)
    counters: set[int] = field(default_factory=set)
    tables: dict[int, TableReads] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    written_keys: dict[int, list[Any]] = field(default_factory=dict)
    is_by_chance: bool = False
    """Whether it read a clock or entropy. Only a repeated job tells."""
    wrote: bool = False
    acted: bool = False
    """Whether it had an effect outside the process, as only marked work can."""
    written: set[Name] = field(default_factory=set)
    """What it changed, but for what its request carries."""
    loggers: set[str] = field(default_factory=set)
    """Those that it has logged to."""
    written_at_log: set[Name] = field(default_factory=set)
    """What it had changed when it logged, though it may have put that back since."""
    late: set[Name] = field(default_factory=set)
    """What it changed after its first output."""
    piped: set[Name] = field(default_factory=set)
    """What was changed while a pipeline ran."""
    read_by_pipelines: set[Name] = field(default_factory=set)
    """Attributes of the owners. Any global or class attribute may have been read too."""
    holds_items: bool = False
    """Whether it could still reach an item by the time that the pipelines have had it."""
    outputs: int = 0
    requests: int = 0
    seconds: float = 0.0
    """What the callback itself took, without our work in the middle of it."""
    has_page_objects: bool = False
    """Their caches stay in the worker."""
    lazy: bool = False
    is_async: bool = False
    stats: list[StatCall] = field(default_factory=list)
    libraries: bytes = b""
    """The pickled digests of the library modules that it may have run."""
    is_profiled: bool = False
    """Then it took longer than it usually would."""
    trace: dict[Field, str] | None = None
    trace_of_items: dict[Field, str] = field(default_factory=dict)
    """As they left each pipeline."""
    trace_of_writes: dict[Field, str] = field(default_factory=dict)


class Done(NamedTuple):
    recording: Recording
    rows: Rows
    writes: Writes
    cache_hits: list[tuple[Any, tuple[Any, ...]]]


class Refused(NamedTuple):
    """A `NeedsReactor` as it travels."""

    reason: Reason
    whole: int | None = None
    """The token of a table or counter that should have been sent as it is."""
    traceback: str | None = None
    about: str = ""
    stage: int | None = None
    """The one that was running, if any. The callback is number 0."""
    owner: str | None = None
    """Of what it conflicts over, if that is a stage's."""

    @classmethod
    def of(cls, refusal: NeedsReactor) -> Refused:
        return cls(refusal.reason, about=refusal.about, stage=refusal.stage)
