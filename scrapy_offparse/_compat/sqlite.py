"""Lets a fork open a connection of its own to a database that the crawling process has open.

SQLite keeps one record of locks and shared memory for each file, found by device and inode. A fork
inherits the record but neither the locks nor the memory, so its files have to look like others.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

# Words in struct sqlite3_vfs, from its version 3 on.
_SET_SYSTEM_CALL, _GET_SYSTEM_CALL = 18, 19
_STAT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, use_errno=True)
_OTHER_DEVICE = 1 << 63

_kept: list[object] = []
"""The functions to which only SQLite refers."""


def can_part() -> bool:
    """Not with a Python that has SQLite built in and hides its names."""
    return "_sqlite3" not in sys.modules or hasattr(_library(), "sqlite3_vfs_find")


def part_from_the_parent() -> None:
    if "_sqlite3" not in sys.modules or not can_part():
        return
    find = _library().sqlite3_vfs_find
    find.restype = ctypes.POINTER(ctypes.c_void_p)
    vfs, address, text = find(None), ctypes.c_void_p, ctypes.c_char_p
    get = ctypes.CFUNCTYPE(address, address, text)(vfs[_GET_SYSTEM_CALL])
    put = ctypes.CFUNCTYPE(ctypes.c_int, address, text, _STAT)(vfs[_SET_SYSTEM_CALL])
    for name in (b"stat", b"fstat"):
        _kept.append(_on_another_device(_STAT(get(vfs, name))))
        put(vfs, name, _kept[-1])


def _on_another_device(stat: Any) -> Any:
    def call(file: int, status: int) -> int:
        result: int = stat(file, status)
        ctypes.c_uint64.from_address(status).value ^= _OTHER_DEVICE  # st_dev comes first
        return result

    return _STAT(call)


def _library() -> ctypes.CDLL:
    return ctypes.CDLL(getattr(sys.modules["_sqlite3"], "__file__", None))
