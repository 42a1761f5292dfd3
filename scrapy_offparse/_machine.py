"""What the machine, or the container, leaves for this process."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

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
