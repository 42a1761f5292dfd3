"""What the two sides tell each other."""

from __future__ import annotations

import enum
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy_offparse._compat.output import Intake
from scrapy_offparse._guards.output.stat_calls import StatCall
from scrapy_offparse._guards.output.trace import Field
from scrapy_offparse._guards.state.changes import Writes
from scrapy_offparse._guards.state.places import Place
from scrapy_offparse._guards.state.tables import Entry, TableReads
from scrapy_offparse._guards.stopping import NeedsReactor
from scrapy_offparse._links.rows import Rows
from scrapy_offparse._reasons import Reason
from scrapy_offparse._recording import Recording

# Names for the objects that both sides know during a job. A sent value's is its place.
PROJECT, CALL, ENTRIES, CONSTANTS, PAGE = "project", "call", "entries", "constants", "page"


@dataclass
class Setup:
    packages: frozenset[str]
    """Those that count as the user's wherever they are installed."""
    files: dict[str, str]
    """Of the user's modules. ``runspider`` leaves no other trace."""
    loaded_at: float
    unimportable: list[str]
    owner_classes: dict[str, bytes]
    """For a fresh interpreter."""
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
class CounterRef:
    """In place of a number that the code adds to."""

    value: float


@dataclass(frozen=True)
class TableRef:
    """In place of a table. Its mirror travels apart, if the code reads entries."""

    kind: type
    factory: Any
    is_mirrored: bool


class Outline(NamedTuple):
    """What all jobs of one kind have in common."""

    digests: dict[Place, bytes]
    """Of the project's code and globals, as far as the stages are known to reach."""
    modules: frozenset[str]
    owners: tuple[str, ...]
    attributes: frozenset[Place]
    """Those that the owners have."""
    acts_unseen: bool
    """Whether marked work may have an effect that no guard notices."""


class Call(NamedTuple):
    function: Any
    """The first stage. The others are a place of their own."""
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
    """What a worker can ask for in the middle of a job, by a name and perhaps a holder."""

    VALUE = enum.auto()
    CODE = enum.auto()
    """Whether its own copy may be used."""
    DEFINITION = enum.auto()
    """Of a global in a script, which a fresh interpreter can't import."""
    MODULE = enum.auto()
    """Whether it is loaded."""
    IMPORT = enum.auto()
    """Whether it could be."""
    SOURCE = enum.auto()


@dataclass
class Sharing:
    """What a job did that code on the reactor could see in another order."""

    written: set[Place] = field(default_factory=set)
    """What it changed, but for what its request carries."""
    loggers: list[str] = field(default_factory=list)
    """Of each line that it has logged."""
    logged_data: set[str] = field(default_factory=set)
    """The fields of its records that hold something mutable, of which a handler gets a copy."""
    written_at_log: set[Place] = field(default_factory=set)
    """What it had changed when it logged, though it may have put that back since."""
    late: set[Place] = field(default_factory=set)
    """What it changed after its first output."""
    piped: set[Place] = field(default_factory=set)
    """What was changed while a pipeline ran."""
    read_by_pipelines: set[Place] = field(default_factory=set)
    """Attributes of the owners. Any global or class attribute may have been read too."""
    holds_items: bool = False
    """Whether it could still reach an item by the time that the pipelines have had it."""
    has_page_objects: bool = False
    """Their caches stay in the worker."""


class Traces(NamedTuple):
    """For a check."""

    outputs: dict[Field, str]
    items: dict[Field, str]
    """As they left each pipeline."""
    writes: dict[Field, str]


@dataclass
class Report:
    """What a job depended on. It is checked before the rest of the result is unpacked."""

    attributes: set[Place] = field(default_factory=set)
    counters: set[Place] = field(default_factory=set)
    tables: dict[Place, TableReads] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    written_keys: dict[Place, list[Any]] = field(default_factory=dict)
    is_by_chance: bool = False
    """Whether it read a clock or entropy. Only a repeated job tells."""
    wrote: bool = False
    acted: bool = False
    """Whether it had an effect outside the process, as only marked work can."""
    sharing: Sharing = field(default_factory=Sharing)
    outputs: int = 0
    requests: int = 0
    last_item: int = 0
    """Its index among the outputs."""
    seconds: float = 0.0
    """What the callback itself took, without our work in the middle of it."""
    lazy: bool = False
    is_async: bool = False
    stats: list[StatCall] = field(default_factory=list)
    libraries: bytes = b""
    """The pickled digests of the library modules that it may have run."""
    is_profiled: bool = False
    """Then it took longer than it usually would."""
    traces: Traces | None = None


class Done(NamedTuple):
    recording: Recording
    rows: Rows
    writes: Writes

    def as_parts(self) -> tuple[Any, ...]:
        """Each class in an exact pickle costs more than a small item does."""
        recording = self.recording
        effects, failure = dict(recording.effects), (recording.error, recording.failed_at_call)
        return recording.outputs, effects, failure, tuple(self.rows), tuple(self.writes)

    @classmethod
    def of_parts(cls, parts: tuple[Any, ...]) -> Done:
        outputs, effects, failure, rows, writes = parts
        recording = Recording(outputs, defaultdict(list, effects), *failure)
        return cls(recording, Rows(*rows), Writes(*writes))


class Refused(NamedTuple):
    """A `NeedsReactor` as it travels."""

    reason: Reason
    whole: Place | None = None
    """A table or counter that should have been sent as it is."""
    traceback: str | None = None
    about: str = ""
    stage: int | None = None
    """The one that was running, if any. The callback is number 0."""
    owner: str | None = None
    """Of what it conflicts over, if that is a stage's."""
    acted: bool = False
    """Whether marked work has had an effect outside the process, and so may not run again."""

    @classmethod
    def of(cls, refusal: NeedsReactor) -> Refused:
        return cls(refusal.reason, about=refusal.about, stage=refusal.stage)
