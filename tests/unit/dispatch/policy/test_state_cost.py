from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from scrapy_offparse._workers.state_cost import StateCost, state_cost_of

MANY = range(10_000)


@dataclass
class Row:
    sku: int


def looks(self, key):
    return self.table[key]


def walks(self):
    return list(self.table)


def appends(self, row):
    self.table.append(row)


@pytest.mark.parametrize(
    ("function", "table", "is_copied", "is_compared"),
    [
        (looks, {n: {"sku": [n]} for n in MANY}, True, False),
        (walks, {n: {"sku": [n]} for n in MANY}, True, True),
        (looks, {n: Row(n) for n in MANY}, True, True),
        (looks, {n: {"rows": [Row(n)]} for n in MANY}, True, True),
        (looks, {"rows": list(MANY)}, True, True),
        (appends, list(map(Row, MANY)), False, False),
    ],
)
def test_the_form_of_a_table_and_its_use_decide_its_cost(function, table, is_copied, is_compared):
    state_cost = state_cost_of(function, SimpleNamespace(table=table), StateCost())
    assert (state_cost.once > 0.05, state_cost.per_job > 0.0005) == (is_copied, is_compared)


def test_state_that_is_loaded_later_is_noticed(clock):
    spider = SimpleNamespace(table=None)
    first = state_cost_of(walks, spider, StateCost())
    spider.table = list(MANY)
    assert state_cost_of(walks, spider, first).once == 0
    clock.now += 1
    assert state_cost_of(walks, spider, first).once > 0.05
