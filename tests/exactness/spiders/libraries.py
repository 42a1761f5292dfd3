"""Spiders for the libraries of ``installed.py``, which only the crawl can import."""

import codecs
import csv
import mimetypes
import re
import sys
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec

import scrapy.linkextractors
import w3lib.html

from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import number

if find_spec("tills"):
    import exports
    import fees
    import labels
    import ledgers
    import plugins
    import tickets
    import tills
    from exports import Exporter, by_name, width
    from ledgers import TOTALS, total
    from tills import rate

GREETING, NOTES = "hello", 0


def lap(response):
    return int(response.url.split("&")[-2][-1])


def greet():
    return GREETING


def note():
    global NOTES
    NOTES += 1


def first_copy():
    return "first"


def set_up():
    tills.RATE = 2
    for name in ("duties", "tolls", "fees"):
        import_module(name).RATE = 2
    sys.modules["levies"].RATES["vat"] = 21
    csv.register_dialect("shop", delimiter="|")
    codecs.register_error("shop", lambda error: ("!", error.end))
    mimetypes.add_type("text/x-prices", ".prices")
    scrapy.linkextractors.IGNORED_EXTENSIONS.remove("pdf")
    w3lib.html.remove_tags = lambda text: f"{text} {GREETING}"


class SetUp(Laps):
    """One library is used by each case, and in some cases only on late pages."""

    laps = 2

    async def start(self):
        set_up()
        async for request in super().start():
            yield request

    def case_global(self, response):
        yield told(response, tills.RATE)

    def case_imported_function(self, response):
        yield told(response, lap(response) > 1 and rate())

    def case_rare_module(self, response):
        yield told(response, lap(response) > 1 and fees.fee())

    def case_library_behind_a_library(self, response):
        yield told(response, tills.with_levy())

    def case_rare_library_behind_a_library(self, response):
        yield told(response, tills.with_duty(lap(response) > 1))

    def case_rare_import_in_a_library(self, response):
        yield told(response, tills.with_toll(lap(response) > 1))

    def case_import_in_the_callback(self, response):
        from tolls import RATE

        yield told(response, RATE)

    def case_csv_dialect(self, response):
        yield told(response, next(csv.reader(["a;b|c:d"], "shop")))

    def case_error_handler(self, response):
        yield told(response, "é".encode("ascii", "shop").decode())

    def case_media_type(self, response):
        yield told(response, lap(response) > 1 and mimetypes.guess_type("a.prices")[0])

    def case_scrapys_list(self, response):
        yield told(response, ".pdf" in scrapy.linkextractors.LinkExtractor().deny_extensions)

    def case_patch(self, response):
        yield told(response, w3lib.html.remove_tags("<b>"))


CHANGES = {
    "global": lambda n: setattr(tills, "RATE", n),
    "equal_value": lambda n: setattr(tills, "LATER", True),
    "class_attribute": lambda n: setattr(tills.Till, "rate", n),
    "instance_attribute": lambda n: setattr(tills.TILL, "name", n),
    "slot": lambda n: setattr(tills.DRAWER, "coins", n),
    "entry": lambda n: tills.TABLE.update(a=n),
    "key": lambda n: tills.FLAGS.update(b=tills.FLAGS.pop("a")),
    "list": lambda n: tills.HOOKS.append(lambda: n),
    "pattern": lambda n: setattr(tills, "PATTERN", re.compile("x" * 300 + "|b")),
    "defaults": lambda n: setattr(tills.rounded, "__defaults__", (n,)),
    "keyword_defaults": lambda n: tills.rounded.__kwdefaults__.update(sign=-1),
    "code": lambda n: setattr(tills.greeting, "__code__", first_copy.__code__),
    "patch": lambda n: setattr(tills, "greeting", greet),
    "global_of_a_patch": lambda n: globals().update(GREETING="good day"),
    "thread_local": lambda n: setattr(tills.LOCAL, "user", n),
    "context_variable": lambda n: setattr(tills, "CURRENCY", ContextVar("currency", default=n)),
    "cached_object": lambda n: tills.options().update(mode=n),
    "dispatch": lambda n: tills.describe.register(int, lambda _: n),
    "behind_it": lambda n: sys.modules["levies"].RATES.update(vat=n),
    "rarely_behind_it": lambda n: setattr(sys.modules["duties"], "RATE", n),
    "csv_dialect": lambda n: csv.register_dialect("excel-tab", delimiter=";"),
    "error_handler": lambda n: codecs.register_error("namereplace", lambda e: ("?", e.end)),
    "standard_library": lambda n: mimetypes.add_type("text/x-prices", ".prices"),
}


