"""A job as the pool knows it: bytes to send, and what became of them."""

from __future__ import annotations

import enum
import time
from collections.abc import Callable
from dataclasses import dataclass, field


class End(enum.Enum):
    DONE = enum.auto()
    CRASHED = enum.auto()
    TIMED_OUT = enum.auto()
    NOT_RUN = enum.auto()
    STUCK = enum.auto()
    SHARES_MEMORY = enum.auto()
    STOPPED = enum.auto()
    """By the kernel, where the worker could not say why."""
    BROKEN = enum.auto()
    """Our own machinery failed."""


@dataclass(eq=False)
class Shared:
    """Something that workers keep between jobs. Each gets the chunks that it hasn't had yet."""

    key: bytes
    chunks: list[bytes]


@dataclass(eq=False)
class Job:
    group: bytes
    shared: list[Shared]
    parts: list[bytes]
    on_end: Callable[[End], None] = field(init=False)
    on_question: Callable[[bytes, Callable[[bytes, list[Shared]], None], bool], None] = field(
        init=False
    )
    is_marked: bool = False
    worker: object = None
    """The one that has run it."""
    only_for: object = None
    generation: int = 0
    is_warm: bool = False
    """Whether its worker was past the first jobs, which also load and read code."""
    has_started_over: bool = False
    queued_at: float = field(default_factory=time.monotonic)
    waited: float = 0.0
    worked: float = 0.0
    memory: int = 0
    """Of all workers together, when the job ended."""
    deaths: list[str] = field(default_factory=list)
    unstarted: int = 0
    """How many workers were lost before they had begun it."""
    has_asked: bool = False
    result: list[bytes] = field(default_factory=list)

    def again(self) -> Job:
        """The same job for the same worker, without its parts, and without later changes."""
        shared = [Shared(each.key, list(each.chunks)) for each in self.shared]
        return Job(self.group, shared, [], self.is_marked, only_for=self.worker)
