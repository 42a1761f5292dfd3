"""Tells whether a file is as it was when a job opened it."""

from __future__ import annotations

import os

Signature = tuple[int, int, int] | None


def signature(path: str) -> Signature:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def is_state(path: str) -> bool:
    """Not code, which a worker checks as it imports, and not a device or the kernel's view."""
    return not path.endswith((".py", ".pyc")) and not path.startswith(("/dev/", "/proc/", "/sys/"))
