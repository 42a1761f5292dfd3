"""Has the kernel refuse a forked worker every system call but those that only compute.

The filter can't be lifted, so the worker opens what it needs beforehand, and asks the crawling
process for the rest.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import signal
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from scrapy_offparse._compat.installed_files import CALLS, PASSWORD, Reader

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# Each call's number on those two, in that order.
_HARMLESS = {
    "brk": (12, 214),
    "madvise": (28, 233),
    "mbind": (237, 235),
    "mprotect": (10, 226),
    "mremap": (25, 216),
    "munmap": (11, 215),
    "clock_getres": (229, 114),
    "clock_gettime": (228, 113),
    "getrusage": (98, 165),
    "gettimeofday": (96, 169),
    "getrandom": (318, 278),
    "getcwd": (79, 17),
    "getpid": (39, 172),
    "gettid": (186, 178),
    "sched_getaffinity": (204, 123),
    "sched_yield": (24, 124),
    "sysinfo": (99, 179),  # qsort() asks how much memory there is
    "uname": (63, 160),
    "restart_syscall": (219, 128),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sigaltstack": (131, 132),
    "exit_group": (231, 94),
    # Every descriptor is our own or leads to the trap, where a write shows afterwards. Stopping
    # the job at once would hide a crash that begins with a message.
    "write": (1, 64),
    "writev": (20, 66),
}
_READ, _PREAD, _LSEEK, _IOCTL = (0, 63), (17, 67), (8, 62), (16, 29)
_MMAP, _FUTEX, _TGKILL, _TKILL, _PRLIMIT = (9, 222), (202, 98), (234, 131), (200, 130), (302, 261)
_SECCOMP, _PRCTL = (317, 277), (157, 167)
_WORDS = {
    "reads from an open file": (_READ, _PREAD, _LSEEK, (19, 65), (5, 80)),
    "looks at a file or folder": ((4, 79), (6, 79), (262, 79), (332, 291), (21, 48), (89, 78)),
    "opens a file": ((2, 56), (257, 56)),
    "waits": (_FUTEX, (35, 101), (230, 115), (7, 73), (23, 72), (270, 72)),
    "uses a connection": ((41, 198), (42, 203), (44, 206), (45, 207)),
}

# Classic BPF, over the kernel's struct seccomp_data.
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _TRAP = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x30000)
_Instruction = tuple[int, int, int, int]

_MAP_ANONYMOUS, _FUTEX_COMMAND, _FUTEX_WAKE = 0x20, 0x7F, 1
_PR_GET_NAME, _PR_SET_NO_NEW_PRIVS = 16, 38
_SET_MODE_FILTER = _FOR_ALL_THREADS = 1
_SA_SIGINFO, _SYSCALL_FIELD = 4, 6

_kept: list[object] = []
"""The handler, to which only the kernel refers."""


def is_possible() -> bool:
    """A kernel that takes filters complains of a missing one's address, and not of the request."""
    if sys.platform != "linux" or platform.machine() not in _ARCHITECTURES or sys.maxsize < 1 << 32:
        return False
    result = _call("syscall", _here(_SECCOMP), _SET_MODE_FILTER, _FOR_ALL_THREADS, 0)
    return result < 0 and ctypes.get_errno() == errno.EFAULT


def apply(
    descriptors: list[int], stop: Callable[[str], NoReturn], is_installed: Callable[[str], bool]
) -> None:
    """``stop`` is told what a job has tried. Only ``descriptors`` may still be read."""
    if sys.platform != "linux":
        raise OSError("only Linux filters system calls")
    import resource

    # Or each mktime() would look at that file, and the C library at the terminal as it aborts.
    os.putenv("TZ", os.environ.get("TZ", ":/etc/localtime"))
    os.putenv("LIBC_FATAL_STDERR_", "1")
    _call("tzset")
    # A call that is made with signals blocked, as to start a thread, kills the worker outright.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    reader = Reader(is_installed) if platform.machine() == "x86_64" else None
    _handle_with(stop, reader)
    instructions = _filter(descriptors)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = ctypes.create_string_buffer(
        struct.pack("HP", len(instructions), ctypes.addressof(code))
    )
    arguments = _here(_SECCOMP), _SET_MODE_FILTER, _FOR_ALL_THREADS, ctypes.addressof(program)
    if _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or _call("syscall", *arguments):
        raise OSError("the kernel refuses to filter system calls")


def _filter(descriptors: list[int]) -> list[_Instruction]:
    pid = os.getpid()
    rules = [
        *(_allow_if(call, 0, n) for call in (_READ, _PREAD, _LSEEK, _IOCTL) for n in descriptors),
        _allow_if(_MMAP, 3, _MAP_ANONYMOUS, mask=_MAP_ANONYMOUS),
        # With one thread, a wait for a lock is either a pause or for ever.
        _allow_if(_FUTEX, 1, _FUTEX_WAKE, mask=_FUTEX_COMMAND),
        # abort() and faulthandler need these to end the process, which must count as a crash.
        _allow_if(_TGKILL, 0, pid),
        _allow_if(_TKILL, 0, pid),
        _allow_if(_PRLIMIT, 0, 0),
        _allow_if(_PRCTL, 0, _PR_GET_NAME),
    ]
    if platform.machine() == "x86_64":
        rules += [_allow_if((number, number), 5, PASSWORD) for number in CALLS]
    instructions = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_IF_EQUAL, 1, 0, _ARCHITECTURES[platform.machine()]),
        _TRAP,
        (_LOAD, 0, 0, _NUMBER_AT),
    ]
    for call in _HARMLESS.values():
        instructions += [(_IF_EQUAL, 0, 1, _here(call)), _ALLOW]
    return [*instructions, *(each for rule in rules for each in rule), _TRAP]


def _allow_if(
    call: tuple[int, int], argument: int, value: int, mask: int = 0xFFFFFFFF
) -> list[_Instruction]:
    return [
        (_LOAD, 0, 0, _NUMBER_AT),
        (_IF_EQUAL, 0, 4, _here(call)),
        (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument),
        (_AND, 0, 0, mask),
        (_IF_EQUAL, 0, 1, value),
        _ALLOW,
    ]


def _handle_with(stop: Callable[[str], NoReturn], reader: Reader | None) -> None:
    """Not with the signal module, whose handlers run after the call has returned nonsense."""

    def handle(_signal: int, details: Any, context: Any) -> None:
        number = details[_SYSCALL_FIELD]
        with suppress(BaseException):  # or the call would return
            if reader and reader.serves(number, context):
                return
        named = (words for words, calls in _WORDS.items() if number in map(_here, calls))
        stop(next(named, f"makes system call {number}"))

    pointers = ctypes.POINTER(ctypes.c_int), ctypes.POINTER(ctypes.c_long)
    handler = ctypes.CFUNCTYPE(None, ctypes.c_int, *pointers)(handle)
    _kept.append(handler)
    address = ctypes.cast(handler, ctypes.c_void_p).value
    action = ctypes.create_string_buffer(struct.pack("P128xiP", address, _SA_SIGINFO, 0))
    if _call("sigaction", signal.SIGSYS, ctypes.addressof(action), 0):
        raise OSError("SIGSYS can't be handled")


def _here(numbers: tuple[int, int]) -> int:
    return numbers[list(_ARCHITECTURES).index(platform.machine())]


def _call(function: str, *arguments: int) -> int:
    return int(getattr(ctypes.CDLL(None, use_errno=True), function)(*map(ctypes.c_long, arguments)))
