"""The plain spiders with OffloadSpider mixed in."""

from benchmarks.spiders import plain
from scrapy_offparse import OffloadSpider


class Title(OffloadSpider, plain.Title):
    pass


class News(OffloadSpider, plain.News):
    pass


class Docs(OffloadSpider, plain.Docs):
    pass


class Product(OffloadSpider, plain.Product):
    pass


class Api(OffloadSpider, plain.Api):
    pass


class Loader(OffloadSpider, plain.Loader):
    pass


class Names(OffloadSpider, plain.Names):
    pass


class Manual(OffloadSpider, plain.Manual):
    pass


class Articles(OffloadSpider, plain.Articles):
    pass


class Listings(OffloadSpider, plain.Listings):
    pass


class Follow(OffloadSpider, plain.Follow):
    pass


class Pinned(OffloadSpider, plain.Pinned):
    pass


class Stateful(OffloadSpider, plain.Stateful):
    pass


class Lookup(OffloadSpider, plain.Lookup):
    pass


class Seen(OffloadSpider, plain.Seen):
    pass


class Busy(OffloadSpider, plain.Busy):
    pass


class Feed(OffloadSpider, plain.Feed):
    pass


class Sitemap(OffloadSpider, plain.Sitemap):
    pass
