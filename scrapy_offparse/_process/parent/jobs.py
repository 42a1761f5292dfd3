"""A job as the pool knows it: bytes to send, and what became of them."""

from __future__ import annotations

import enum
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

from scrapy_offparse._process.wire import channel
from scrapy_offparse._reasons import Cause, Reason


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
    times_out: bool = True
    """Even if it isn't yielding. One that is may be waiting for what only its output sets off."""
    worker: object = None
    """The one that has run it."""
    only_for: object = None
    generation: int = 0
    is_warm: bool = False
    """Whether its worker was past the first jobs, which also load and read code."""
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
    spool: IO[bytes] | None = None
    spool_error: Reason | None = None

    def again(self) -> Job:
        """The same job for the same worker, without its parts, and without later changes."""
        shared = [Shared(each.key, list(each.chunks)) for each in self.shared]
        return Job(self.group, shared, [], self.is_marked, self.times_out, only_for=self.worker)

    def start_over(self) -> None:
        if self.spool:
            with suppress(OSError):  # it tries again to write what didn't fit
                self.spool.close()
        self.spool, self.spool_error, self.has_asked = None, None, False

    def store(self, chunk: Sequence[bytes]) -> None:
        if self.spool_error:
            return
        try:
            self.spool = self.spool or tempfile.TemporaryFile(prefix="offparse-")  # noqa: SIM115
            channel.send(self.spool, chunk)
        except OSError as error:
            detail = f"yields more than the temporary folder takes ({error})"
            self.spool_error = Reason(Cause.LIMIT, detail)
