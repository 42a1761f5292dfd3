import collections
import dataclasses
import datetime
import decimal
import fractions
import pathlib
import uuid
from random import Random

import scrapy
from scrapy.http import JsonRequest

from scrapy_offparse import OffloadSpider, on_reactor
from tests.spiders.common import item, number
from tests.spiders.outputs import Classic, Colour, Point, Tagged


@dataclasses.dataclass
class Box:
    content: object


def value(rng, depth=0):
    text = "".join(rng.choices('aé商😀\0\n"%{}\ud800', k=rng.randrange(6)))
    leaves = [None, True, rng.getrandbits(80), rng.random(), -0.0, text, rng.randbytes(4)]
    leaves += [decimal.Decimal("1.50"), fractions.Fraction(1, 3), Colour.RED, {7}, range(3)]
    leaves += [uuid.UUID(int=rng.getrandbits(128)), pathlib.PurePosixPath("a/b"), bytearray(b"x")]
    leaves += [datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc), scrapy.link.Link("u")]
    if depth > 2 or rng.random() < 0.3:
        return rng.choice(leaves)
    a, b = value(rng, depth + 1), value(rng, depth + 1)
    ordered = collections.OrderedDict(z=a, a=b)
    branches = [[a, b], (a, b), {text: a, 1: b}, Point(a, b), Box(a), ordered, Classic(name=[a])]
    return rng.choice([*branches, collections.deque([a], 3), collections.defaultdict(list, k=a)])


def shape(thing):
    """Tells apart what compares equal, such as 1 and True, or a list and its subclass."""
    return ascii(thing)


class Echo(OffloadSpider):
    """Makes values in a worker, checks them on the reactor, and then again in a worker."""

    name = "echo"

    def parse(self, response):
        rng = Random(number(response))
        first, second = value(rng), value(rng)
        expected = shape([first, second])
        yield item(response, value=shape(first), intact=True)
        kinds = [(scrapy.Request, {}), (Tagged, {"tag": rng.random()}), (JsonRequest, {"data": 1})]
        cls, extras = rng.choice(kinds)
        yield cls(
            response.url + "&" + rng.choice(["a b", "é", "%zz", "x#y"]),
            self.on_the_reactor,
            headers={"X-Many": ["a", "b"][: rng.randrange(1, 3)]},
            cookies=rng.choice([None, {"a": "b"}]),
            encoding=rng.choice(["utf-8", "latin-1"]),
            priority=rng.randrange(-5, 5),
            meta={"first": first},
            cb_kwargs={"second": second, "expected": expected},
            **extras,
        )

    def check(self, response, second, expected):
        return item(response, intact=shape([response.meta["first"], second]) == expected)

    @on_reactor
    def on_the_reactor(self, response, **kwargs):
        yield self.check(response, **kwargs)
        yield response.request.replace(callback=self.in_a_worker, dont_filter=True)

    def in_a_worker(self, response, **kwargs):
        yield self.check(response, **kwargs)
