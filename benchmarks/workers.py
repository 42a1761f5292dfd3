"""What one worker costs: the time that it takes to start, and its private memory after news pages.

With OFFPARSE_MIN_SIZE = 0 a worker is wanted from the moment that the spider opens, so times count
from then. The first job's includes a download and a callback: see stock's first item for those.
"""

from argparse import ArgumentParser

from benchmarks import console, pages, runner, sites
from benchmarks.configs import CONFIGS
from benchmarks.server import serving

_ROWS = (
    ("Until the worker is ready, ms", "all-sent", "ready", 1e-3),
    ("Until its first job is done, ms", "all-sent", "first_job", 1e-3),
    ("Until stock's first item, ms", "stock", "first_item", 1e-3),
    ("Private memory (USS) of the worker, MB", "all-sent", "worker_memory", 1e6),
    ("The same of any other child processes, MB", "all-sent", "other_memory", 1e6),
)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.workers", description=__doc__)
    parser.add_argument("--pages", type=console.positive(int), default=300, help="(300)")
    console.add_runs_option(parser)
    console.add_settings_option(parser)
    pages.add_options(parser, "news")
    options = parser.parse_args()

    site = sites.news_at_once(options)
    paths = pages.cycled(list(site.pages), options.pages)
    overrides = {"OFFPARSE_WORKERS": 1, **dict(options.set)}
    runs = {"stock": [], "all-sent": []}
    with serving(site) as base_url:
        for _ in range(options.runs):
            for name, results in runs.items():
                config = CONFIGS[name]
                spider, settings = config.spider_path("News"), config.settings_with(overrides)
                job = runner.Job(spider, base_url, paths, settings, ["Output", "Start", "Children"])
                [result], _ = runner.run([job])
                results.append(result)

    for stock, ours in zip(*runs.values(), strict=True):
        if ours["digest"] != stock["digest"]:
            raise SystemExit("The items differ from stock's.")
        if "first_job" not in ours:
            raise SystemExit("No page ran in a worker.")
    jobs = [run["stats"]["offparse/callbacks/process"] for run in runs["all-sent"]]
    print(f"{options.pages} news pages, {console.with_range(jobs, '.0f')} of them in the worker")
    console.print_table(
        [
            [label, console.with_range([run[key] / unit for run in runs[name]], ".0f")]
            for label, name, key, unit in _ROWS
        ]
    )


if __name__ == "__main__":
    main()
