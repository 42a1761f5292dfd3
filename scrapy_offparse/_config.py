"""Validated settings."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from scrapy.settings import BaseSettings

from scrapy_offparse.errors import OffparseError

_Number = TypeVar("_Number", int, float)

POOLS = ("thread", "process")
SETTINGS = (
    "OFFPARSE_ENABLED",
    "OFFPARSE_POOL",
    "OFFPARSE_WORKERS",
    "OFFPARSE_MIN_SIZE",
    "OFFPARSE_MAX_PENDING_BYTES",
    "OFFPARSE_TIMEOUT",
    "OFFPARSE_WORKER_MAX_MEMORY_MB",
)
# One reactor can't keep more than this many workers busy.
_MOST_WORKERS = {"thread": 4, "process": 8}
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
    in_order: bool = False
    """People choose one request at a time to get their output in order."""

    @property
    def offload_all(self) -> bool:
        """Whether skipping by size, cost or learned use is off."""
        return self.min_tree_size == 0

    @property
    def threads(self) -> int:
        return self.workers if self.pool == "thread" else min(self.workers, _MOST_WORKERS["thread"])

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Config:
        pool = settings.get("OFFPARSE_POOL", "thread")
        if pool not in POOLS:
            raise OffparseError(f'OFFPARSE_POOL is {pool!r}; choose "thread" or "process".')
        workers = min(usable_cpus(), _MOST_WORKERS[pool])
        return cls(
            pool=pool,
            workers=_number(settings, "OFFPARSE_WORKERS", workers, least=1),
            min_tree_size=_number(settings, "OFFPARSE_MIN_SIZE", _MIN_TREE_SIZE),
            min_job_size=_number(settings, "OFFPARSE_MIN_SIZE", _MIN_JOB_SIZE),
            max_pending_bytes=_number(settings, "OFFPARSE_MAX_PENDING_BYTES", 32 << 20, least=1),
            timeout=_number(settings, "OFFPARSE_TIMEOUT", 180.0),
            worker_max_memory_mb=_number(settings, "OFFPARSE_WORKER_MAX_MEMORY_MB", 1024),
            in_order=settings.getint("CONCURRENT_REQUESTS") == 1,
        )


def is_enabled(settings: BaseSettings) -> bool:
    try:
        return settings.getbool("OFFPARSE_ENABLED", True)
    except (TypeError, ValueError):
        value = settings["OFFPARSE_ENABLED"]
        raise OffparseError(f"OFFPARSE_ENABLED is {value!r}; choose True or False.") from None


def unknown_settings(settings: BaseSettings) -> list[str]:
    return [n for n in map(str, settings) if n.startswith("OFFPARSE_") and n not in SETTINGS]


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


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The CPUs that this process may run on, less what a container's quota takes away."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
        except (OSError, ValueError):  # no such cgroup version, or a quota of "max"
            continue
        if quota > 0:
            return min(cpus, math.ceil(quota / period))
    return cpus
