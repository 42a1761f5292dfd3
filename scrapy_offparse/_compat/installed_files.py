"""Makes, on a sealed job's behalf, the system calls that only read an installed package's files.

Libraries look at their own data all the time. No crawl changes that, but a filter can't see a path.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence

# The numbers and the registers are those of x86-64.
_OPEN, _OPENAT, _CLOSE, _FSTATAT, _STATX = 2, 257, 3, 262, 332
_PATH_ARGUMENT = {_OPEN: 0, 4: 0, 6: 0, 21: 0, 89: 0, _OPENAT: 1, _FSTATAT: 1, _STATX: 1}
_ON_A_DESCRIPTOR = (0, _CLOSE, 5, 8, 16, 17, 72, 217)  # read, fstat, lseek and the like
CALLS = (*_PATH_ARGUMENT, *_ON_A_DESCRIPTOR)
PASSWORD = 0x0FF9A85E
"""The filter lets those calls through if this is their sixth argument, which none of them has."""
_ARGUMENTS_AT, _RESULT_AT = (13, 14, 17, 7, 5), 18  # words in a ucontext_t
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Reader:
    def __init__(self, is_installed: Callable[[str], bool]) -> None:
        self._is_installed = is_installed
        self._opened: set[int] = set()
        self._syscall = ctypes.CDLL(None, use_errno=True).syscall
        self._syscall.restype = ctypes.c_long

    def serves(self, number: int, context: ctypes._Pointer[ctypes.c_long]) -> bool:
        """If so, the call has been made, and the stopped thread will find its result."""
        arguments = [context[word] for word in _ARGUMENTS_AT]
        if not self._only_reads(number, arguments):
            return False
        result = self._syscall(*map(ctypes.c_long, (number, *arguments, PASSWORD)))
        context[_RESULT_AT] = result if result >= 0 else -ctypes.get_errno()
        if number in (_OPEN, _OPENAT) and result >= 0:
            self._opened.add(result)
        elif number == _CLOSE:
            self._opened.discard(arguments[0])
        return True

    def _only_reads(self, number: int, arguments: Sequence[int]) -> bool:
        if number not in _PATH_ARGUMENT:
            return number in _ON_A_DESCRIPTOR and arguments[0] in self._opened
        index = _PATH_ARGUMENT[number]
        path = os.fsdecode(ctypes.c_char_p(arguments[index]).value or b"")
        if not path:  # how the C library spells fstat()
            return number in (_FSTATAT, _STATX) and arguments[0] in self._opened
        is_writing = number in (_OPEN, _OPENAT) and arguments[index + 1] & _WRITING
        return not is_writing and os.path.isabs(path) and self._is_installed(path)