class Changed(Laps):
    """Each change comes alone, so that noticing another can't cover for it.

    In the next lap the workers are current again.
    """

    laps = 3 + 2 * len(CHANGES)

    def change(self):
        if self.lap > 2 and not self.lap % 2:
            list(CHANGES.values())[self.lap // 2 - 2](self.lap)

    def extras(self, case):
        return {"cb_kwargs": {"lap": self.lap}}

    first_with_duty = 4 + 2 * list(CHANGES).index("rarely_behind_it")

    def case_all(self, response, lap):
        values = [
            *(rate(), repr(tills.LATER), tills.Till.rate, tills.TILL.name, {**tills.TABLE}),
            *(getattr(tills.DRAWER, "coins", 0), [*tills.FLAGS], [hook() for hook in tills.HOOKS]),
            *(tills.PATTERN.pattern[-1], tills.rounded(1 / 3), tills.greeting(), tills.describe(1)),
            *(getattr(tills.LOCAL, "user", 0), tills.options()["mode"], tills.with_levy()),
            tills.with_duty(lap >= self.first_with_duty),
            next(csv.reader(["a;b"], "excel-tab")),
            "é".encode("ascii", "namereplace").decode(),
            mimetypes.guess_type("a.prices")[0],
            tills.CURRENCY.get(),
        ]
        yield told(response, values, step=lap, squared=tills.squared(lap))


class Written(Laps):
    """Each case has a lap to itself."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.laps = len(self.cases())
        ledgers.note = note

    def requests(self):
        case = self.cases()[self.lap - 1]
        return (request for request in super().requests() if request.url.endswith(f"case_{case}"))

    def final(self):
        return {
            "list": sorted(ledgers.ENTRIES),
            "global": ledgers.LAST,
            "counter": next(ledgers.NUMBERS),
            "bound_counter": tickets.draw(),
            "patch": NOTES,
            "imported_table": TOTALS,
            "registry": sorted(csv.list_dialects()),
        }

    def case_list(self, response):
        ledgers.ENTRIES.append(number(response))
        yield told(response)

    def case_global(self, response):
        ledgers.LAST = "written"
        yield told(response)

    def case_counter(self, response):
        yield told(response, next(ledgers.NUMBERS))

    def case_bound_counter(self, response):
        yield told(response, tickets.draw())

    def case_patch(self, response):
        ledgers.note()
        yield told(response)

    def case_imported_table(self, response):
        TOTALS[name := f"page {number(response)}"] = 5
        yield told(response, total(name))

    def case_registry(self, response):
        csv.register_dialect(f"page {number(response)}")
        yield told(response)

    def case_context_variable(self, response):
        tills.CURRENCY.set(name := f"coin {number(response)}")
        yield told(response, tills.CURRENCY.get() == name)


class SpeaksOnAMiss(Laps):
    """The second lap would be a hit under stock Scrapy, and a miss in another process."""

    laps = 2

    def case_log(self, response):
        yield told(response, labels.read(number(response), labels.log))

    def case_print(self, response):
        yield told(response, labels.read(number(response), print))

    def case_warning(self, response):
        yield told(response, labels.read(number(response), labels.warn))

    def case_class(self, response):
        yield told(response, bool(labels.make(number(response))))

    def case_outside(self, response):
        labels.read(number(response), labels.silent)
        yield told(response, labels.log("Said every time"))


class BesideCompiledCode(Laps):
    laps = 2

    def case_unused(self, response):
        yield told(response, exports.width("abc"))

    def case_unused_by_an_imported_function(self, response):
        yield told(response, width("abc"))

    def case_through_its_module(self, response):
        yield told(response, lap(response) > 1 and exports.by_module("a"))

    def case_by_name(self, response):
        yield told(response, lap(response) > 1 and exports.by_name("a"))

    def case_by_import(self, response):
        yield told(response, lap(response) > 1 and exports.by_import("a"))

    def case_imported_function(self, response):
        yield told(response, lap(response) > 1 and by_name("a"))

    def case_registered_elsewhere(self, response):
        yield told(response, lap(response) > 1 and plugins.run("a"))

    def case_imported_class(self, response):
        yield told(response, lap(response) > 1 and Exporter().export("a"))
