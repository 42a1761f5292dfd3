import random
from collections import Counter

import pytest

from scrapy_offparse._workers.inside.store import Store
from scrapy_offparse._workers.pool.supervision import Supervised
from scrapy_offparse._workers.sending.mirrors import Mirror


class Follower:
    """One worker's copy, fed as the pool feeds it."""

    def __init__(self, mirror):
        self._mirror, self._worker, self._store = mirror, Supervised(None, 0), Store()

    def table(self):
        parts = self._worker.updates([self._mirror.current()])
        self.received = sum(map(len, parts))
        self._store.add(parts)
        return self._store.mirror(1)


@pytest.mark.parametrize("kind", [dict, Counter, set, list])
def test_workers_that_look_at_different_times_all_see_the_table(kind):
    rng, table = random.Random(0), kind()
    mirror = Mirror(1, table)
    followers = [Follower(mirror) for _ in range(3)]
    for step in range(500):
        key, size = rng.randrange(20), len(table)
        if kind is list:
            key = min(key, size)
            table[key : key + 1] = [step]
        elif rng.random() < 0.3:
            table.discard(key) if kind is set else table.pop(key, None)
        else:
            table.update({key: step})
        mirror.refresh([key], len(table) - size)
        assert rng.choice(followers).table() == table


@pytest.mark.parametrize("kind", [dict, list])
def test_what_other_code_appends_is_sent_alone(kind):
    table = dict.fromkeys(range(10_000)) if kind is dict else list(range(10_000))
    follower = Follower(Mirror(1, table))
    follower.table()
    table.update(new=1) if kind is dict else table.append("new")
    assert follower.table() == table and follower.received < 100
    follower.table()
    assert follower.received == 0


def test_a_large_table_is_sent_again_once_conflicts_have_cost_more():
    table = dict.fromkeys(range(10_000))
    mirror = Mirror(1, table)
    follower = Follower(mirror)
    follower.table()
    table[0] = "unnoticed"
    mirror.lost(0.001)
    assert follower.table()[0] is None
    mirror.lost(1)
    assert follower.table()[0] == "unnoticed"


def test_changes_do_not_pile_up():
    mirror = Mirror(1, {"a": "x" * 10_000})
    for _ in range(200):
        assert sum(map(len, mirror.current().chunks)) < 500_000
        mirror.refresh(["a"])


def test_a_table_that_gains_an_object_has_no_mirror():
    mirror = Mirror(1, {"a": 1})
    assert mirror.current()
    mirror.table["b"] = object()
    assert mirror.current() is None
