"""Crawls as a project's own tests do: python -m tests.exactness.with_get_crawler SETTINGS URL"""

import json
import os
import sys

from scrapy import signals
from scrapy.utils.reactor import install_reactor
from scrapy.utils.test import get_crawler
from twisted.internet import defer, task

from tests.exactness.spiders.components import MixinSetsLate, SetsLate, SwitchesOff
from tests.runner import switch_checks_off


def show(item):
    print(json.dumps([item["case"], item.get("label"), item["at"][0] != os.getpid()]))


@defer.inlineCallbacks
def main(_, settings, url):
    for spider in (SetsLate, MixinSetsLate, SwitchesOff):
        # It freezes the settings before from_crawler() is called.
        crawler = get_crawler(spider, {**json.loads(settings), **spider.late})
        crawler.signals.connect(show, signals.item_scraped)
        yield crawler.crawl(start_urls=[url])


if __name__ == "__main__":
    switch_checks_off()
    install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
    task.react(main, sys.argv[1:])
