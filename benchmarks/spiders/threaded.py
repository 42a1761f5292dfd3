"""The plain spiders with Scrapy's own run_in_thread around their callback."""

from scrapy.utils.asyncio import run_in_thread

from benchmarks.spiders import plain


class _Threaded:
    async def parse(self, response):
        # The callback is a generator, so all of its work happens inside list().
        for output in await run_in_thread(list, super().parse(response)):
            yield output


class Title(_Threaded, plain.Title):
    pass


class News(_Threaded, plain.News):
    pass


class Docs(_Threaded, plain.Docs):
    pass


class Product(_Threaded, plain.Product):
    pass


class Api(_Threaded, plain.Api):
    pass


class Loader(_Threaded, plain.Loader):
    pass
