"""Filters and formatters that add to a line what the spider is doing at that moment."""

import logging
import sys
from importlib.util import find_spec

from tests.exactness.spiders.base import Laps, told

if find_spec("bindings"):
    import bindings

BINDINGS = """
import contextlib, contextvars
current = contextvars.ContextVar("current", default=None)

@contextlib.contextmanager
def bound(value):
    token = current.set(value)
    yield
    current.reset(token)
"""
SECTIONS = []


class Stamped(Laps):
    laps, product = 2, None

    async def start(self):
        stamps = {
            "attribute": lambda: self.product,
            "put_back": lambda: list(SECTIONS),
            "context": lambda: bindings.current.get(),
            "caller": lambda: sys._getframe(6).f_code.co_name,
            "unrelated": lambda: self.name,
        }
        for name, read in stamps.items():
            logging.getLogger(f"shop.{name}").addFilter(stamping(read))
        async for request in super().start():
            yield request

    def case_attribute(self, response):
        for self.product in "ab":
            logging.getLogger("shop.attribute").error("has no price")
        return told(response)

    def case_put_back(self, response):
        SECTIONS.append("toys")
        logging.getLogger("shop.put_back").error("has no price")
        SECTIONS.pop()
        return told(response)

    def case_context(self, response):
        with bindings.bound("toys"):
            logging.getLogger("shop.context").error("has no price")
        return told(response)

    def case_caller(self, response):
        logging.getLogger("shop.caller").error("has no price")
        return told(response)

    def case_unrelated(self, response):
        self.last = response.url
        logging.getLogger("shop.unrelated").error("has no price")
        return told(response)


def stamping(read):
    def stamp(record):
        record.msg = f"[{read()}] {record.msg}"
        return True

    return stamp
