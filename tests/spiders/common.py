import os
import threading
import time

import scrapy

from scrapy_offparse import OffloadSpider, in_worker


def here():
    """With the time in it, since a check lets a field pass that differs between any two runs."""
    return [os.getpid(), threading.current_thread().name, time.perf_counter_ns()]


def compute(seconds):
    """Work that lasts as long on any machine, so that a crawl outlasts a worker's start."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def title(response):
    return response.css("title::text").get()


def number(response):
    return int(title(response).split()[1])


def item(response, **fields):
    return {"page": number(response), **fields, "at": here()}


def is_prebuilt(response):
    """Whether the tree came from the pool."""
    return type(response.selector) is not scrapy.Selector


class Plain(scrapy.Spider):
    """Its callback always runs on the reactor, so "at" says whether the tree was prebuilt."""

    name = "plain"

    def parse(self, response):
        yield {"page": number(response), "at": is_prebuilt(response)}


class Titles(OffloadSpider):
    name = "titles"

    def parse(self, response):
        yield item(response)


class MarkedTitles(OffloadSpider):
    name = "marked"

    @in_worker
    def parse(self, response):
        yield item(response)


class Cases(OffloadSpider):
    """Sends each of its start URLs to every method whose name starts with ``case_``."""

    name = "cases"

    @classmethod
    def cases(cls):
        return [name for name in dir(cls) if name.startswith("case_")]

    def extras(self, case):
        """More arguments for a case's requests."""
        return {}

    async def start(self):
        for url in self.start_urls:
            for case in self.cases():
                extras = self.extras(case)
                yield scrapy.Request(f"{url}&{case}", getattr(self, case), **extras)


def case_item(response, **fields):
    return item(response, case=response.url.rpartition("&")[2], **fields)
