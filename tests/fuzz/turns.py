"""Makes stock Scrapy take each case's steps in a given order.

A step starts where a stage appends its page to ``order_N``, and lasts until the next yield.
"""

import asyncio
import re
import time
from collections import defaultdict

# An order that stock can't follow must end in a reported difference, not in a hang.
PATIENCE_SECONDS = 15


def seed_and_page(url):
    page, seed = re.search(r"/page/(\d+)\?shop=(\d+)", url).groups()
    return seed, int(page)


def settings_for(orders):
    return {
        "FUZZ_ORDERS": orders,
        "DOWNLOADER_MIDDLEWARES": {f"{__name__}.Turns": 1},
        "SPIDER_MIDDLEWARES": {f"{__name__}.Turns": 10_000},
        "ITEM_PIPELINES": {f"{__name__}.Turns": 1},
        # Responses that wait for their turn count against these.
        "CONCURRENT_REQUESTS": 10_000,
        "SCRAPER_SLOT_MAX_ACTIVE_SIZE": 10**9,
        "CONCURRENT_ITEMS": 1,
    }


class Turns:
    def __init__(self, crawler):
        self.crawler = crawler
        self.orders = crawler.settings.getdict("FUZZ_ORDERS")
        self.waiting = defaultdict(list)
        self.timer = None
        self.moved_at = time.monotonic()

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    async def process_response(self, request, response):
        await self.turn(*seed_and_page(request.url))
        return response

    async def process_spider_output(self, response, result):
        await self.turn(*seed_and_page(response.url))
        async for output in result:
            yield output
            await self.turn(*seed_and_page(response.url))

    async def process_item(self, item):
        if type(item) is dict and "shop" in item:
            await self.turn(str(item["shop"]), item["page"])
        return item

    async def turn(self, seed, page):
        self.moved_at = time.monotonic()
        if not is_due(page, self.steps_left(seed)):
            loop = asyncio.get_running_loop()
            self.waiting[seed].append((page, future := loop.create_future()))
            self.timer = self.timer or loop.call_later(0.002, self.release)
            await future

    def steps_left(self, seed):
        taken = getattr(self.crawler.spider, f"order_{seed}", ())
        return self.orders[seed][len(taken) :]

    def release(self):
        is_stuck = time.monotonic() - self.moved_at > PATIENCE_SECONDS
        for seed, waiters in self.waiting.items():
            left = [] if is_stuck or not waiters else self.steps_left(seed)
            for waiter in [waiter for waiter in waiters if is_due(waiter[0], left)]:
                waiters.remove(waiter)
                waiter[1].set_result(None)
        self.timer = None
        if any(self.waiting.values()):
            self.timer = asyncio.get_running_loop().call_later(0.002, self.release)


def is_due(page, steps_left):
    return page not in steps_left or steps_left[0] == page
