"""The experiment that this project starts from, without Scrapy.

Many simulated 10 ms fetches of one page start at once, and each extracts the title. The time of the
last fetch shows how long parsing kept the event loop from its I/O. The design follows a 2019
article by linw1995.
"""

import asyncio
import os
import threading
import time
from argparse import ArgumentParser
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from statistics import median

from lxml import etree

from benchmarks import console, pages

_shared_parser = etree.HTMLParser()
_local = threading.local()


def _title(body: bytes, parser: etree.HTMLParser = _shared_parser) -> str | None:
    return etree.fromstring(body, parser).findtext(".//title")


def _title_with_own_parser(body: bytes) -> str | None:
    if not hasattr(_local, "parser"):
        _local.parser = etree.HTMLParser()
    return _title(body, _local.parser)


_VARIANTS = {
    "(a) inline": (lambda workers: nullcontext(), _title),
    "(b) threads, one parser": (ThreadPoolExecutor, _title),
    "(c) threads, a parser each": (ThreadPoolExecutor, _title_with_own_parser),
    "(d) processes": (partial(ProcessPoolExecutor, mp_context=get_context("spawn")), _title),
}


async def _fetch(body: bytes, pool: Executor | None, extract: Callable) -> tuple[float, str]:
    await asyncio.sleep(0.01)
    fetched = time.perf_counter()
    if pool is None:
        return fetched, extract(body)
    return fetched, await asyncio.get_running_loop().run_in_executor(pool, extract, body)


async def _measure(variant: str, body: bytes, fetches: int, workers: int) -> tuple[float, float]:
    """Seconds in all, and until the last fetch, with the pool's start-up."""
    make_pool, extract = _VARIANTS[variant]
    began = time.perf_counter()
    with make_pool(workers) as pool:
        results = await asyncio.gather(*(_fetch(body, pool, extract) for _ in range(fetches)))
        seconds = time.perf_counter() - began
    fetch_times, titles = zip(*results, strict=True)
    if set(titles) != {_title(body)}:
        raise SystemExit(f"{variant} gave wrong titles: {set(titles)}")
    return seconds, max(fetch_times) - began


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.origin", description=__doc__)
    count = console.positive(int)
    parser.add_argument("--fetches", type=count, default=2000, help="(2000)")
    parser.add_argument("--workers", type=count, default=os.cpu_count(), help="(one per CPU)")
    console.add_runs_option(parser)
    pages.add_options(parser, "tutorial")
    options = parser.parse_args()

    body = pages.tutorial(options.tutorial)
    if not _title(body):
        raise SystemExit(f"{options.tutorial} has no title to extract.")
    totals = {variant: [] for variant in _VARIANTS}
    last_fetches = {variant: [] for variant in _VARIANTS}
    for _ in range(options.runs):
        for variant in _VARIANTS:
            total, last = asyncio.run(_measure(variant, body, options.fetches, options.workers))
            totals[variant].append(total)
            last_fetches[variant].append(last)

    print(f"{options.fetches} fetches of {len(body) / 1000:.0f} KB, {options.workers} workers")
    rows = [
        [
            variant,
            console.with_range(totals[variant], ".2f"),
            f"{median(totals['(a) inline']) / median(totals[variant]):.2f}x",
            console.with_range(last_fetches[variant], ".2f"),
        ]
        for variant in _VARIANTS
    ]
    console.print_table([["", "total s", "speed", "last fetch s"], *rows])


if __name__ == "__main__":
    main()
