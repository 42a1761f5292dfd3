"""What the machine, or the container, leaves for this process."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_MEMORY_FILES = (
    ("memory.max", "memory.current"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
)
# glibc reserves up to 128 MB of addresses for each thread's heap, beside its stack.
_ADDRESSES_PER_THREAD = 144 << 20


def usable_cpus(cgroup: Path = _CGROUP) -> int:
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


def free_memory(cgroup: Path = _CGROUP) -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    for files in _MEMORY_FILES:
        try:
            limit, used = (int((cgroup / name).read_text()) for name in files)
        except (OSError, ValueError):
            continue
        # The use includes file caches, which the kernel gives up.
        return min(free, max(limit - used, limit // 2 - psutil.Process().memory_info().rss))
    return free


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
