import collections
import dataclasses
import datetime
import decimal
import json
import pathlib
import random
import re
import threading
import time
from contextlib import suppress

import attrs
import pytest
from scrapy import Field, Item, Request
from scrapy.http import HtmlResponse

from scrapy_offparse._workers.wire.pickling import (
    CannotCopy,
    Known,
    dump,
    pack,
    unpack,
)


@pytest.fixture
def cross(here, there):
    return lambda value, **options: unpack(there, pack(here, value, **options).data)[0]


def test_the_spider_and_its_methods_become_the_other_sides(cross, here, there):
    spider = here.owners["self"]
    request = Request("http://a.test/", spider.renamed, errback=spider.parse, headers={"A": "b"})
    request.meta.update(spider=spider, settings=spider.crawler.settings)
    copy = cross(request)
    assert (copy.callback, copy.errback) == (
        there.owners["self"].renamed,
        there.owners["self"].parse,
    )
    assert copy.meta["spider"] is there.owners["self"]
    assert copy.meta["settings"] is there.owners["self"].crawler.settings
    assert copy.headers["a"] == b"b"


def test_a_function_goes_with_its_present_closure_and_defaults(cross):
    count = 0

    def step(by=1):
        nonlocal count
        count += by
        return step

    step()
    step.__defaults__ = (10,)
    copy, read = cross([step, lambda: count])
    assert copy() is copy
    assert (read(), count) == (11, 1)


def test_library_code_and_sentinels_keep_their_identity(cross):
    for value in (json.loads, json, Request, dataclasses.MISSING, type(lambda: 0)):
        assert cross(value) is value


def test_what_was_lent_comes_back_as_the_original(here, there):
    inner = [1]
    parcel = pack(here, {"inner": inner})
    copied, received = unpack(there, parcel.data)
    ours, theirs, referred = Known(), Known(), set()
    ours.add("cache", parcel.objects)
    theirs.add("cache", received.objects)
    answer = pack(there, [copied["inner"], [1]], theirs, referred=referred)
    same, equal = unpack(here, answer.data, ours)[0]
    assert same is inner and equal is not inner
    assert referred == {id(copied["inner"])}


def test_what_is_tied_to_a_process_or_a_page_has_no_pickle(here):
    page = HtmlResponse("http://a.test/", body=b"<p>a", encoding="utf-8")
    with open(__file__) as file:
        for value in (threading.Lock(), file, page, page.selector.root, (n for n in "a")):
            assert dump(here, [value]) is None
    assert dump(here, [page.url])


class Finalised:
    def __del__(self):
        pass


class Forgetful:
    def __getstate__(self):
        return {}


@pytest.mark.parametrize(("cls", "reason"), [(Finalised, "__del__"), (Forgetful, "its own way")])
def test_an_inexact_copy_is_refused_on_request(cross, cls, reason):
    assert type(cross(cls())) is cls
    with pytest.raises(CannotCopy, match=reason):
        cross(cls(), exact=True)


def test_a_parcel_tells_of_the_code_in_it(here):
    function = lambda: 1  # noqa: E731
    assert {function, Finalised, "json"} <= {*pack(here, [function, Finalised, json.loads]).found}


def test_a_class_without_a_name_is_not_sent_to_a_worker(here):
    with pytest.raises(CannotCopy, match="made at run time"):
        pack(here, type("Row", (), {})(), is_outward=True)


class Product(Item):
    name = Field()


@dataclasses.dataclass(slots=True, frozen=True)
class Price:
    amount: int


@attrs.define
class Offer:
    price: Price


class Day(datetime.date):
    pass


@pytest.mark.parametrize(
    "value",
    [
        *(Product(name="a"), Offer(Price(1)), Day(2020, 1, 2), datetime.datetime(2020, 1, 2)),
        *(decimal.Decimal("1.0"), pathlib.Path("a"), re.compile("a"), time.gmtime(0), bytearray(2)),
        *(collections.defaultdict(list, a=[1]), collections.Counter("aab")),
        *(collections.OrderedDict(b=1, a=2), collections.deque([1], 3), KeyError("a")),
    ],
    ids=repr,
)
def test_common_values_travel(cross, value):
    copy = cross(value, exact=True)
    assert (type(copy), repr(copy)) == (type(value), repr(value))


def test_an_attribute_that_a_base_class_would_drop_is_refused(cross):
    day = Day(2020, 1, 2)
    day.note = "holiday"
    with pytest.raises(CannotCopy, match="Day"):
        cross(day, exact=True)


@pytest.mark.parametrize("size", [2, 4, 10])
def test_a_set_keeps_its_order_or_is_refused(cross, size):
    draw, kept = random.Random(size), 0
    for _ in range(20):
        members = {draw.randrange(10**6) for _ in range(size)}
        with suppress(ValueError):
            assert list(cross(members, exact=True)) == list(members)
            kept += 1
    assert kept >= 18
