"""Runs one workload under several configurations, and accepts only crawls that equal stock's."""

import shlex
import sys
from argparse import Namespace
from collections import Counter
from importlib import import_module

import scrapy.utils.asyncio

from benchmarks import pages, peers, runner
from benchmarks.configs import CONFIGS, Config
from benchmarks.server import Site, serving
from benchmarks.workloads import WORKLOADS, Workload


def compare(workload_name: str, options: Namespace) -> dict:
    """Give each configuration's runs, or the reason why it has none."""
    workload = WORKLOADS[workload_name]
    runs, programs, skipped, failed = {}, {}, {}, {}
    for name in dict.fromkeys(["stock", *(options.configs or workload.configs)]):
        if reason := _obstacle(workload, name):
            skipped[name] = reason
            continue
        try:
            programs[name] = _program(workload_name, name, options)
            runs[name] = []
        except peers.NotInstalled as error:
            skipped[name] = str(error)

    site = workload.site(options)
    with serving(site) as base_url:
        for round_number in range(options.runs):
            # Every other round goes backwards, so that a drift in the machine favours nobody.
            for name in list(runs)[:: -1 if round_number % 2 else 1]:
                config = CONFIGS[name]
                jobs = _jobs(workload, config, site, base_url, options)
                try:
                    results, peak_memory = runner.run(jobs, program=programs[name])
                    if config.is_peer:
                        run = _peer_run(results[0], peak_memory, runs["stock"][0])
                    else:
                        run = _merge(results, peak_memory)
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


def _obstacle(workload: Workload, config_name: str) -> str | None:
    config = CONFIGS[config_name]
    if config.is_peer and config_name not in workload.configs:
        return "it has no crawler for this workload"
    if not config.parses and "ITEM_PIPELINES" in workload.settings:
        return "the pipelines need the spider's items"
    if config.processes > 1 and workload.indivisible:
        return workload.indivisible
    if config.module == "threaded" and not hasattr(scrapy.utils.asyncio, "run_in_thread"):
        return f"Scrapy {scrapy.__version__} has no run_in_thread"
    module, _, name = config.spider_path(workload.spider).rpartition(".")
    if not hasattr(import_module(module), name):
        return "this workload's spider has no such variant"
    return None


def _program(workload_name: str, config_name: str, options: Namespace) -> list[str]:
    if CONFIGS[config_name].is_peer:
        return peers.program(config_name, options)
    if not options.python:
        return [sys.executable, *runner.CRAWL]
    python = options.python.replace("{name}", f"{workload_name}-{config_name}")
    return [*shlex.split(python), *runner.CRAWL]


def _jobs(
    workload: Workload, config: Config, site: Site, base_url: str, options: Namespace
) -> list[runner.Job]:
    paths = list(site.pages)
    if workload.fetches is not None:
        paths = pages.cycled(paths, pages.scaled(workload.fetches, options.scale))
    elif workload.follows_links and config.parses:
        paths = ["/index.html"]
    spider = config.spider_path(workload.spider)
    settings = {**workload.settings, **config.settings_with(dict(options.set))}
    # Feeds hold every item, so digesting the items too would only load the reactor.
    probes = ["Lag"] if "FEEDS" in settings else ["Output", "Lag"]
    return [
        runner.Job(spider, base_url, paths[share :: config.processes], settings, probes)
        for share in range(config.processes)
    ]


def _merge(results: list[dict], peak_memory: int) -> dict:
    """Make one run of the results of processes that worked side by side."""
    run = {"memory": peak_memory, "stats": results[0]["stats"]}
    for key in ("pages", "items", "errors", "reactor_cpu", "total_cpu"):
        run[key] = sum(result[key] for result in results)
    run["digest"] = sum(result.get("digest", 0) for result in results)
    for key in ("seconds", "p99_lag", "worst_lag"):
        run[key] = max(result[key] for result in results)
    for key in ("stable_stats", "files"):
        run[key] = Counter()
        for result in results:
            run[key].update(result[key])
    return run


def _peer_run(result: dict, peak_memory: int, stock: dict) -> dict:
    # Stock has an item for each page. Its count of pages is higher: it fetches the index twice.
    items = len(result["items"])
    if items != stock["items"]:
        raise runner.CrawlFailed(f"wrong output: {items} pages, not {stock['items']}")
    return {**result, "items": items, "pages": stock["pages"], "memory": peak_memory, "stats": {}}


def _output(run: dict, config: Config) -> dict:
    stats = {
        key: value
        for key, value in run["stable_stats"].items()
        if config.same_state or not key.startswith("state/")
    }
    return {
        **{key: run[key] for key in ("pages", "items", "errors", "digest")},
        **run["files"],
        **stats,
    }


def _check(run: dict, stock: dict, config: Config, jobs: list[runner.Job]) -> None:
    starts = sum(len(job.paths) for job in jobs)
    if not run["items"] and run["stable_stats"]["scheduler/enqueued"] <= starts:
        raise runner.CrawlFailed("the crawl gave no items and no requests")
    for key, records in run["files"].items():
        if key.endswith(" records") and records != run["items"]:
            raise runner.CrawlFailed(f"wrong output: {records} {key} for {run['items']} items")
    found = _output(run, config)
    if config.parses:
        expected = {**dict.fromkeys(found), **_output(stock, config)}
    else:
        expected = {"pages": starts, "errors": 0}
    differences = [
        f"{key} {found.get(key)}, not {value}"
        for key, value in expected.items()
        if found.get(key) != value
    ]
    if differences:
        raise runner.CrawlFailed(f"wrong output: {'; '.join(differences)}")
