"""Runs crawls in fresh processes and watches them from outside."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import digests

READY = "benchmark ready"
# In a job's settings, this becomes an empty folder for the crawl's feeds and databases.
FOLDER = "{folder}"
CRAWL = ("-m", "benchmarks.crawl")
MEMORY = "proportional set size (PSS)" if psutil.LINUX else "resident size"


class CrawlFailed(Exception):
    pass


@dataclass(frozen=True)
class Job:
    spider: str
    base_url: str
    paths: list[str]
    settings: dict
    probes: Sequence[str] = ("Output", "Lag")  # class names in benchmarks.probes
    arguments: dict = field(default_factory=dict)  # for the spider
    gated: bool = False  # say READY after the imports, then wait for standard input


def descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.Error:
        return []


def total(processes: Iterable[psutil.Process], read: Callable[[psutil.Process], float]) -> float:
    """Add up a reading over those of the processes that are still there."""
    amount = 0
    for process in processes:
        with suppress(psutil.Error):
            amount += read(process)
    return amount


def memory(processes: Iterable[psutil.Process]) -> float:
    """Bytes. A shared page counts once on Linux, and elsewhere once for each process."""
    if psutil.LINUX:
        return total(processes, lambda process: process.memory_full_info().pss)
    return total(processes, lambda process: process.memory_info().rss)


def cpu_seconds(process: psutil.Process) -> float:
    """Of the process and its descendants. Windows forgets those that have ended."""
    return total([process, *descendants(process)], lambda member: sum(member.cpu_times()[:4]))


def run(
    jobs: Sequence[Job],
    *,
    program: Sequence[str] = (sys.executable, *CRAWL),
    interval: float = 0.05,
    memory_load: float = 0.01,
    on_sample: Callable[[psutil.Process, float], None] | None = None,
    timeout: float = 1800,
) -> tuple[list[dict], int]:
    """Run the jobs side by side. Give their results, and their peak memory with all children.

    Reading memory walks the page tables, so it is spaced to take only `memory_load` of one core.
    `on_sample` gets the first crawl's process and the latest reading, every `interval` seconds.
    """
    gated = len(jobs) > 1
    with TemporaryDirectory() as folder, ExitStack() as stack:
        crawls, result_files, outputs = [], [], []
        for number, job in enumerate(jobs):
            job_file = Path(folder, f"job{number}.json")
            outputs.append(Path(folder, f"output{number}"))
            outputs[-1].mkdir()
            text = json.dumps(asdict(replace(job, gated=gated)))
            job_file.write_text(text.replace(FOLDER, outputs[-1].as_posix()))
            result_files.append(Path(folder, f"result{number}.json"))
            crawl = psutil.Popen(
                [*program, job_file, result_files[-1]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if gated else None,
                text=True,
            )
            crawls.append(stack.enter_context(crawl))
            stack.callback(_kill, crawl)
        if gated:
            _start_together(crawls)
        peak = _watch(crawls, interval, memory_load, on_sample, timeout)
        for crawl, file in zip(crawls, result_files, strict=True):
            if crawl.returncode or not file.exists():
                raise CrawlFailed(f"the crawl failed, with exit status {crawl.returncode}")
        return [
            {**json.loads(file.read_bytes()), "files": digests.of_files(output)}
            for file, output in zip(result_files, outputs, strict=True)
        ], peak


def _start_together(crawls: list[psutil.Popen]) -> None:
    for crawl in crawls:
        if not any(line.strip() == READY for line in crawl.stdout):
            raise CrawlFailed("the crawl failed to start")
    for crawl in crawls:
        crawl.stdin.close()


def _watch(
    crawls: list[psutil.Popen], interval: float, memory_load: float, on_sample, timeout: float
) -> int:
    peak, next_reading, deadline = 0, 0.0, time.monotonic() + timeout
    while any(crawl.poll() is None for crawl in crawls):
        now = time.monotonic()
        if now > deadline:
            raise CrawlFailed(f"the crawl was still running after {timeout:g} s")
        if now >= next_reading:
            began = time.thread_time()
            family = [*crawls, *(child for crawl in crawls for child in descendants(crawl))]
            latest = memory(family)
            peak = max(peak, latest)
            next_reading = now + (time.thread_time() - began) / memory_load
        if on_sample:
            on_sample(crawls[0], latest)
        time.sleep(interval)
    return peak


def _kill(crawl: psutil.Popen) -> None:
    if crawl.poll() is None:
        for process in [crawl, *descendants(crawl)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
