"""Long crawls, killed workers and very large pages. Exits with status 1 on any miss.

steady: pages with ever new tag and attribute names; memory, threads and descriptors stay flat.
    The spider counts its pages, and must end with exact counts.
kills: the same with worker processes, while a random one is killed every second.
sizes: a larger page costs time and memory in proportion, no more.
"""

import json
import random
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple, TextIO

import psutil

from benchmarks import console, generated, runner
from benchmarks.configs import CONFIGS
from benchmarks.server import Site, serving

_PARTS = ("steady", "kills", "sizes")
# The stat that shows that each pool did the work. Without it, stock Scrapy would be on trial.
_WORK_STATS = {
    "thread": "offparse/trees/built",
    "process": "offparse/callbacks/process",
    "auto": "offparse/callbacks/process",
}
_MEMORY_DRIFT = 0.1
# How far above proportional still counts as "about": caches serve a larger page less well.
_SIZE_MARGIN = 1.3

Check = tuple[bool, str]


class _Sample(NamedTuple):
    pages_done: int
    memory: int
    threads: int
    descriptors: int


class _Watcher:
    """Samples a crawl that is under way, and kills one of its workers every second if asked."""

    def __init__(self, ledger: TextIO, pages: int, kill: bool):
        self.samples: list[_Sample] = []
        self.kills = 0
        self._ledger, self._pages, self._kill = ledger, pages, kill
        self._done = 0
        self._next_kill = 0.0

    def __call__(self, crawl: psutil.Process, memory: float) -> None:
        self._done += self._ledger.read().count("\n")
        if not 0 < self._done < self._pages:
            return
        workers = runner.descendants(crawl)
        family = [crawl, *workers]
        threads = runner.total(family, psutil.Process.num_threads)
        descriptors = runner.total(family, _descriptors)
        self.samples.append(_Sample(self._done, memory, threads, descriptors))
        if self._kill and workers and time.monotonic() >= self._next_kill:
            with suppress(psutil.NoSuchProcess):
                random.choice(workers).kill()
                self.kills += 1
                self._next_kill = time.monotonic() + 1


def _descriptors(process: psutil.Process) -> int:
    return process.num_handles() if psutil.WINDOWS else process.num_fds()


def _settings(pool: str, options: Namespace, **extra) -> dict:
    return CONFIGS[pool].settings_with({"OFFPARSE_MIN_SIZE": 0, **extra, **dict(options.set)})


def _long_crawl(pool: str, options: Namespace, kill: bool) -> Iterator[Check]:
    stamps = [str(number).zfill(len(generated.STAMP)) for number in range(options.pages)]
    site = Site({"/": generated.new_names()}, stamped=True)
    with serving(site) as base_url, TemporaryDirectory() as folder:
        ledger = Path(folder, "ledger.jsonl")
        job = runner.Job(
            CONFIGS[pool].spider_path("Names"),
            base_url,
            [f"/?{stamp}" for stamp in stamps],
            _settings(pool, options, BENCHMARK_LEDGER=str(ledger)),
            probes=["Ledger"],
        )
        with ledger.open("w+") as growing:
            watcher = _Watcher(growing, options.pages, kill)
            [result], _ = runner.run(
                [job], interval=0.1, memory_load=0.05, on_sample=watcher, timeout=options.timeout
            )
        outcomes = [json.loads(line) for line in ledger.read_text().splitlines()]

    print(f"   {result['pages']} pages in {result['seconds']:.1f} s")
    if kill:
        yield watcher.kills > 0, f"workers were killed: {watcher.kills}"
    yield from _check_outcomes(outcomes, stamps, {"WorkerCrashed"} if kill else set())
    yield _check_state(outcomes, result["stable_stats"])
    yield _check_offloaded(pool, [result])
    yield from _check_flat(watcher.samples, options.pages)


def _check_outcomes(outcomes: list[dict], stamps: list[str], allowed: set[str]) -> Iterator[Check]:
    counts, errors, wrong = Counter(), Counter(), 0
    for outcome in outcomes:
        stamp = outcome["url"].partition("?")[2]
        counts[stamp] += 1
        if "error" in outcome:
            errors[outcome["error"]] += 1
        elif stamp not in outcome["tag"]:
            wrong += 1
    lost = sum(stamp not in counts for stamp in stamps)
    doubled = sum(count > 1 for count in counts.values())
    yield (
        not (lost or doubled or wrong),
        f"one item or one error for each page: {lost} lost, {doubled} doubled, {wrong} wrong",
    )
    yield set(errors) <= allowed, f"no unexpected errors: {dict(errors) or 'none at all'}"


def _check_state(outcomes: list[dict], stats: dict) -> Check:
    """A page that ended in an error must have left no write behind."""
    urls = [outcome["url"] for outcome in outcomes if "error" not in outcome]
    expected = {"state/count": len(urls), **Counter(f"state/endings/{url[-1]}" for url in urls)}
    found = {key: value for key, value in stats.items() if key.startswith("state/")}
    exact = found == expected
    detail = f"{len(urls)} pages" if exact else f"{found}, not {expected}"
    return exact, f"the spider's counts are exact: {detail}"


