"""The spiders that extract links, with FastLinkExtractor and OffloadSpider."""

from benchmarks.spiders import fast
from scrapy_offparse import OffloadSpider


class News(OffloadSpider, fast.News):
    pass


class Docs(OffloadSpider, fast.Docs):
    pass
