"""A job's operations on a proxy, once applied, equal the same lines run on the real table."""

import copy
import random
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest

from scrapy_offparse._guards.state import tables
from scrapy_offparse._guards.state.proxies import CounterProxy, TableProxy

# Each is a line of its own, since a proxy looks its caller's line up in the source.
SOURCE = """
def has(s, k, v): return k in s.t
def size(s, k, v): return len(s.t)
def item(s, k, v): return s.t[k]
def get(s, k, v): return s.t.get(k, v)
def put(s, k, v): s.t[k] = v
def drop(s, k, v): del s.t[k]
def add_to(s, k, v): s.t[k] += v
def take_from(s, k, v): s.t[k] -= v
def tally(s, k, v): s.t[k] = s.t.get(k, 0) + v
def setdefault(s, k, v): return s.t.setdefault(k, v)
def pop(s, k, v): return s.t.pop(k)
def pop_or(s, k, v): return s.t.pop(k, v)
def update(s, k, v): s.t.update({k: v, "b": 1})
def add(s, k, v): s.t.add(k)
def discard(s, k, v): s.t.discard(k)
def remove(s, k, v): s.t.remove(k)
def append(s, k, v): s.t.append(v)
def extend(s, k, v): s.t.extend([k, v])
"""
OF_DICTS = "has size item get put drop add_to take_from tally setdefault pop pop_or update"
KINDS = {
    "dict": (dict, OF_DICTS),
    "Counter": (lambda pairs: Counter(dict(pairs)), OF_DICTS),
    "defaultdict": (lambda pairs: defaultdict(int, pairs), OF_DICTS),
    "set": (lambda pairs: {key for key, _ in pairs}, "has size add discard remove update"),
    "list": (lambda pairs: [value for _, value in pairs], "has size item append extend"),
}
KEYS = ["a", "b", ("c", 1), 0, 1, -1, 4]
VALUES = [0, 1, 1, 2, 3, 4, -1, 0.1, 1e17, "text"]
RUNS = 1500


class GaveUp(BaseException):
    pass


def give_up():
    raise GaveUp


def proxy_of(table, entries):
    factory = getattr(table, "default_factory", None)
    mirror = dict(table) if isinstance(table, dict) else copy.copy(table)
    return TableProxy(
        ("self", "t"), type(table), factory, mirror, lambda e, _: entries.append(e), give_up
    )


def run(steps, table):
    results = []
    for line, key, value in steps:
        try:
            results.append(repr(line(SimpleNamespace(t=table), key, value)))
        except (KeyError, IndexError, TypeError) as error:
            results.append(repr(error))
    return results


def shown(table):
    """With the order and the types, which equality would miss."""
    if isinstance(table, dict):
        return repr(list(table.items()))
    return sorted(map(repr, table)) if type(table) is set else repr(table)


@pytest.fixture
def lines(user_module):
    return user_module(SOURCE)


@pytest.mark.parametrize("is_stale", [False, True], ids=["current mirror", "stale mirror"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_accepted_job_equals_a_run_on_the_live_table(lines, kind, is_stale):
    make, names = KINDS[kind]
    functions, accepted = [getattr(lines, name) for name in names.split()], 0
    for seed in range(RUNS):
        rng = random.Random(seed)

        def draw(most, rng=rng, functions=functions):
            count = rng.randint(1, most)
            return [
                (rng.choice(functions), rng.choice(KEYS), rng.choice(VALUES)) for _ in range(count)
            ]

        live, steps, entries = make([step[1:] for step in draw(5)]), draw(6), []
        proxy = proxy_of(live, entries)
        try:
            results = run(steps, proxy)
        except GaveUp:
            continue
        if is_stale:
            run(draw(2), live)
        holds = tables.holds(live, proxy.reads) and all(
            tables.same(tables.entry_of(live, entry.key), entry.value) for entry in entries
        )
        assert holds or is_stale, seed
        if holds and tables.can_apply(live, proxy.operations):
            accepted += 1
            expected = copy.copy(live)
            assert results == run(steps, expected), (seed, live, steps)
            before = shown(live)
            tables.apply(live, proxy.operations)
            assert shown(live) == shown(expected), (seed, before, steps)
    assert accepted > RUNS / 4


def test_adding_to_an_entry_reads_nothing(lines):
    entries, live = [], Counter(a=10)
    proxy = proxy_of(Counter(a=1), entries)
    run([(lines.add_to, "a", 2), (lines.tally, "b", 3), (lines.put, "c", 4)], proxy)
    assert not entries and proxy.reads == tables.TableReads()
    tables.apply(live, proxy.operations)
    assert live == {"a": 12, "b": 3, "c": 4}


def test_a_job_cannot_change_the_mirror_through_an_entry(lines):
    table = {"a": [1]}
    lines.item(SimpleNamespace(t=proxy_of(table, [])), "a", None).append(2)
    assert table == {"a": [1]}


@pytest.mark.parametrize(
    "key", [object(), float("nan"), (1, object())], ids=["object", "nan", "in"]
)
def test_a_key_that_is_not_equal_to_its_copy_ends_the_job(key):
    with pytest.raises(GaveUp):
        proxy_of(set(), []).add(key)


@pytest.mark.parametrize(
    ("one", "other"), [(1, True), (1, 1.0), (0.0, -0.0), ([1], [1.0]), ({1: 1, 2: 2}, {2: 2, 1: 1})]
)
def test_equal_values_that_code_could_tell_apart_are_not_the_same(one, other):
    assert tables.same(one, copy.deepcopy(one))
    assert not tables.same(one, other)


@pytest.mark.parametrize("start", [0, 0.1])
def test_a_counters_amounts_round_as_the_additions_would(start):
    for seed in range(200):
        amounts = random.Random(seed).choices([1, 3, -2, 0.1, 1e16], k=6)
        counter, expected, total = CounterProxy(start, give_up), start, start
        for amount in amounts:
            counter.start_sum(counter).__iadd__(amount)
            expected += amount
        for amount in counter.amounts:
            total += amount
        assert not counter.was_read
        assert repr(total) == repr(counter.read()) == repr(expected), amounts
