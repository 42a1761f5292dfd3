"""Formatters that add to a line what the spider is doing at that moment."""

import logging
import sys
from importlib.util import find_spec

import scrapy

from scrapy_offparse import in_worker
from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import here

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
            "caller": lambda: sys._getframe(9).f_code.co_name,
            "unrelated": lambda: self.name,
        }
        for name, read in stamps.items():
            logging.getLogger(f"shop.{name}").addHandler(handler := logging.StreamHandler())
            handler.setFormatter(Stamping(read))
        async for request in super().start():
            yield request

    def case_attribute(self, response):
        for self.product in "ab":
            logging.getLogger("shop.attribute").error("has no price")
        return told(response)

    def case_handlers(self, response):
        return told(response, len(logging.getLogger("shop.attribute").handlers))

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


class Stamping(logging.Formatter):
    def __init__(self, read):
        super().__init__()
        self.read = read

    def format(self, record):
        record.msg = f"[{self.read()}] {record.msg}"
        return record.msg


def without_passwords(record):
    return "password" not in record.msg


def make_record(*args, **kwargs):
    record = logging.LogRecord(*args, **kwargs)
    return record if record.name != "till" or without_passwords(record) else None


class Filtered(scrapy.Spider):
    """It logs a number, which the filter can't search."""

    name, where = "filtered", None

    async def start(self):
        logging.getLogger("till").addHandler(handler := logging.StreamHandler())
        if self.where == "factory":
            logging.setLogRecordFactory(make_record)
        else:
            holder = handler if self.where == "handler" else logging.getLogger("till")
            holder.addFilter(without_passwords)
        async for request in super().start():
            yield request

    def parse(self, response):
        try:
            logging.getLogger("till").warning(7)
        except TypeError:
            yield {"caught": True, "at": here()}


class Tagging(logging.Logger):
    def handle(self, record):
        record.msg = f"[shop] {record.msg}"
        super().handle(record)


logging.setLoggerClass(Tagging)
TAGGED = logging.getLogger("tagged_till")
logging.setLoggerClass(logging.Logger)


class Tagged(scrapy.Spider):
    name = "tagged"

    def parse(self, response):
        TAGGED.warning("is open")
        yield {"at": here()}


class MarkedTagged(Tagged):
    @in_worker
    def parse(self, response):
        yield from super().parse(response)


class Redacting(logging.Formatter):
    def format(self, record):
        record.item.pop("secret")
        return record.msg


class Counting(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = 0

    def emit(self, record):
        self.lines += 1


class Bound:
    def __str__(self):
        return str(bindings.current.get())


COUNTING = Counting()


class Handled(Laps):
    """What its handlers do with a line shows in its output."""

    laps = 3

    async def start(self):
        for name, formatter in ("redacted", Redacting()), ("bound", logging.Formatter("%(to)s!")):
            logging.getLogger(name).addHandler(handler := logging.StreamHandler(sys.stdout))
            handler.setFormatter(formatter)
        logging.getLogger("counted").addHandler(COUNTING)
        async for request in super().start():
            yield request

    def case_redacted(self, response):
        fields = {"secret": 1}
        logging.getLogger("redacted").error("is done", extra={"item": fields})
        return told(response, fields)

    def case_counted(self, response):
        before = COUNTING.lines
        if self.lap == 3:
            logging.getLogger("counted").error("is done")
        return told(response, COUNTING.lines - before)

    def case_bound(self, response):
        with bindings.bound("toys"):
            logging.getLogger("bound").error("is done", extra={"to": Bound()})
        return told(response)
