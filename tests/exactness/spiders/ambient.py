import importlib.util
import logging
import os
import random
import sys
import time
import warnings
from itertools import islice

from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import number

stockroom, till, audit = map(logging.getLogger, ["stockroom", "till", "audit"])

# Scrapy draws too, as often as timing has it, so only the sequence is certain.
SEEDED = frozenset(islice(iter(random.Random(7).random, None), 2000))


class Card:
    def __init__(self, digits):
        self.digits = digits

    def __str__(self):
        return self.digits


class Mask(logging.Filter):
    def filter(self, record):
        record.args = tuple("****" if isinstance(each, Card) else each for each in record.args)
        return True


class Anatomy(logging.Formatter):
    def format(self, record):
        args = [type(each).__name__ for each in record.args]
        return f"anatomy {type(record.msg).__name__} {record.msg} {args}"


class Travels(Laps):
    laps = 3

    def change(self):
        os.environ["TZ"] = "NPT-5:45"
        time.tzset()

    def case_time_zone(self, response):
        yield told(response, time.strftime("%H:%M", time.localtime(0)))


class Ambient(Laps):
    laps = 2
    apart = ["sets_environment", "reconfigure"]

    def __init__(self, **arguments):
        super().__init__(**arguments)
        for handler in logging.root.handlers:
            handler.setLevel(logging.INFO)
        stockroom.setLevel(logging.ERROR)
        logging.addLevelName(25, "NOTICE")
        till.addFilter(Mask())
        audit.addHandler(handler := logging.StreamHandler(sys.stdout))
        handler.setFormatter(Anatomy())

    def change(self):
        os.environ.update(SHOP_REGION="north")
        stockroom.setLevel(logging.INFO)
        warnings.filterwarnings("error", "sold out")
        sys.stdout.reconfigure(errors="replace")
        getattr(random, "dees"[::-1])(7)

    def case_environment(self, response):
        yield told(response, os.getenv("SHOP_REGION"))

    def case_environment_in_a_library(self, response):
        yield told(response, os.path.expandvars("$SHOP_REGION"))

    def case_log_level(self, response):
        stockroom.info("counted shelf %d", number(response))
        yield told(response, stockroom.isEnabledFor(logging.INFO))

    def case_warning_filter(self, response):
        try:
            warnings.warn("sold out", RuntimeWarning, stacklevel=1)
        except RuntimeWarning:
            return told(response, "raised")
        return told(response, "shown")

    def case_narrow_stdout(self, response):
        try:
            print("caf\u00e9", number(response))
        except UnicodeEncodeError as error:
            return told(response, str(error))
        return told(response, "printed")

    def case_reconfigure(self, response):
        sys.stdout.reconfigure(line_buffering=True)
        yield told(response, sys.stdout.line_buffering)

    def case_sets_environment(self, response):
        os.environ[f"SHOP_PAGE_{number(response)}"] = "seen"
        yield told(response)

    def case_random(self, response):
        draw = random.random()
        yield told(response, draw in SEEDED)

    def case_log_filter(self, response):
        till.warning("page %d paid with %s", number(response), Card("4111"))
        yield told(response)

    def case_log_formatter(self, response):
        audit.info("page %d has %s", number(response), {"sizes": [1, 2]})
        audit.info({"page": number(response)})
        yield told(response)

    def case_level_name(self, response):
        self.logger.log(25, "level of page %d", number(response))
        yield told(response)

    def case_chatter(self, response):
        for index in range(5000):
            # A record that had to travel with this argument would send the page back.
            self.logger.debug("row %d of %s", index, response.selector.root)
            self.crawler.stats.inc_value("user/rows")
            self.crawler.stats.inc_value("user/weight", 2, start=10)
        yield told(response)

    def final(self):
        return {"environment": sorted(name for name in os.environ if name.startswith("SHOP_"))}


if importlib.util.find_spec("numpy"):
    import numpy.random

    class WithNumpy(Ambient):
        def __init__(self, **arguments):
            super().__init__(**arguments)
            numpy.random.set_state(numpy.random.RandomState(3).get_state())
            self.generator = numpy.random.default_rng(5)

        def case_numpy_shared(self, response):
            yield told(response, int(numpy.random.randint(10**9)))

        def case_numpy_own(self, response):
            yield told(response, int(self.generator.integers(10**9)))
