"""What the command and its child processes tell each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

STOCK = "stock"
AUTO = "auto"
POOLS = ("thread", "process", AUTO)
PLACES = ("reactor", "thread", "process")

# With fewer pages, the start and the end of a crawl outweigh its steady part.
ENOUGH_PAGES = 20
# The field that marks an item that a pipeline has dropped.
DROPPED = "(dropped)"
# The exit status of a child that can't write to the trial's folder, and so can't answer.
CANNOT_WRITE = 74


class Part(NamedTuple):
    """What a share of the reactor's time goes to."""

    kind: str
    name: str


CALLBACK, HOOK, PIPELINE = "callback", "spider_middleware", "pipeline"
DOWNLOADS = Part("downloads", "Downloads")
RULES = Part("rules", "Following rules")
FEEDS = Part("feeds", "Feeds")
LOGGING = Part("logging", "Logging")
SCRAPY = Part("scrapy", "Scrapy itself")
OURS = Part("offparse", "scrapy-offparse")


class Stay(NamedTuple):
    pages_in_pool: int
    reason: str | None = None
    way_out: str | None = None


class LeftOut(NamedTuple):
    kind: str
    name: str
    reason: str


class StoppedError(Exception):
    """A replay was about to act outside its process. The argument has the reason, by stage."""


class TrialError(Exception):
    """The trial can't go on, for a reason that the user should read."""


class FolderError(TrialError):
    """The temporary folder is unusable. The argument is the cause."""

    def __str__(self) -> str:
        return (
            f"Can't keep the pages in a temporary folder: {self.args[0]}. "
            "Set TMPDIR to a writable folder with free space."
        )


@dataclass(frozen=True)
class Options:
    """What the user asked for."""

    spider: str
    pages: int
    arguments: dict[str, str]
    settings: dict[str, str]


@dataclass(frozen=True)
class CrawlSpec:
    """One crawl: the recording, or a replay of it."""

    options: Options
    folder: Path
    # None to record, else STOCK or a pool.
    mode: str | None
    # Take the pages one at a time in this order, and don't time the crawl.
    order: list[int] | None = None
    # The stages that earlier replays were stopped for, with the reason.
    unsafe: dict[str, str] = field(default_factory=dict)
    # The reactor's CPU time for a trip over the network.
    wire_seconds: float = 0.0

    @property
    def stopped(self) -> Path:
        return self.folder / "stopped"

    @property
    def recording(self) -> Path:
        return self.folder / "recording"

    @property
    def answer(self) -> Path:
        return self.folder / "answer"

    @property
    def progress(self) -> Path:
        """A file that grows by a byte for each page."""
        return self.folder / "progress"


@dataclass(frozen=True)
class ProjectState:
    """How much of scrapy-offparse the project has already, leaving `-s` aside."""

    class_name: str
    bases: list[str]
    has_mixin: bool
    has_addon: bool
    # By the add-on, or by an entry of its own.
    has_middleware: bool
    has_other_addons: bool
    enabled: bool
    pool: str
    custom_settings: set[str]


@dataclass
class Recorded:
    pages: int
    size: int
    # Pages a second once the download was under way.
    pace: float | None
    extensions_off: list[str]
    wire_seconds: float
    read_stdin: bool = False


class FlatOutput(NamedTuple):
    """An item, request or error, flattened so that it compares without its class at hand."""

    kind: str
    fields: dict[str, str]
    # Of a request that the duplicate filter may drop.
    fingerprint: bytes | None = None


@dataclass
class RecordedPage:
    url: str
    callback: str
    outputs: list[FlatOutput] = field(default_factory=list)
    # None if the response never reached the callback.
    cpu_seconds: float | None = None


class Lap(NamedTuple):
    pages: int
    # Those that came through the pipelines.
    items: int
    seconds: float
    reactor_seconds: float
    worst_stall: float


@dataclass
class Replayed:
    # In the order in which their callbacks finished.
    pages: dict[int, RecordedPage] = field(default_factory=dict)
    first_lap: Lap | None = None
    laps: list[Lap] = field(default_factory=list)
    # For each callback, the calls in each of PLACES and the reason for those on the reactor.
    placement: dict[str, dict[str, Any]] = field(default_factory=dict)
    stats: dict[str, Any] = field(default_factory=dict)
    # The fingerprints that got past the duplicate filter in the first lap.
    scheduled: set[bytes] = field(default_factory=set)
    sifted_per_page: float = 0.0
    shares: dict[Part, float] = field(default_factory=dict)
    stays: dict[Part, Stay] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    peak_memory: int = 0
    # The share of the machine's CPU time that went to other programs meanwhile.
    other_load: float = 0.0
