import re

from itemadapter import ItemAdapter, is_item
from scrapy import Request


class StampMiddleware:
    """Notes on each item what it came from."""

    def __init__(self, bot_name):
        self.bot_name = bot_name

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings["BOT_NAME"])

    def process_spider_output(self, response, result):
        for output in result:
            yield self.stamp(output, response)

    async def process_spider_output_async(self, response, result):
        async for output in result:
            yield self.stamp(output, response)

    def stamp(self, output, response):
        if is_item(output):
            ItemAdapter(output).update(bot=self.bot_name, page_bytes=len(response.body))
        return output


class SkipMiddleware:
    """Drops and counts the requests that match one of SKIP_URLS."""

    def __init__(self, patterns, stats):
        self.unwanted = re.compile("|".join(patterns))
        self.stats = stats

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings.getlist("SKIP_URLS"), crawler.stats)

    def process_spider_output(self, response, result):
        for output in result:
            if self.is_wanted(output):
                yield output

    async def process_spider_output_async(self, response, result):
        async for output in result:
            if self.is_wanted(output):
                yield output

    def is_wanted(self, output):
        if isinstance(output, Request) and self.unwanted.search(output.url):
            self.stats.inc_value("project/skipped")
            return False
        return True
