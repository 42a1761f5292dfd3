from collections import Counter
from types import ModuleType, SimpleNamespace

import pytest

from scrapy_offparse._guards.state import tables
from scrapy_offparse._guards.state.changes import Writes, commit
from scrapy_offparse._guards.state.places import ABSENT, SPIDER
from scrapy_offparse._guards.state.watch import Edit


def writes(**parts):
    return Writes([], [], [], {})._replace(**parts)


class Forbidding(type):
    def __setattr__(cls, *args):
        raise AssertionError("the user's code ran")

    __delattr__ = __setattr__


def forbidding_class():
    hooks = dict.fromkeys(("__setattr__", "__delattr__"), Forbidding.__setattr__)
    return Forbidding("Holder", (), hooks)


def test_writes_are_true_if_any_part_has_something():
    assert not writes()
    assert all(writes(**{part: [1]}) for part in Writes._fields)


@pytest.mark.parametrize("label", [SPIDER, "pipeline"])
def test_a_write_goes_to_the_owner_that_its_place_names(label):
    owners = {name: SimpleNamespace(count=1, last=None) for name in (SPIDER, "pipeline")}
    commit(writes(bindings=[((label, "last"), "a")], sums=[((label, "count"), [2, 3])]), owners, {})
    assert vars(owners.pop(label)) == {"count": 6, "last": "a"}
    assert [vars(other) for other in owners.values()] == [{"count": 1, "last": None}]


@pytest.mark.parametrize("kind", ["owner", "class", "module"])
def test_names_are_set_added_to_and_deleted_without_the_users_hooks(kind):
    cls = forbidding_class()
    target = {"owner": cls(), "class": cls, "module": ModuleType("shelf")}[kind]
    holder, owners = SPIDER if kind == "owner" else target, {SPIDER: target}
    commit(writes(bindings=[((holder, "count"), 1), ((holder, "old"), 2)]), owners, {})
    deletions = [((holder, "old"), ABSENT), ((holder, "never_set"), ABSENT)]
    commit(writes(bindings=deletions, sums=[((holder, "count"), [4])]), owners, {})
    assert target.count == 5
    assert not {"old", "never_set"} & vars(target).keys()


def test_amounts_are_added_one_by_one_as_the_code_did():
    spider = SimpleNamespace(total=0.1)
    commit(writes(sums=[((SPIDER, "total"), [0.2, 0.3])]), {SPIDER: spider}, {})
    assert spider.total == (0.1 + 0.2) + 0.3 != 0.1 + (0.2 + 0.3)


def test_edits_and_operations_change_the_original_objects():
    rows, counts, seen = [1], Counter(a=1), {"a"}
    operations = {7: [(tables.ADD, "a", (0, 2))], 8: [(tables.PUT, "b", None)]}
    commit(writes(edits=[Edit(rows, [1, 2])], operations=operations), {}, {7: counts, 8: seen})
    assert (rows, counts, seen) == ([1, 2], {"a": 3}, {"a", "b"})
