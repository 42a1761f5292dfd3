"""Which crawls a trial runs, and in what order."""

from __future__ import annotations

import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from scrapy_offparse._trial.compare import Difference, Variation, compare
from scrapy_offparse._trial.launch import launch
from scrapy_offparse._trial.model import (
    POOLS,
    STOCK,
    CrawlSpec,
    FolderError,
    Options,
    ProjectState,
    Recorded,
    Replayed,
    StoppedError,
    TrialError,
)
from scrapy_offparse._trial.report import printable
from scrapy_offparse._trial.summary import Findings, summarise


def run(options: Options, *, log_file: str | None, show_log: bool) -> dict[str, Any]:
    if log_file:
        try:
            Path(log_file).touch()
        except OSError as error:
            raise TrialError(f"Can't write the log to {log_file}: {error.strerror}.") from None
    console = Console(stderr=True)
    progress = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[pages]} pages"),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        # A drawing thread would compete with the crawl that is being timed.
        auto_refresh=False,
        disable=not console.is_terminal,
    )
    with (
        _exit_on_signals(),
        _temporary_folder() as folder,
        progress,
    ):
        return summarise(_Trial(options, Path(folder), progress, log_file, show_log).run())


def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="offparse-")
    except OSError as error:
        raise FolderError(error.strerror) from None


@dataclass
class _Trial:
    options: Options
    folder: Path
    progress: Progress
    log_file: str | None
    show_log: bool
    unsafe: dict[str, str] = field(default_factory=dict)
    wire_seconds: float = 0.0

    def run(self) -> Findings:
        self.progress.console.print(
            "Callbacks and middlewares will run several times for each page, and the spider's "
            "closed() is called several times, with trial data. "
            "Pipelines that write or connect are left out, and feeds are discarded.",
            soft_wrap=True,
        )
        recorded, project = self._crawl("Downloading", self.options.pages, None)
        self.wire_seconds = recorded.wire_seconds
        while True:
            try:
                return self._replay(recorded, project)
            except StoppedError as stopped:
                # All over again, since replays compare only if they ran the same stages.
                self.unsafe |= stopped.args[0]

    def _replay(self, recorded: Recorded, project: ProjectState) -> Findings:
        pages = recorded.pages
        runs: dict[str, Replayed] = {STOCK: self._crawl("Timing stock Scrapy", None, STOCK)}
        for pool in POOLS:
            runs[pool] = self._crawl(f"Timing the {pool} pool", None, pool)
        # After the pools, so that a clock that ticked for one of them has ticked for this too.
        again = self._crawl("Looking for fields that vary", pages, STOCK, list(runs[STOCK].pages))
        variation = Variation.between(runs[STOCK], again)

        differences: dict[str, list[Difference]] = {}
        order_matters = False
        for pool in POOLS:
            suspects = {d.page for d in compare(runs[STOCK], runs[pool], variation)}
            if not suspects:
                continue
            # The output of a spider with state depends on the order of responses under stock
            # Scrapy too. A pool is wrong only if stock, given the same order, disagrees with it.
            like_pool = self._crawl("Checking a difference", pages, STOCK, list(runs[pool].pages))
            if found := [
                d for d in compare(like_pool, runs[pool], variation) if d.page in suspects
            ]:
                differences[pool] = found
            else:
                order_matters = True
        return Findings(
            self.options, project, recorded, runs, again, variation, differences, order_matters
        )

    def _crawl(
        self, label: str, total: int | None, mode: str | None, order: list[int] | None = None
    ) -> Any:
        if self.progress.disable:
            print(f"{label}...", file=sys.stderr, flush=True)
        task = self.progress.add_task(label, total=total, pages=0)
        log = self.folder / "log"
        try:
            return launch(
                CrawlSpec(self.options, self.folder, mode, order, self.unsafe, self.wire_seconds),
                log,
                lambda done: self.progress.update(task, completed=done, pages=done, refresh=True),
            )
        finally:
            self.progress.update(task, total=1, completed=1)
            if log.exists():
                self._pass_on(log)

    def _pass_on(self, log: Path) -> None:
        if self.log_file:
            with Path(self.log_file).open("ab") as output:
                output.write(log.read_bytes())
        elif self.show_log:
            print(printable(log.read_text("utf-8", "replace")), end="", file=sys.stderr)


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Unwind on a kill or a closed terminal as on Ctrl-C, so that the clean-up runs."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # nohup has SIGHUP ignored, and means it.
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
