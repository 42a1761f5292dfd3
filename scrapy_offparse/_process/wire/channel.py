"""Messages over a pipe. A message is a list of byte strings, so a body needs no pickling."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import IO

GREETING = b"scrapy-offparse worker\n"
# From the pool:
SETUP, JOB, ANSWER = b"setup", b"job", b"answer"
# From a worker:
READY, QUESTION, RESULT = b"ready", b"question", b"result"
# Follows a result: resident memory, CPU seconds, and whether the worker now exits.
USAGE = struct.Struct("!Qd?")

_HEADER = struct.Struct("!B5Q")
_WORTH_JOINING = 1 << 18


def send(pipe: IO[bytes], parts: Sequence[bytes]) -> None:
    sizes = [*map(len, parts), 0, 0, 0, 0][:5]
    chunks = [_HEADER.pack(len(parts), *sizes), *parts]
    # Each write gives up the GIL, and has to wait for it again.
    for chunk in [b"".join(chunks)] if sum(sizes) < _WORTH_JOINING else chunks:
        pipe.write(chunk)
    pipe.flush()


def receive(pipe: IO[bytes]) -> list[bytes]:
    """Raises EOFError if the other side is gone, also in the middle of a message."""
    count, *sizes = _HEADER.unpack(_read(pipe, _HEADER.size))
    return [_read(pipe, size) for size in sizes[:count]]


def _read(pipe: IO[bytes], size: int) -> bytes:
    data = pipe.read(size)
    if len(data) != size:
        raise EOFError
    return data
