"""The plain spiders with their callback marked @in_worker."""

from benchmarks.spiders import plain
from scrapy_offparse import OffloadSpider, in_worker


class _Marked(OffloadSpider):
    @in_worker
    def parse(self, response):
        yield from super().parse(response)


class Title(_Marked, plain.Title):
    pass


class News(_Marked, plain.News):
    pass


class Docs(_Marked, plain.Docs):
    pass


class Product(_Marked, plain.Product):
    pass


class Api(_Marked, plain.Api):
    pass


class Loader(_Marked, plain.Loader):
    pass
