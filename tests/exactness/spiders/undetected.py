import os
import threading
from importlib.util import find_spec
from pathlib import Path

from tests.exactness.spiders.base import Laps, told

if find_spec("tills"):
    import tills


class Rewrite:
    def process_item(self, item):
        if item["case"] == "case_rewritten_file":
            Path(item.pop("file")).write_text("rewritten")
        return item


class Undetected(Laps):
    # With one item at a time, stock Scrapy's callback runs only a few items ahead of the pipelines.
    custom_settings = {"ITEM_PIPELINES": {Rewrite: 1}, "CONCURRENT_ITEMS": 1}
    apart = ("rewritten_file",)

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.identity = [os.getpid(), threading.current_thread().name]
        self.order = " ".join({f"size {index}" for index in range(40)})

    async def start(self):
        tills.basket("first").append("added")
        async for request in super().start():
            yield request

    def case_bounded_cache(self, response):
        yield told(response, [*tills.basket("first")])

    def case_rewritten_file(self, response):
        for _ in range(20):
            yield told(response, file=self.file)
        yield told(response, Path(self.file).read_text(), file=self.file)

    def case_set_order(self, response):
        yield told(response, " ".join({f"size {index}" for index in range(40)}) == self.order)

    def case_identity(self, response):
        yield told(response, [os.getpid(), threading.current_thread().name] == self.identity)
