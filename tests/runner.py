"""Runs one crawl and writes down what it gave: python -m tests.runner JOB.json RESULT.jsonl"""

import gc
import json
import logging
import os
import sys
import threading
import traceback
import warnings
from pathlib import Path

from itemadapter import ItemAdapter
from scrapy import signals
from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcess
from scrapy.settings import default_settings
from scrapy.utils.misc import load_object

from scrapy_offparse import OffloadMiddleware

VOLATILE_META = ("download_latency", "download_slot", "download_timeout")


class Witness(logging.Handler):
    def __init__(self, crawler, file):
        super().__init__()
        self.crawler, self.file, self.by_id = crawler, file, {}
        names = ["item_scraped", "spider_error", "engine_stopped"]
        for name in names + ["request_scheduled"] * crawler.settings.getbool(
            "WITNESS_REQUESTS", True
        ):
            crawler.signals.connect(getattr(self, name), getattr(signals, name))

    def write(self, kind, value):
        self.file.write(json.dumps([kind, value], default=repr).encode() + b"\n")

    def item_scraped(self, item):
        self.write("items", {**ItemAdapter(item).asdict(), "class": type(item).__name__})

    def request_scheduled(self, request):
        fields = {name: getattr(request, name) for name in request.attributes}
        if "parent_id" in fields:  # ids differ from run to run, and what they stand for doesn't
            assert self.by_id.setdefault(request.id, request.url) == request.url
            fields["parent_id"] = self.by_id.get(request.parent_id, request.parent_id and "unseen")
        extras = getattr(request, "__dict__", {}).items()
        fields.update(
            {k: v for k, v in extras if not k.startswith("_")}, cls=type(request).__name__
        )
        for name in ("callback", "errback"):
            function = fields[name]
            bound = getattr(function, "__self__", None) is self.crawler.spider
            fields[name] = [getattr(function, "__qualname__", type(function).__name__), bound]
        fields["meta"] = {k: v for k, v in request.meta.items() if k not in VOLATILE_META}
        fields["headers"] = sorted(request.headers.items())
        fields["fingerprint"] = self.crawler.request_fingerprinter.fingerprint(request).hex()
        self.write("requests", fields)

    def spider_error(self, failure, response):
        frames = traceback.extract_tb(failure.value.__traceback__)
        self.write(
            "errors",
            {
                "url": response.url,
                "types": [cls.__name__ for cls in type(failure.value).__mro__],
                "text": str(failure.value),
                "cause": repr(failure.value.__cause__),
                "lines": [
                    frame.line for frame in frames if "spiders" in Path(frame.filename).parts
                ],
            },
        )

    def engine_stopped(self):
        self.write("stats", self.crawler.stats.get_stats())
        if middleware := self.crawler.get_downloader_middleware(OffloadMiddleware):
            self.write("report", middleware._assembly.reporter.report())

    def emit(self, record):
        error = record.exc_info and repr(record.exc_info[1])
        extra = [getattr(record, "note", None), getattr(record, "spider", 0) is self.crawler.spider]
        self.write("logs", [record.name, record.levelname, record.getMessage(), error, *extra])


def switch_checks_off():
    from scrapy_offparse._workers import history

    history.Trust.is_given, history.PAGES_BETWEEN_CHECKS = True, sys.maxsize


def main(job_file, result_file):
    job = json.loads(Path(job_file).read_text())
    settings = job["settings"]
    warnings.simplefilter("default")
    if not settings.pop("CHECKS", True):
        switch_checks_off()
    if not settings.pop("FORKS", True):
        from scrapy_offparse._workers.pool import forking

        forking.is_possible = lambda: False
    # They are switched off, and importing them is a sixth of a short crawl.
    settings["EXTENSIONS_BASE"] = {
        path: order
        for path, order in default_settings.EXTENSIONS_BASE.items()
        if not path.startswith(("scrapy.extensions.remote_control", "scrapy.extensions.telnet"))
    }
    is_asyncio = "asyncio" in settings.get("TWISTED_REACTOR", "asyncio")
    process = (AsyncCrawlerProcess if is_asyncio else CrawlerProcess)(settings)
    # Unbuffered, because Scrapy logs in its signal handler, which may interrupt a write.
    with open(result_file, "wb", buffering=0) as file:
        witnesses = []
        for spider in job["spiders"]:
            crawler = process.create_crawler(load_object(spider))
            witnesses.append(Witness(crawler, file))
        logging.root.addHandler(witnesses[0])
        witnesses[0].write("pid", os.getpid())
        for witness in witnesses:
            process.crawl(witness.crawler, **job["arguments"])
        process.start()
        logging.root.removeHandler(witnesses[0])
        witnesses[0].write("frozen", gc.get_freeze_count() > 9999)
        witnesses[0].write("threads", [thread.name for thread in threading.enumerate()])


if __name__ == "__main__":
    main(*sys.argv[1:])
    # What the crawl has left is finalised. Taking the modules apart would take far longer.
    gc.collect()
    gc.freeze()
