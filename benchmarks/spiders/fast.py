"""The spiders that extract links, with FastLinkExtractor."""

from scrapy.spiders import Rule

from benchmarks.spiders import plain
from scrapy_offparse import FastLinkExtractor


class News(plain.News):
    link_extractor = FastLinkExtractor()


class Docs(plain.Docs):
    rules = [Rule(FastLinkExtractor(), callback="parse", follow=True)]
