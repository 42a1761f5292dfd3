import mimetypes
import os
import threading
from pathlib import Path

from tests.exactness.spiders.base import Laps, told


class Meddle:
    async def process_spider_output(self, response, result):
        async for output in result:
            output["checked"] = True
            if output["case"] == "case_edited_tree":
                output["value"] = response.css("aside::text").get()
            yield output


class Rewrite:
    def process_item(self, item):
        if item["case"] == "case_rewritten_file":
            Path(item.pop("file")).write_text("rewritten")
        return item


class Undetected(Laps):
    # With one item at a time, stock Scrapy's callback runs only a few items ahead of the pipelines.
    custom_settings = {
        "SPIDER_MIDDLEWARES": {Meddle: 950},
        "ITEM_PIPELINES": {Rewrite: 1},
        "CONCURRENT_ITEMS": 1,
    }

    def __init__(self, **arguments):
        from receipts import Receipt

        super().__init__(**arguments)
        self.receipt = Receipt()
        self.receipt.note = "kept"
        self.identity = [os.getpid(), threading.current_thread().name]

        self.order = " ".join({f"size {index}" for index in range(40)})

    async def start(self):
        mimetypes.add_type("text/x-price-list", ".pricelist")
        async for request in super().start():
            yield request

    def case_library_state(self, response):
        yield told(response, mimetypes.guess_type("spring.pricelist")[0])

    def case_lossy_pickling(self, response):
        yield told(response, self.receipt.note)

    def case_rewritten_file(self, response):
        for _ in range(20):
            yield told(response, file=self.file)
        yield told(response, Path(self.file).read_text(), file=self.file)

    def case_set_order(self, response):
        yield told(response, " ".join({f"size {index}" for index in range(40)}) == self.order)

    def case_read_after_yield(self, response):
        first = told(response, "first")
        yield first
        yield told(response, first.get("checked", False))

    def case_edited_tree(self, response):
        response.css("aside").drop()
        yield told(response)

    def case_identity(self, response):
        yield told(response, [os.getpid(), threading.current_thread().name] == self.identity)
