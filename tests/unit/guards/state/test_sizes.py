from dataclasses import dataclass
from functools import partial
from types import MappingProxyType

import pytest
from scrapy import Spider

from scrapy_offparse._guards.state.sizes import entries_in


@dataclass
class Catalog:
    rows: object


class Counting(list):
    def __len__(self):
        raise AssertionError("asked")

    __iter__ = __len__


class Unhashable(type):
    __hash__ = None


def rows(count):
    return [{"sku": n, "price": n, "tags": [n, n]} for n in range(count)]


def test_entries_count_at_every_depth():
    assert entries_in([rows(1000)]) == 1000 * (1 + 3 + 2)
    assert entries_in([{"shop": {"rows": tuple(rows(1000))}}]) == 2 + 6000


def test_a_table_inside_an_object_of_the_users_counts():
    # What its class holds counts too, and depends on the version of Python.
    assert entries_in([Catalog(rows(1000))]) - entries_in([Catalog([])]) == 6000


@pytest.mark.parametrize(
    "hide",
    [
        lambda table: table.get,
        lambda table: Catalog(table).__repr__,
        lambda table: partial(dict.get, table),
        lambda table: lambda key: table[key],
        lambda table: lambda key, table=table: table[key],
        MappingProxyType,
    ],
)
def test_a_table_behind_a_function_or_a_view_counts(hide):
    assert entries_in([hide(dict.fromkeys(range(5000)))]) - entries_in([hide({})]) == 5000


def test_what_all_rows_share_counts_once():
    shared = list(range(5000))
    assert entries_in([[[shared] for _ in range(1000)], shared]) == 1000 + 1000 + 5000


def test_a_cycle_ends_and_a_spider_is_not_entered():
    table = [type("Shop", (Spider,), {"__module__": __name__})("shop", rows=rows(1000))]
    table.append(table)
    assert entries_in([table]) == 2


def test_a_deep_chain_raises_nothing():
    chain = []
    for _ in range(5000):
        chain = [chain]
    assert 0 < entries_in([chain]) < 5000


def test_no_code_of_the_users_runs():
    assert entries_in([Counting(range(7)), Unhashable("Odd", (), {})()]) == 7


def test_an_array_of_objects_counts_for_more_than_one_of_numbers():
    numpy = pytest.importorskip("numpy")
    numbers, objects = (entries_in([numpy.zeros(10_000, dtype=kind)]) for kind in (float, object))
    assert 0 < numbers < 10_000 <= objects
