"""Messages over a pipe. A message is a list of byte strings, so a body needs no pickling."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import IO

GREETING = b"scrapy-offparse worker\n"
# From the pool:
SETUP, JOB, ANSWER = b"setup", b"job", b"answer"
# From a worker:
READY, STARTED, QUESTION, RESULT = b"ready", b"started", b"question", b"result"
# Ends a result: memory, CPU seconds of the job and in all, why the worker exits, whether it has a
# next job.
USAGE = struct.Struct("!QddB?")
FULL, SPOILT = 1, 2
"""Why a worker exits: for its memory, or for anything else."""

AGAIN = b"again"
"""From a worker that starts its job over."""
OUR_FAULT = 70
"""The exit status of a worker whose own machinery has failed."""
STOPPED = 71
"""That of a sealed worker which has made a system call outside any job's own code."""
SHARED_MEMORY = 7
"""That of a fork which has touched memory that the crawling process shares: SIGBUS, on Linux."""

_COUNT = struct.Struct("!I")
_WORTH_JOINING = 1 << 18


def key_of(*names: object) -> bytes:
    """For something that a worker keeps between jobs."""
    return ascii(names).encode()


def send(pipe: IO[bytes], parts: Sequence[bytes]) -> None:
    sizes = list(map(len, parts))
    chunks = [struct.pack(f"!I{len(parts)}Q", len(parts), *sizes), *parts]
    # Each write gives up the GIL, and has to wait for it again.
    for chunk in [b"".join(chunks)] if sum(sizes) < _WORTH_JOINING else chunks:
        pipe.write(chunk)
    pipe.flush()


def receive(pipe: IO[bytes]) -> list[bytes]:
    """Raises EOFError if the other side is gone, also in the middle of a message."""
    (count,) = _COUNT.unpack(_read(pipe, _COUNT.size))
    return [_read(pipe, size) for size in struct.unpack(f"!{count}Q", _read(pipe, 8 * count))]


def _read(pipe: IO[bytes], size: int) -> bytes:
    """A pipe without a buffer gives what it has."""
    chunks = []
    while size:
        if not (chunk := pipe.read(size)):
            raise EOFError
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)
