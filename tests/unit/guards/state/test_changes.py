from collections import Counter
from types import SimpleNamespace

import pytest

from scrapy_offparse._guards.state import tables
from scrapy_offparse._guards.state.changes import Writes, commit
from scrapy_offparse._guards.state.places import ABSENT, SPIDER
from scrapy_offparse._guards.state.watch import Edit


def writes(**parts):
    return Writes([], [], [], {})._replace(**parts)


def test_writes_are_true_if_any_part_has_something():
    assert not writes()
    assert all(writes(**{part: [1]}) for part in Writes._fields)


@pytest.mark.parametrize("label", [SPIDER, "pipeline"])
def test_a_write_goes_to_the_owner_that_its_place_names(label):
    owners = {name: SimpleNamespace(count=1, last=None) for name in (SPIDER, "pipeline")}
    commit(writes(bindings=[((label, "last"), "a")], sums=[((label, "count"), [2, 3])]), owners, {})
    assert vars(owners.pop(label)) == {"count": 6, "last": "a"}
    assert [vars(other) for other in owners.values()] == [{"count": 1, "last": None}]


def test_names_are_set_added_to_and_deleted():
    holders = {SPIDER: SimpleNamespace(old=2), "class Shop": type("Shop", (), {"count": 1})}
    bindings = [((SPIDER, "new"), 1), ((SPIDER, "old"), ABSENT), ((SPIDER, "never_set"), ABSENT)]
    commit(writes(bindings=bindings, sums=[(("class Shop", "count"), [4])]), holders, {})
    assert (vars(holders[SPIDER]), holders["class Shop"].count) == ({"new": 1}, 5)


def test_amounts_are_added_one_by_one_as_the_code_did():
    spider = SimpleNamespace(total=0.1)
    commit(writes(sums=[((SPIDER, "total"), [0.2, 0.3])]), {SPIDER: spider}, {})
    assert spider.total == (0.1 + 0.2) + 0.3 != 0.1 + (0.2 + 0.3)


def test_edits_and_operations_change_the_original_objects():
    rows, counts, seen = [1], Counter(a=1), {"a"}
    operations = {7: [(tables.ADD, "a", (0, 2))], 8: [(tables.PUT, "b", None)]}
    commit(writes(edits=[Edit(rows, [1, 2])], operations=operations), {}, {7: counts, 8: seen})
    assert (rows, counts, seen) == ([1, 2], {"a": 3}, {"a", "b"})