def _check_offloaded(pool: str, results: list[dict]) -> Check:
    offloaded = sum(result["stats"].get(_WORK_STATS[pool], 0) for result in results)
    items = sum(result["items"] for result in results)
    return offloaded >= 0.99 * items > 0, f"the pool did the work: {offloaded} of {items} pages"


def _check_flat(samples: list[_Sample], pages: int) -> Iterator[Check]:
    fifths = [[s for s in samples if s.pages_done * 5 // pages == fifth] for fifth in range(5)]
    if not all(fifths):
        yield False, "samples from every fifth of the crawl: it was too short, so raise --pages"
        return
    memory = [max(sample.memory for sample in fifth) / 1e6 for fifth in fifths]
    drift = memory[4] / memory[1] - 1
    yield (
        abs(drift) <= _MEMORY_DRIFT,
        f"peak memory by fifths, the last within {_MEMORY_DRIFT:.0%} of the second: "
        f"{' '.join(f'{peak:.0f}' for peak in memory)} MB, {drift:+.1%}",
    )
    for name in ("threads", "descriptors"):
        counts = [[getattr(sample, name) for sample in fifth] for fifth in fifths]
        # These come and go, so growth means that what was once the most has become the usual.
        yield (
            median(counts[4]) <= max(counts[1]),
            f"{name} by fifths, not growing: "
            + ", ".join(console.with_range(fifth, ".0f") for fifth in counts),
        )


def _sizes(pool: str, options: Namespace) -> Iterator[Check]:
    small, large = options.megabytes
    bodies = {f"/{size}": generated.manual(int(size * 1e6)) for size in (0, small, large)}
    settings = _settings(pool, options, DOWNLOAD_WARNSIZE=0)
    runs = {path: [] for path in bodies}
    # The latency lets the workers start first, so that the page is all that is timed.
    with serving(Site(bodies, latency=2)) as base_url:
        for _ in range(options.runs):
            for path in bodies:
                spider = CONFIGS[pool].spider_path("Title")
                job = runner.Job(spider, base_url, [path], settings, probes=["Turnaround"])
                # The peak of one page is brief.
                [result], peak = runner.run(
                    [job], interval=0.005, memory_load=0.5, timeout=options.timeout
                )
                runs[path].append({**result, "memory": peak})

    results = [result for path in bodies for result in runs[path]]
    yield all(result["items"] == 1 for result in results), "each page gave its item"
    yield _check_offloaded(pool, results)
    limit = large / small * _SIZE_MARGIN
    for key, name, unit in (("turnaround", "time in ms", 1e-3), ("memory", "memory in MB", 1e6)):
        idle, *costs = (median(run[key] for run in runs[path]) / unit for path in bodies)
        less, more = (cost - idle for cost in costs)
        ratio = more / less if less > 0 else float("inf")
        yield (
            ratio <= limit,
            f"{name} above a tiny page's, at most {limit:.1f}x: "
            f"{less:.0f} for {small:g} MB, {more:.0f} for {large:g} MB, {ratio:.1f}x",
        )


def _options() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--pools", nargs="+", choices=_WORK_STATS, default=list(_WORK_STATS))
    parser.add_argument(
        "--pages", type=console.positive(int), default=50_000, help="for steady and kills (50000)"
    )
    parser.add_argument(
        "--megabytes",
        nargs=2,
        type=console.positive(float),
        default=(5, 50),
        metavar=("SMALL", "LARGE"),
        help="for sizes (5 50)",
    )
    console.add_runs_option(parser)
    parser.add_argument(
        "--timeout", type=console.positive(float), default=900, help="seconds for one crawl (900)"
    )
    console.add_settings_option(parser)
    options = parser.parse_args()
    if options.megabytes[0] >= options.megabytes[1]:
        parser.error("--megabytes needs the smaller size first")
    if set(options.parts) == {"kills"} and set(options.pools) == {"thread"}:
        parser.error("kills needs the pool process or auto")
    return options


def _checks(part: str, pool: str, options: Namespace) -> Iterator[Check]:
    try:
        if part == "sizes":
            yield from _sizes(pool, options)
        else:
            yield from _long_crawl(pool, options, kill=part == "kills")
    except runner.CrawlFailed as error:
        yield False, str(error)


def main() -> int:
    options = _options()
    print(f"Memory is the {runner.MEMORY} of the crawl and its workers.")
    missed = False
    for part in options.parts:
        for pool in options.pools:
            if part == "kills" and pool == "thread":
                continue
            print(f"{part}, {pool} pool", flush=True)
            for met, text in _checks(part, pool, options):
                print(f"   {console.verdict(met):6}  {text}", flush=True)
                missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
