"""What the machine, or the container, leaves for this process, and what the crawl uses."""

from __future__ import annotations

import math
import os
import re
import sys
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from scrapy_offparse import _tuning

LOADED_AT = time.time()
"""When the crawling process had the project's code, near enough."""
_PROCESS = Path("/proc/self")
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
_MEMORY_FILES = (
    ("memory.max", "memory.current"),
    ("memory.high", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)
# Version 1 counts the groups below only under "total_", which comes later in the file.
_IDLE_CACHE = re.compile(r"^(?:total_)?inactive_file (\d+)$", re.MULTILINE)
_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", re.MULTILINE)
# glibc reserves up to 128 MB of addresses for each thread's heap, beside its stack.
_ADDRESSES_PER_THREAD = 144 << 20


def usable_cpus(process: Path = _PROCESS) -> int:
    """The CPUs that this process may run on, less what a cgroup's quota takes away."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for _, quota, period in _limits(process, "cpu", _CPU_FILES):
        cpus = min(cpus, math.ceil(quota / period)) if quota > 0 < period else cpus
    return cpus


def free_memory(process: Path = _PROCESS) -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    for folder, limit, used in _limits(process, "memory", _MEMORY_FILES):
        free = min(free, limit - used + _idle_cache(folder))
    return max(free, 0)


def _idle_cache(folder: Path) -> int:
    """The part of a cgroup's use that the kernel readily gives up."""
    try:
        return int(_IDLE_CACHE.findall((folder / "memory.stat").read_text())[-1])
    except (OSError, IndexError):
        return 0


def _limits(
    process: Path, controller: str, spellings: tuple[tuple[str, ...], ...]
) -> Iterator[tuple[Path, int, int]]:
    for folder in _cgroups(process, controller):
        for files in spellings:
            try:
                limit, other = map(int, " ".join((folder / f).read_text() for f in files).split())
            except (OSError, ValueError):  # the other cgroup version, or a limit of "max"
                continue
            yield folder, limit, other


def _cgroups(process: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's cgroup and of the ancestors that it can see."""
    try:
        groups, mounts = (os.fsdecode((process / f).read_bytes()) for f in ("cgroup", "mountinfo"))
    except OSError:
        return
    paths = {
        name: PurePosixPath(path)
        for names, path in re.findall(r"^\d+:([^:\n]*):(.*)$", groups, re.MULTILINE)
        for name in names.split(",")
    }
    for root, point, kind, options in _MOUNT.findall(mounts):
        # Version 2 has one hierarchy, which is listed without a name.
        name = "" if kind == "cgroup2" else controller
        if name in paths and (not name or name in options.split(",")):
            # A container may be shown only its own part of the hierarchy.
            path, top = paths[name], _unescaped(root)
            is_inside = path.is_relative_to(top) and ".." not in path.parts
            below = path.relative_to(top) if is_inside else PurePosixPath()
            yield from (Path(_unescaped(point), each) for each in (below, *below.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def has_addresses_for(threads: int) -> bool:
    """False under an address-space cap (``ulimit -v``) that this many threads might exhaust."""
    if sys.platform == "win32":
        return True
    import resource

    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    if cap == resource.RLIM_INFINITY:
        return True
    import psutil

    return bool(cap - psutil.Process().memory_info().vms > (threads + 2) * _ADDRESSES_PER_THREAD)


def seconds_wanted() -> float:
    """For how long this thread has had a CPU or waited for one, which other load doesn't change."""
    try:
        with open("/proc/thread-self/schedstat", "rb") as file:
            return time.thread_time() + int(file.read().split()[1]) / 1e9
    except (OSError, IndexError):
        return time.thread_time()


class Load:
    """Of the reactor, over the last quarter of a second or more."""

    def __init__(self) -> None:
        self.is_busy = self.is_reactor_busy = False
        """With and without the threads that take the GIL from it."""
        self.is_steadily_busy = False
        """In the period before that too. One collection, or a busy neighbour, can fill one."""
        self._was_busy = True
        self.seconds_per_page = 0.0
        """The reactor's CPU time."""
        self.pages = self._pages_before = 0
        self._since = time.monotonic(), *self._clocks()

    def note_page(self) -> None:
        self.pages += 1
        if now := self.look():
            self.seconds_per_page = (now[2] - self._since[2]) / (self.pages - self._pages_before)
            self._pages_before, self._since, self._was_busy = self.pages, now, self.is_busy

    def look(self) -> tuple[float, float, float] | None:
        """Judges anew, if it has been long enough to tell, and then returns the clocks."""
        if (elapsed := time.monotonic() - self._since[0]) <= _tuning.LOAD_WINDOW:
            return None
        wanted, worked = self._clocks()
        self.is_busy = wanted - self._since[1] > elapsed / 2
        self.is_steadily_busy = self.is_busy and self._was_busy
        self.is_reactor_busy = worked - self._since[2] > elapsed / 2
        return time.monotonic(), wanted, worked

    @staticmethod
    def _clocks() -> tuple[float, float]:
        in_other_threads = time.process_time() - time.thread_time()
        return seconds_wanted() + in_other_threads, time.thread_time()


class Recent:
    """The last few timings of something."""

    def __init__(self, most: int) -> None:
        self._timings: deque[float] = deque(maxlen=most)
        self.count = 0
        self.mean = 0.0
        """Without the slowest, which may have loaded a table or met the garbage collector."""

    def add(self, seconds: float) -> None:
        timings, self.count = self._timings, self.count + 1
        timings.append(seconds)
        others = len(timings) - 1
        self.mean = (sum(timings) - max(timings)) / others if others else seconds
