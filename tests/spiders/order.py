import scrapy
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_offparse import OffloadSpider, in_worker
from tests.spiders.common import compute, number


def item_and_links(response):
    # Two in three outlast the next download, so their links are late unless the crawl waits.
    compute(0.25 if number(response) % 3 < 2 else 0)
    yield {"page": number(response)}
    yield from response.follow_all(css="nav a")


class Follows(OffloadSpider):
    name = "follows"

    def parse(self, response):
        yield from item_and_links(response)


class MarkedFollows(OffloadSpider):
    name = "marked"

    @in_worker
    def parse(self, response):
        yield from item_and_links(response)


class AwaitsLastItem(OffloadSpider):
    """The third page's callback ends only once the last page's item has been scraped."""

    name = "awaits"

    async def start(self):
        self.has_last = Deferred()
        self.crawler.signals.connect(self.note_item, scrapy.signals.item_scraped)
        for index, url in enumerate(self.start_urls):
            callback = self.parse_patiently if index == 2 else self.parse
            yield scrapy.Request(url, callback, priority=-index)

    def note_item(self, response):
        if response.url == self.start_urls[-1]:
            self.has_last.callback(None)

    @in_worker
    def parse(self, response):
        yield {"page": number(response)}

    async def parse_patiently(self, response):
        await maybe_deferred_to_future(self.has_last)
        return {"page": number(response)}


class Sections(scrapy.Spider):
    name = "sections"
    count = 60

    def parse(self, response):
        sum(n * n for n in range(3_000_000))
        for _ in range(self.count):
            yield {"page": number(response)}
