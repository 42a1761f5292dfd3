"""One measured crawl, in this process: python -m benchmarks.crawl JOB.json RESULT.json"""

import json
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.settings import Settings
from scrapy.utils.misc import load_object

from benchmarks import probes
from benchmarks.runner import READY, Job, cpu_seconds

_COMPONENTS = ("DOWNLOADER_MIDDLEWARES", "EXTENSIONS", "ITEM_PIPELINES", "SPIDER_MIDDLEWARES")
# Prefixes of the stats that don't depend on the order of responses. Depths do, and so do the
# bytes of requests, through the Referer header.
_STABLE_STATS = (
    "downloader/exception",
    "downloader/request_count",
    "downloader/response",
    "dupefilter/",
    "httpcompression/",
    "httperror/",
    "item_",
    "offsite/",
    "project/",
    "response_received_count",
    "scheduler/",
    "spider_exceptions/",
    "state/",
    "urllength/",
)


def _settings(job: Job) -> Settings:
    settings = Settings(
        {
            "LOG_LEVEL": "WARNING",
            "TELNETCONSOLE_ENABLED": False,
            "REMOTE_CONTROL_ENABLED": False,
            "BENCHMARK_BASE_URL": job.base_url,
        }
    )
    settings.setdict(job.settings)
    settings["DOWNLOADER_MIDDLEWARES"]["benchmarks.probes.Fence"] = 1
    return settings


def _import_components(settings: Settings) -> None:
    """Scrapy imports these when the crawl starts, which would be on the clock."""
    paths = [*settings["ADDONS"], *settings["DOWNLOAD_HANDLERS_BASE"].values()]
    for name in _COMPONENTS:
        paths.extend(settings.getwithbase(name))
    for path in paths:
        # Some need optional packages. Scrapy reports it if one that the crawl uses is missing.
        with suppress(ImportError):
            import_module(path.rpartition(".")[0])


def crawl(job: Job) -> dict:
    process = AsyncCrawlerProcess(_settings(job))
    spider = load_object(job.spider)
    _import_components(process.settings)
    # Off the clock, or building a large table would count as reactor CPU that grows with its size.
    tables = spider.load_tables() if hasattr(spider, "load_tables") else {}
    if job.gated:
        print(READY, flush=True)
        sys.stdin.readline()

    total_cpu_began = cpu_seconds(psutil.Process())
    began, cpu_began = time.perf_counter(), time.thread_time()
    crawler = process.create_crawler(spider)
    attached = [getattr(probes, name)(crawler) for name in job.probes]
    start_urls = [job.base_url + path for path in job.paths]
    task = process.crawl(crawler, start_urls=start_urls, **job.arguments, **tables)
    result = {}
    task.add_done_callback(
        lambda _: result.update(
            seconds=time.perf_counter() - began, reactor_cpu=time.thread_time() - cpu_began
        )
    )
    process.start()
    task.result()
    result["total_cpu"] = cpu_seconds(psutil.Process()) - total_cpu_began

    stats = crawler.stats.get_stats()
    if stats["finish_reason"] != "finished":
        raise SystemExit(f"The crawl ended early: {stats['finish_reason']}")
    result.update(
        pages=stats.get("downloader/response_status_count/200", 0),
        items=stats.get("item_scraped_count", 0),
        errors=stats.get("log_count/ERROR", 0),
        stats={key: value for key, value in stats.items() if key.startswith("offparse/")},
        stable_stats={key: value for key, value in stats.items() if key.startswith(_STABLE_STATS)},
    )
    for probe in attached:
        result.update(probe.result())
    return result


if __name__ == "__main__":
    job_file, result_file = map(Path, sys.argv[1:])
    result_file.write_text(json.dumps(crawl(Job(**json.loads(job_file.read_text())))))
