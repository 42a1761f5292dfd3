"""Whole crawls of gzipped pages over loopback, beside stock Scrapy and the alternatives.

Exits with status 1 if a crawl fails or its items, files or stats differ from stock's. Targets are
set for real pages at full scale on two cores; a missed one is printed and leaves the status alone.
"""

import json
import os
import platform
import sys
from argparse import ArgumentParser, Namespace
from importlib.metadata import version
from pathlib import Path

from benchmarks import console, pages, peers, report
from benchmarks.compare import compare
from benchmarks.configs import CONFIGS
from benchmarks.workloads import WORKLOADS


def _options() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "-w",
        "--workloads",
        nargs="+",
        choices=WORKLOADS,
        default=list(WORKLOADS),
        metavar="NAME",
        help=f"any of {', '.join(WORKLOADS)} (all)",
    )
    parser.add_argument(
        "-c",
        "--configs",
        nargs="+",
        choices=CONFIGS,
        metavar="NAME",
        help=f"any of {', '.join(CONFIGS)} (those that suit the workload); stock always runs",
    )
    console.add_runs_option(parser)
    parser.add_argument(
        "--scale",
        type=console.positive(float),
        default=1.0,
        help="multiplies the counts of pages, rows and addresses (1)",
    )
    console.add_settings_option(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="save all results here")
    parser.add_argument(
        "--python",
        metavar="COMMAND",
        help="run each crawl with this in place of the interpreter, to profile it: "
        "'python -m cProfile -o {name}.prof' or 'py-spy record -s -o {name}.svg -- python'; "
        "{name} becomes WORKLOAD-CONFIG",
    )
    pages.add_options(parser, "tutorial", "news", "docs", "manual")
    peers.add_options(parser)
    return parser.parse_args()


def _environment() -> dict:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpus": os.cpu_count(),
        "python": platform.python_version(),
        **{package: version(package) for package in ("scrapy", "parsel", "lxml")},
    }


def main() -> int:
    options = _options()
    results = {
        "environment": _environment(),
        "scale": options.scale,
        "settings": dict(options.set),
        "workloads": {},
    }
    print(", ".join(f"{name} {value}" for name, value in results["environment"].items()))
    print(report.LEGEND, flush=True)
    for name in options.workloads:
        workload = WORKLOADS[name]
        result = compare(name, options)
        result.update(
            report.summarise(result["runs"], workload.targets),
            description=workload.description,
            pages="real" if vars(options).get(workload.source) else "generated",
        )
        report.print_workload(name, result)
        results["workloads"][name] = result
        # Saved as we go, so that an interrupted run keeps the workloads that it finished.
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    return int(any(result["failed"] for result in results["workloads"].values()))


if __name__ == "__main__":
    sys.exit(main())
