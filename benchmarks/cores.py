"""Simulates more cores with callbacks that sleep, to see whether "auto" keeps its workers busy.

Busy: the share of the workers' time that went into callbacks, once all had started. Reactor: that
thread's CPU time over the same span. Process: the same with the crawling process's other threads.
Exits with status 1 if workers were idle while the reactor had time to spare.
"""

import sys
from argparse import ArgumentParser, Namespace
from statistics import median

from benchmarks import console, runner, sites
from benchmarks.configs import CONFIGS
from benchmarks.server import serving

_BUSY = _FULL = 0.9
_REQUESTS_PER_WORKER = 4


def _options() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks.cores", description=__doc__)
    count, number = console.positive(int), console.positive(float)
    parser.add_argument("--workers", nargs="+", type=count, default=[8, 16], help="(8 16)")
    parser.add_argument(
        "--sleeps",
        nargs="+",
        type=number,
        default=[200, 100, 50, 25],
        metavar="MS",
        help="how long a callback takes (200 100 50 25)",
    )
    parser.add_argument("--seconds", type=number, default=10, help="of the steady part (10)")
    console.add_runs_option(parser)
    console.add_settings_option(parser)
    return parser.parse_args()


def _measure(base_url: str, workers: int, sleep: float, options: Namespace) -> dict:
    requests = workers * _REQUESTS_PER_WORKER
    settings = {
        "OFFPARSE_WORKERS": workers,
        "OFFPARSE_MIN_SIZE": 0,  # by its CPU time, a callback that sleeps is not worth sending
        "CONCURRENT_REQUESTS": requests,
        "CONCURRENT_REQUESTS_PER_DOMAIN": requests,
        "BENCHMARK_STEADY_SECONDS": options.seconds,
        **dict(options.set),
    }
    job = runner.Job(
        CONFIGS["auto"].spider_path("Sleeping"),
        base_url,
        # Twice as many as can be under way, so that the scheduler is never empty.
        [f"/product/0?{chain}-0" for chain in range(2 * requests)],
        CONFIGS["auto"].settings_with(settings),
        probes=["Steady"],
        arguments={"sleep": sleep},
    )
    [result], _ = runner.run([job])
    if result["errors"] or "steady" not in result:
        raise SystemExit("The crawl had errors, or ended before its steady part did.")
    steady = result["steady"]
    return {
        **steady,
        "busy": steady["jobs"] * sleep / workers,
        "started": result["stats"].get("offparse/workers/started", 0),
    }


def main() -> int:
    options = _options()
    rows, missed = [], False
    with serving(sites.small(options)) as base_url:
        for workers in options.workers:
            for sleep in options.sleeps:
                runs = [
                    _measure(base_url, workers, sleep / 1000, options) for _ in range(options.runs)
                ]
                values = {key: [run[key] for run in runs] for key in runs[0]}
                is_busy = median(values["busy"]) > _BUSY
                is_full = median(values["reactor"]) >= _FULL and median(values["jobs"]) > 0
                missed |= not (is_busy or is_full)
                rows.append(
                    [
                        f"{workers} workers, {sleep:g} ms",
                        *(console.with_range(values[key], ".0f") for key in ("started", "jobs")),
                        *(
                            console.with_range(values[key], ".0%")
                            for key in ("busy", "reactor", "process")
                        ),
                        "reactor full" if is_full and not is_busy else console.verdict(is_busy),
                    ]
                )
    print(f"Target: over {_BUSY:.0%} busy, until the reactor is full at {_FULL:.0%}.")
    console.print_table([["", "started", "jobs/s", "busy", "reactor", "process", ""], *rows])
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
