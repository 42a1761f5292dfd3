import datetime
import decimal
import fractions
import ipaddress
import re
import uuid
from collections import OrderedDict
from types import SimpleNamespace

import pytest

from scrapy_offparse._guards.state.places import ABSENT
from scrapy_offparse._workers.wire import plain

VALUES = [
    *(None, True, 1.5, b"a", {"a": [1, (2, {3})]}, frozenset({1}), ABSENT, range(3)),
    *(datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)),
    *(decimal.Decimal("1.00"), fractions.Fraction(1, 3), uuid.UUID(int=5), re.compile("a")),
    ipaddress.ip_address("127.0.0.1"),
]


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_plain_entries_come_back_the_same(value):
    entries = {"a": value, "b": value}
    assert repr(plain.loads(plain.dump_entries(entries))) == repr(entries)


@pytest.mark.parametrize("value", [SimpleNamespace(), OrderedDict(), len, dict, lambda: 1])
def test_an_object_is_refused_whatever_comes_before_it(value):
    for before in VALUES:
        assert plain.dump_entries([before, value]) is None


def test_a_cycle_is_refused():
    cycle = []
    cycle.append(cycle)
    assert plain.dump_entries(cycle) is None
