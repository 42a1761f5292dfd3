import os
import threading
import time
from importlib import import_module
from pathlib import Path

import scrapy
from scrapy.exceptions import CloseSpider

from scrapy_offparse import OffloadSpider, in_worker
from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import compute, item, number, title


class Plain(scrapy.Spider):
    name = "plain"

    def parse(self, response):
        yield item(response)


def start_only_twisteds(thread, start=threading.Thread.start):
    # Stock Scrapy can't resolve a name without those.
    if not thread.name.startswith("PoolThread-twisted"):
        raise RuntimeError("can't start new thread")
    start(thread)


class Threadless(Plain):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        threading.Thread.start = start_only_twisteds


class Capped(Plain):
    def __init__(self, **arguments):
        import resource

        import psutil

        super().__init__(**arguments)
        cap = psutil.Process().memory_info().vms + (250 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))


class Held(OffloadSpider):
    name = "held"

    @in_worker
    def parse(self, response):
        Path(self.folder, f"running-{os.getpid()}").touch()
        while not Path(self.folder, "go").exists():
            time.sleep(0.01)
        yield item(response)


class Closes(scrapy.Spider):
    name = "closes"

    def parse(self, response):
        compute(0.02)
        if number(response) == 10:
            raise CloseSpider("enough")
        yield item(response)


class Inheriting(Laps, OffloadSpider):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        for name in ("pricetags", "shelftags"):  # a fork leaves a first import to the reactor
            import_module(name)

    def case_installed(self, response):
        import pricetags

        yield told(response, pricetags.tag(title(response)))

    def case_checked_out(self, response):
        import shelftags

        yield told(response, shelftags.tag(title(response)))

    def case_unpicklable(self, response):
        yield told(response, {"parts": [1, response.selector.root]})

    def case_memoryview(self, response):
        yield told(response, memoryview(response.body))


class OneWay(Exception):
    """Can be pickled but not unpickled, since its arguments are not those of its base."""

    def __init__(self, text, code):
        super().__init__(text)
        self.code = code


class Unsendable(Laps, OffloadSpider):
    """Each case meets an error in pickling or unpickling, at another step of its trip."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.kept_late = OneWay("kept", 7)

    def extras(self, case):
        return {"meta": {"lock": threading.Lock()}} if case == "carried" else {}

    def case_carried(self, response):
        yield told(response, response.meta["lock"].locked())

    def case_looked_up(self, response):
        yield told(response, getattr(self, "_".join(["kept", "late"])).code)

    def case_yielded(self, response):
        yield told(response, response.selector.root)
