"""Crawls with a folder's merged spider: python -m tests.fuzz.runner JOB.json RESULT.json"""

import json
import logging
import re
import sys
from collections import defaultdict
from pathlib import Path

from scrapy import Item, signals
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.exceptions import DontCloseSpider
from scrapy.utils.misc import load_object

from scrapy_offparse import OffloadMiddleware
from scrapy_offparse._workers import history
from tests.fuzz.turns import seed_and_page


def text_of(value):
    """Like repr(), with a set in order and an Item's fields in theirs."""
    if type(value) is set:
        return f"set({sorted(value)})"
    if isinstance(value, dict | Item):
        entries = ", ".join(f"{key!r}: {text_of(entry)}" for key, entry in value.items())
        return f"{type(value).__name__}({entries})"
    return repr(value)


class LastPages:
    """Once all is quiet, one more page for each case in turn.

    How many of the others conflict depends on timing. These meet no other page.
    """

    def __init__(self, crawler):
        self.crawler = crawler
        self.left = [name for name in dir(crawler.spidercls) if name.startswith("last_request_")]
        crawler.signals.connect(self.request_next, signals.spider_idle)

    def request_next(self, spider):
        if self.left:
            self.crawler.engine.crawl(getattr(spider, self.left.pop())())
            raise DontCloseSpider


class Witness(logging.Handler):
    def __init__(self, crawler):
        super().__init__()
        self.crawler = crawler
        self.cases = defaultdict(lambda: defaultdict(list))
        self.requests, self.other_errors = [], []
        for name in (
            "item_scraped",
            "item_dropped",
            "item_error",
            "spider_error",
            "response_received",
        ):
            crawler.signals.connect(getattr(self, name), getattr(signals, name))

    def note(self, url, topic, text):
        seed, page = seed_and_page(url)
        self.cases[seed][f"{topic} of page {page}"].append(text)

    def item_scraped(self, item, response):
        self.note(response.url, "items", text_of(item))

    def item_dropped(self, item, response, exception):
        self.note(response.url, "dropped items", f"{text_of(item)} {exception!r}")

    def item_error(self, response, failure):
        self.note(response.url, "errors", f"in a pipeline: {failure.value!r}")

    def spider_error(self, failure, response):
        self.note(response.url, "errors", repr(failure.value))

    def response_received(self, request):
        self.requests.append(request)

    def emit(self, record):
        message = record.getMessage()
        if match := re.match(r"shop_(\d+) .* page (\d+)$", message):
            line = f"{record.name} {record.levelname} {message}"
            self.cases[match[1]][f"logs of page {match[2]}"].append(line)
        elif "gave another result" in message or (
            record.levelno >= logging.ERROR
            and not message.startswith(("Spider error", "Error processing"))
        ):
            self.other_errors.append(self.format(record))

    def result(self):
        spider, stats = self.crawler.spider, self.crawler.stats.get_stats()
        for request in self.requests:
            meta = {k: v for k, v in request.meta.items() if not k.startswith("download_")}
            self.note(request.url, "carried state", text_of({**meta, **request.cb_kwargs}))
        for seed, values in spider.final.items():
            case = self.cases[str(seed)]
            case["final state"] = [text_of(value) for value in values]
            case["order"] = getattr(spider, f"order_{seed}", [])
            case["stats"] = [stats.get(f"shop_{seed}/pages")]
        ours = {name: value for name, value in stats.items() if name.startswith("offparse/")}
        middleware = self.crawler.get_downloader_middleware(OffloadMiddleware)
        report = middleware._assembly.reporter.report() if middleware else []
        return {
            "cases": self.cases,
            "stats": ours,
            "report": report,
            "other_errors": self.other_errors,
        }


def main(job_file, result_file):
    job = json.loads(Path(job_file).read_text("utf-8"))
    sys.path.insert(0, str(Path(job_file).parent))
    if not job["settings"].pop("CHECKS", True):
        history.Trust.is_given, history.PAGES_BETWEEN_CHECKS = True, sys.maxsize
    # Before the event loop exists, so that all its tasks inherit one decimal context.
    spider = load_object(job["spider"])
    process = AsyncCrawlerProcess(job["settings"])
    crawler = process.create_crawler(spider)
    witness, last_pages = Witness(crawler), LastPages(crawler)
    logging.root.addHandler(witness)
    process.crawl(crawler, site=job["site"])
    process.start()
    assert not last_pages.left
    Path(result_file).write_text(json.dumps(witness.result()), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
