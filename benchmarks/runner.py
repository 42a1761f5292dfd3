"""Runs crawls in fresh processes and watches them from outside."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

READY = "benchmark ready"

# Finding children reads the whole process table, so it is done less often than sampling them.
_CENSUS_INTERVAL = 0.5


class CrawlFailed(Exception):
    pass


@dataclass(frozen=True)
class Job:
    spider: str
    base_url: str
    paths: list[str]
    settings: dict
    probes: Sequence[str] = ("Output", "Lag")  # class names in benchmarks.probes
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
    """Resident bytes. Shared libraries count once per process, which errs against workers."""
    return total(processes, lambda process: process.memory_info().rss)


def cpu_seconds(process: psutil.Process) -> float:
    """Of the process and its descendants. Windows forgets those that have ended."""
    return total([process, *descendants(process)], lambda member: sum(member.cpu_times()[:4]))


def run(
    jobs: Sequence[Job],
    *,
    python: Sequence[str] = (sys.executable,),
    interval: float = 0.05,
    on_sample: Callable[[list[psutil.Process]], None] | None = None,
    timeout: float = 1800,
) -> tuple[list[dict], int]:
    """Run the jobs side by side. Give their results, and their peak memory with all children.

    `on_sample` gets the crawl processes followed by their descendants, every `interval` seconds.
    """
    gated = len(jobs) > 1
    with TemporaryDirectory() as folder, ExitStack() as stack:
        crawls, result_files = [], []
        for number, job in enumerate(jobs):
            job_file = Path(folder, f"job{number}.json")
            job_file.write_text(json.dumps(asdict(replace(job, gated=gated))))
            result_files.append(Path(folder, f"result{number}.json"))
            crawl = psutil.Popen(
                [*python, "-m", "benchmarks.crawl", job_file, result_files[-1]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if gated else None,
                text=True,
            )
            crawls.append(stack.enter_context(crawl))
            stack.callback(_kill, crawl)
        if gated:
            _start_together(crawls)
        peak = _watch(crawls, interval, on_sample, timeout)
        for crawl, file in zip(crawls, result_files, strict=True):
            if crawl.returncode or not file.exists():
                raise CrawlFailed(f"the crawl failed, with exit status {crawl.returncode}")
        return [json.loads(file.read_text()) for file in result_files], peak


def _start_together(crawls: list[psutil.Popen]) -> None:
    for crawl in crawls:
        if not any(line.strip() == READY for line in crawl.stdout):
            raise CrawlFailed("the crawl failed to start")
    for crawl in crawls:
        crawl.stdin.close()


def _watch(crawls: list[psutil.Popen], interval: float, on_sample, timeout: float) -> int:
    peak, next_census, deadline = 0, 0.0, time.monotonic() + timeout
    while any(crawl.poll() is None for crawl in crawls):
        now = time.monotonic()
        if now > deadline:
            raise CrawlFailed(f"the crawl was still running after {timeout:g} s")
        if now >= next_census:
            family = [*crawls, *(child for crawl in crawls for child in descendants(crawl))]
            next_census = now + _CENSUS_INTERVAL
        peak = max(peak, memory(family))
        if on_sample:
            on_sample(family)
        time.sleep(interval)
    return peak


def _kill(crawl: psutil.Popen) -> None:
    if crawl.poll() is None:
        for process in [crawl, *descendants(crawl)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
