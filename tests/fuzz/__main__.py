"""Compares generated spiders with stock Scrapy, and exits with 1 if any differs."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, repeat

from tests.fuzz.batch import POOLS
from tests.fuzz.cases import PER_CRAWL
from tests.fuzz.compare import check
from tests.loopback import Site


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="spiders (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="of the first spider (default: 0)")
    parser.add_argument(
        "--pool",
        choices=POOLS,
        help="default: auto and process in turn; stock checks the comparison itself",
    )
    parser.add_argument("--jobs", type=int, default=2, help="crawls at a time (default: 2)")
    options = parser.parse_args()
    if options.seed < 0 or options.count < 1 or options.jobs < 1:
        parser.error("--count and --jobs must be at least 1, and --seed at least 0")
    return options


def main():
    options = parse_arguments()
    seeds = range(options.seed, options.seed + options.count)
    batches = [seeds[start : start + PER_CRAWL] for start in range(0, len(seeds), PER_CRAWL)]
    pools = cycle([options.pool] if options.pool else ["auto", "process"])
    differences, moved, stats = 0, 0, Counter()
    with Site() as site, ThreadPoolExecutor(options.jobs) as threads:
        for outcome in threads.map(check, batches, pools, repeat(site)):
            for report in outcome.differences:
                print(report, end="\n\n", flush=True)
            differences += len(outcome.differences)
            moved += outcome.moved
            stats.update(outcome.stats)
    print(f"Spiders: {len(seeds)}")
    print(f"Differences: {differences}")
    print(f"With a page from a worker: {moved}")
    for name in ("commits", "conflicts", "second_runs"):
        print(f"{name.replace('_', ' ').capitalize()}: {stats[f'offparse/state/{name}']}")
    for name in ("middlewares/process", "pipelines/process", "checks/made"):
        print(f"{name}: {stats[f'offparse/{name}']}")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
