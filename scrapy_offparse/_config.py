"""Validated settings."""

from __future__ import annotations

import math
import os
import sys
from dataclasses import dataclass
from typing import TypeVar

from scrapy.settings import BaseSettings

from scrapy_offparse._machine import usable_cpus
from scrapy_offparse.errors import OffparseError

_Number = TypeVar("_Number", int, float)

THREAD, PROCESS, AUTO = POOLS = ("thread", "process", "auto")
SETTINGS = (
    "OFFPARSE_ENABLED",
    "OFFPARSE_POOL",
    "OFFPARSE_WORKERS",
    "OFFPARSE_MIN_SIZE",
    "OFFPARSE_MAX_PENDING_BYTES",
    "OFFPARSE_TIMEOUT",
    "OFFPARSE_WORKER_MAX_MEMORY_MB",
)
DEFAULT_TIMEOUT = 180.0
# One reactor can't keep more than this many workers busy.
_MOST_WORKERS = {THREAD: 4, PROCESS: 8, AUTO: 8}
# A thread takes over the parse alone and a process the whole callback, which pays sooner.
_MIN_TREE_SIZE = 16 * 1024
_MIN_JOB_SIZE = 4 * 1024


@dataclass(frozen=True)
class Config:
    pool: str
    workers: int
    min_tree_size: int
    min_job_size: int
    max_pending_bytes: int
    timeout: float
    worker_max_memory_mb: int
    offload_all: bool = False
    """Whether nothing is skipped for its size, its cost or an unused tree."""
    timeout_costs_page: bool = True
    """Otherwise a slow page is waited for, as under stock Scrapy."""
    shares_cpus: bool = False
    """Whether other crawls in this process count against its workers."""
    in_order: bool = False
    """People choose one request at a time to get their output in order."""
    is_debugging: bool = False
    """A post-mortem needs the real frames."""

    @property
    def threads(self) -> int:
        return self.workers if self.pool == "thread" else min(self.workers, _MOST_WORKERS["thread"])

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Config:
        given = settings.get("OFFPARSE_POOL", THREAD)
        pool = str(given).strip().strip("\"'").lower()
        if pool not in POOLS:
            raise OffparseError(
                f'OFFPARSE_POOL is {given!r}; choose "auto", "thread" or "process".'
            )
        workers = min(usable_cpus(), _MOST_WORKERS[pool])
        min_tree_size = _number(settings, "OFFPARSE_MIN_SIZE", _MIN_TREE_SIZE)
        return cls(
            pool=pool,
            workers=_number(settings, "OFFPARSE_WORKERS", workers, least=1),
            min_tree_size=min_tree_size,
            offload_all=min_tree_size == 0,
            min_job_size=_number(settings, "OFFPARSE_MIN_SIZE", _MIN_JOB_SIZE * (pool != AUTO)),
            max_pending_bytes=_number(settings, "OFFPARSE_MAX_PENDING_BYTES", 32 << 20, least=1),
            timeout=_number(settings, "OFFPARSE_TIMEOUT", DEFAULT_TIMEOUT),
            worker_max_memory_mb=_number(settings, "OFFPARSE_WORKER_MAX_MEMORY_MB", 1024),
            timeout_costs_page=pool != AUTO or "OFFPARSE_TIMEOUT" in settings,
            shares_cpus="OFFPARSE_WORKERS" not in settings,
            in_order=settings.getint("CONCURRENT_REQUESTS") == 1,
            is_debugging="--pdb" in sys.argv,
        )


def is_enabled(settings: BaseSettings) -> bool:
    try:
        return settings.getbool("OFFPARSE_ENABLED", True)
    except (TypeError, ValueError):
        value = settings["OFFPARSE_ENABLED"]
        raise OffparseError(f"OFFPARSE_ENABLED is {value!r}; choose True or False.") from None


def unknown_settings(settings: BaseSettings) -> list[str]:
    # Scrapy drops a settings module's names that aren't in capitals.
    module = sys.modules.get(os.environ.get("SCRAPY_SETTINGS_MODULE", ""))
    names = dict.fromkeys([*map(str, settings), *getattr(module, "__dict__", ())])
    return [n for n in names if n.strip().upper().startswith("OFFPARSE_") and n not in SETTINGS]


def _number(settings: BaseSettings, name: str, default: _Number, least: int = 0) -> _Number:
    given = settings.get(name, default)
    try:
        value = type(default)(given)
        valid = least <= value < math.inf and value == float(given) and type(given) is not bool
    except (TypeError, ValueError, OverflowError):
        valid = False
    if not valid:
        kind = "a whole number" if isinstance(default, int) else "a number"
        raise OffparseError(f"{name} is {given!r}; it must be {kind}, {least} or more.")
    return value
