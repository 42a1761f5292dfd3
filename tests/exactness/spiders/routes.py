import enum
import functools
import importlib
import operator

import pydantic
import scrapy
from lxml import etree

from scrapy_offparse import OffloadSpider
from tests.exactness.spiders import tariffs
from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import number

HEADLINE = etree.XPath("string(//h1)")
DISCOUNTS = {"spring": 10, "autumn": 30}
BATCH = {"label": "first"}


class Shipping:
    fee = 1
    parcels = 0


class Size(enum.Enum):
    SMALL = "s"

    def __init__(self, _):
        self.grams, self.pages = 100, []


@functools.lru_cache(maxsize=64)
def slug(text):
    return text.lower().replace(" ", "-")


@functools.cache
def spring():
    return DISCOUNTS["spring"]


@functools.cache
def autumn():
    return DISCOUNTS["autumn"]


@functools.cache
def basket():
    return []


class Stamped(pydantic.BaseModel):
    batch: str = pydantic.Field(default_factory=lambda: BATCH["label"])


SERIALS = []


def next_serial():
    SERIALS.append(None)
    return len(SERIALS)


class Numbered(pydantic.BaseModel):
    serial: int = pydantic.Field(default_factory=next_serial)


class Open(scrapy.Item):
    name = scrapy.Field()


class Routes(Laps, OffloadSpider):
    laps = 2
    apart = ["write_to_item_fields", "write_to_enum", "write_by_setattr", "write_by_function_name"]
    margin = 1

    def __init__(self, **arguments):
        super().__init__(**arguments)
        spring(), autumn(), basket()

    def change(self):
        global HEADLINE
        HEADLINE = etree.XPath("string(//aside)")
        tariffs.DUTY = Shipping.fee = Routes.margin = 2
        Size.SMALL.grams = 200
        BATCH["label"] = "second"
        DISCOUNTS.update(spring=20, autumn=40)
        autumn.cache_clear()
        Open.fields["late"] = scrapy.Field()

    def final(self):
        return {
            "write_by_function_name": sorted(tariffs.AUDITED),
            "write_by_setattr": Shipping.parcels,
            "write_to_enum": sorted(Size.SMALL.pages),
            "write_to_cached_result": sorted(basket()),
            "write_in_default_factory": len(SERIALS),
            "write_to_item_fields": sorted(scrapy.Item.fields),
        }

    def case_read_module(self, response):
        yield told(response, getattr(tariffs, "ytud"[::-1].upper()))

    def case_read_class(self, response):
        yield told(response, getattr(Shipping, "FEE".lower()))

    def case_read_own_class(self, response):
        yield told(response, getattr(type(self), "".join(["mar", "gin"])))

    def case_read_by_attrgetter(self, response):
        yield told(response, operator.attrgetter("DUTY")(tariffs))

    def case_read_by_format(self, response):
        yield told(response, "{m.DUTY} {c.fee}".format_map({"m": tariffs, "c": Shipping}))

    def case_read_by_local_import(self, response):
        from tests.exactness.spiders.tariffs import DUTY

        yield told(response, DUTY)

    def case_read_by_import_module(self, response):
        yield told(response, importlib.import_module(".tariffs", __package__).DUTY)

    def case_rebound_xpath(self, response):
        yield told(response, str(HEADLINE(response.selector.root)))

    def case_read_enum(self, response):
        yield told(response, Size("s").grams)

    def case_read_default_factory(self, response):
        yield told(response, Stamped().batch)

    def case_read_item_fields(self, response):
        yield told(response, sorted(Open.fields))

    def case_pure_cache(self, response):
        yield told(response, slug(response.css("h1::text").get()))

    def case_kept_cache(self, response):
        yield told(response, spring())

    def case_cleared_cache(self, response):
        yield told(response, autumn())

    def case_write_by_function_name(self, response):
        getattr(tariffs, f"audit_{response.url.split('/')[3]}")(number(response))
        yield told(response)

    def case_write_by_setattr(self, response):
        name = "PARCELS".lower()
        setattr(Shipping, name, getattr(Shipping, name) + 1)
        yield told(response)

    def case_write_to_enum(self, response):
        Size["SMALL"].pages.append(number(response))
        yield told(response)

    def case_write_to_cached_result(self, response):
        basket().append(number(response))
        yield told(response)

    def case_write_in_default_factory(self, response):
        yield told(response, Numbered().serial)

    def case_write_to_item_fields(self, response):
        scrapy.Item.fields.setdefault(f"column_{number(response)}", scrapy.Field())
        yield told(response)
