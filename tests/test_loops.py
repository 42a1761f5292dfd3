"""Scrapy's own tasks are used wherever the loop or its tasks aren't the known ones."""

import asyncio
import sys

import pytest
import scrapy

from tests.crawling import like_stock


def nest():
    import nest_asyncio

    nest_asyncio.apply()


def make_task(loop, coroutine, **options):
    return asyncio.Task(coroutine, loop=loop, **options)


def patch_the_loop():
    loop = asyncio.get_running_loop()
    create = loop.create_task
    loop.create_task = lambda *args, **options: create(*args, **options)


CHANGES = {
    "nested": nest,
    "factory": lambda: asyncio.get_running_loop().set_task_factory(make_task),
    "patched": patch_the_loop,
}
if sys.version_info >= (3, 12):
    CHANGES["eager"] = lambda: asyncio.get_running_loop().set_task_factory(
        asyncio.eager_task_factory
    )


class Changes(scrapy.Spider):
    name = "changes"

    def parse(self, response):
        CHANGES[self.change]()
        yield from ({"n": n} for n in range(5))
        yield scrapy.Request("data:,", self.parse_later)

    def parse_later(self, response):
        # A task's coroutine is among the callers, whichever class the task has.
        frame, homes = sys._getframe(), set()
        while frame := frame.f_back:
            homes.add(frame.f_globals["__name__"])
        yield {"in Scrapy's task": "scrapy.utils.asyncio" in homes}


class Nests:
    def process_item(self, item):
        if item == {"n": 1}:
            asyncio.get_event_loop().run_until_complete(asyncio.sleep(0.3))
        return item


class Nested(scrapy.Spider):
    """Its errback's item goes through the pipeline inside the nested loop."""

    name = "nested"
    custom_settings = {"ITEM_PIPELINES": {Nests: 1}}

    async def parse(self, response):
        nest()
        await asyncio.sleep(0.01)  # the turn in which it is applied can't be nested
        yield scrapy.Request("unknown://127.0.0.1/", errback=self.failed)
        for n in range(3):
            yield {"n": n}

    def failed(self, failure):
        yield {"n": "failed"}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_mid_crawl_gives_scrapy_its_tasks_back(site, change):
    if change == "nested" and sys.version_info >= (3, 14):
        pytest.skip("nest_asyncio costs stock Scrapy an item there")
    ours = like_stock(Changes, "thread", start_urls=site.pages(1), change=change)
    assert len(ours.items) == 6 and ours.items[-1]["in Scrapy's task"]


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Nested loops hang stock Scrapy there")
def test_a_loop_that_a_pipeline_nests_loses_no_item(site):
    assert len(like_stock(Nested, "thread", start_urls=site.pages(1)).items) == 4
