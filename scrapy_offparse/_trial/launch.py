"""Run one crawl in a fresh process, and leave nothing of it running."""

from __future__ import annotations

import os
import pickle
import random
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from scrapy_offparse._trial.model import (
    CANNOT_WRITE,
    CrawlSpec,
    FolderError,
    Replayed,
    StoppedError,
    TrialError,
)

# `python -m` would put the working directory first, where a spider's file can hide a real module.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from scrapy_offparse._trial.child import main; main(sys.argv[1])"
)
# One for all crawls, so that a spider that loops over a set does so in the same order in each.
_HASH_SEED = str(random.randrange(1, 2**32))
_POLL_SECONDS = 0.1
_STUCK_SECONDS = 300


def launch(spec: CrawlSpec, log: Path, on_progress: Callable[[int], None]) -> Any:
    spec_file = spec.folder / "spec"
    try:
        spec_file.write_bytes(pickle.dumps(spec))
        spec.progress.write_bytes(b"")
        spec.answer.unlink(missing_ok=True)
        spec.stopped.unlink(missing_ok=True)
        output = log.open("wb")
    except OSError as error:
        raise FolderError(error.strerror) from None
    with output:
        child = psutil.Popen(
            [sys.executable, "-c", _BOOT, str(spec_file), *sys.path],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            # With TMPDIR, what a killed crawl leaves is removed along with the trial's folder.
            env={"PYTHONHASHSEED": _HASH_SEED, **os.environ, "TMPDIR": str(spec.folder)},
        )
        family = _Family(child)
        try:
            _follow(spec, child, family, on_progress)
        finally:
            family.kill()
            child.wait()

    if spec.stopped.exists():
        raise StoppedError(pickle.loads(spec.stopped.read_bytes()))
    if child.returncode == CANNOT_WRITE:
        raise FolderError("it is full or read-only")
    if not spec.answer.exists():
        tail = "\n".join(log.read_text("utf-8", "replace").splitlines()[-15:])
        raise TrialError(
            f"The {_name(spec)} ended early, with status {child.returncode}. "
            f"Its last output:\n{tail}"
        )
    answer = pickle.loads(spec.answer.read_bytes())
    if isinstance(answer, TrialError):
        raise answer
    if isinstance(answer, Replayed):
        answer.peak_memory, answer.other_load = family.peak_memory, family.other_load
    return answer


class _Family:
    """A child and every worker that it has been seen to have."""

    def __init__(self, child: psutil.Process) -> None:
        self._child = child
        self._cpu_seconds = {child: 0.0}
        self._machine_at_start = _machine_seconds()
        self.peak_memory = 0
        self.other_load = 0.0

    def sample(self) -> None:
        with suppress(psutil.Error):
            memory = 0
            for process in [self._child, *self._child.children(recursive=True)]:
                self._cpu_seconds[process] = sum(process.cpu_times()[:2])
                memory += process.memory_info().rss
            self.peak_memory = max(self.peak_memory, memory)
            busy, total = _machine_seconds()
            busy -= self._machine_at_start[0] + sum(self._cpu_seconds.values())
            total -= self._machine_at_start[1]
            self.other_load = max(0.0, busy / total) if total > 0 else 0.0

    def kill(self) -> None:
        self.sample()
        for process in self._cpu_seconds:
            with suppress(psutil.Error):
                process.kill()


def _machine_seconds() -> tuple[float, float]:
    """The CPU time that the machine has spent working, and that it has had in all."""
    times = psutil.cpu_times()
    busy = times.user + times.system + getattr(times, "nice", 0) + getattr(times, "steal", 0)
    return busy, busy + times.idle + getattr(times, "iowait", 0)


def _follow(
    spec: CrawlSpec, child: psutil.Popen, family: _Family, on_progress: Callable[[int], None]
) -> None:
    pages = 0
    last_page_at = time.monotonic()
    while child.poll() is None and not _is_stopped(spec):
        family.sample()
        if (now_done := spec.progress.stat().st_size) > pages:
            pages, last_page_at = now_done, time.monotonic()
        elif spec.mode and time.monotonic() - last_page_at > _STUCK_SECONDS:
            raise TrialError(
                f"The {_name(spec)} got no further in {_STUCK_SECONDS} seconds. "
                "The spider may be waiting for something that only a live crawl has."
            )
        on_progress(pages)
        time.sleep(_POLL_SECONDS)


def _is_stopped(spec: CrawlSpec) -> bool:
    """A worker may have been the one to stop."""
    return spec.stopped.exists() and spec.stopped.stat().st_size > 0


def _name(spec: CrawlSpec) -> str:
    return f"{spec.mode} replay" if spec.mode else "download"
