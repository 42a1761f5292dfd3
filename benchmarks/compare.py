"""Runs one workload under several configurations, and accepts only crawls that equal stock's."""

import shlex
import sys
from argparse import Namespace

import scrapy.utils.asyncio

from benchmarks import pages, runner
from benchmarks.configs import CONFIGS, Config
from benchmarks.server import Site, serving
from benchmarks.workloads import WORKLOADS, Workload


def compare(workload_name: str, options: Namespace) -> dict:
    """Give each configuration's runs, or the reason why it has none."""
    workload = WORKLOADS[workload_name]
    runs, skipped, failed = {}, {}, {}
    for name in dict.fromkeys(["stock", *(options.configs or workload.configs)]):
        if reason := _obstacle(workload, CONFIGS[name]):
            skipped[name] = reason
        else:
            runs[name] = []

    site = workload.site(options)
    with serving(site) as base_url:
        for round_number in range(options.runs):
            # Every other round goes backwards, so that a drift in the machine favours nobody.
            for name in list(runs)[:: -1 if round_number % 2 else 1]:
                config = CONFIGS[name]
                jobs = _jobs(workload, config, site, base_url, options)
                python = _python(options.python, f"{workload_name}-{name}")
                try:
                    run = _merge(*runner.run(jobs, python=python))
                    _check(run, (runs["stock"] or [run])[0], config, jobs)
                except runner.CrawlFailed as error:
                    failed[name] = str(error)
                    if name == "stock":
                        return {"runs": {}, "skipped": skipped, "failed": failed}
                    del runs[name]
                    continue
                runs[name].append(run)
                progress = f"{workload_name} {round_number + 1}/{options.runs} {name}"
                print(f"{progress}: {run['seconds']:.2f} s", file=sys.stderr)
    return {"runs": runs, "skipped": skipped, "failed": failed}


def _obstacle(workload: Workload, config: Config) -> str | None:
    if config.needs_links and not workload.extracts_links:
        return "this workload extracts no links"
    if config.processes > 1 and workload.fetches is None:
        return "URLs found by following links can't be split"
    if config.module == "threaded" and not hasattr(scrapy.utils.asyncio, "run_in_thread"):
        return f"Scrapy {scrapy.__version__} has no run_in_thread"
    return None


def _python(command: str | None, crawl_name: str) -> list[str]:
    return shlex.split(command.replace("{name}", crawl_name)) if command else [sys.executable]


def _jobs(
    workload: Workload, config: Config, site: Site, base_url: str, options: Namespace
) -> list[runner.Job]:
    paths = list(site.pages)
    if workload.fetches is not None:
        fetches = pages.scaled(workload.fetches, options.scale)
        paths = [f"{paths[number % len(paths)]}?{number}" for number in range(fetches)]
    elif config.parses:
        paths = ["/index.html"]
    spider, settings = config.spider_path(workload.spider), config.settings_with(dict(options.set))
    return [
        runner.Job(spider, base_url, paths[share :: config.processes], settings)
        for share in range(config.processes)
    ]


def _merge(results: list[dict], peak_memory: int) -> dict:
    """Make one run of the results of processes that worked side by side."""
    run = {"memory": peak_memory, "stats": results[0]["stats"]}
    for key in ("pages", "items", "errors", "digest", "reactor_cpu"):
        run[key] = sum(result[key] for result in results)
    for key in ("seconds", "p99_lag", "worst_lag"):
        run[key] = max(result[key] for result in results)
    return run


def _check(run: dict, stock: dict, config: Config, jobs: list[runner.Job]) -> None:
    if not run["items"]:
        raise runner.CrawlFailed("the crawl gave no items")
    if config.parses:
        expected = {key: stock[key] for key in ("pages", "items", "errors", "digest")}
    else:
        expected = {"pages": sum(len(job.paths) for job in jobs), "errors": 0}
    differences = [
        f"{key} {run[key]}, not {value}" for key, value in expected.items() if run[key] != value
    ]
    if differences:
        raise runner.CrawlFailed(f"wrong output: {'; '.join(differences)}")
