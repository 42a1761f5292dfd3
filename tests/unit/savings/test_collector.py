"""Freezing spares the collector work, and keeps no garbage. Each test has its own interpreter."""

import gc
import textwrap

import pytest

from tests.crawling import python

PRELUDE = """
import gc, weakref
from scrapy_offparse._savings import collector

class Cycle:
    def __init__(self, rows=0):
        self.me, self.table = self, [[n] for n in range(rows)]

def until_a_full_collection():
    before, kept = gc.get_stats()[2]["collections"], []
    while gc.get_stats()[2]["collections"] == before:
        kept.append([[] for _ in range(100)])

def is_visited(value):
    return any(each is value for each in gc.get_objects())
"""
generational = pytest.mark.skipif(not gc.get_threshold()[2], reason="no automatic full collections")


def printed(script):
    done = python("-c", PRELUDE + textwrap.dedent(script))
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("overlap", [0, 1, 99], ids=["in turn", "overlapping", "one never ends"])
def test_earlier_crawls_are_freed(overlap):
    (most,) = printed(f"""
        alive, most = weakref.WeakSet(), 0
        for n in range(1, 41):
            collector.freeze(0 if n == 1 and {overlap} == 99 else n)
            spider = Cycle(100_000)
            alive.add(spider)
            collector.unfreeze(n - {overlap} % 99)
            most = max(most, len(alive))
        print(most)
    """)
    assert int(most) <= 12


@generational
def test_a_table_that_is_loaded_later_is_frozen_and_the_one_it_replaces_is_freed():
    assert printed("""
        collector.freeze("crawl")
        old = None
        for _ in range(2):
            table = Cycle(200_000)
            for _ in range(3):
                until_a_full_collection()
                if not is_visited(table):
                    break
            print(is_visited(table))
            old = old or weakref.ref(table)
        print(old())
    """) == ["False", "False", "None"]


def test_asking_for_a_collection_frees_what_was_frozen():
    assert printed("""
        cycle = Cycle()
        collector.freeze("crawl")
        print(is_visited(cycle))
        cycle = weakref.ref(cycle)
        gc.collect()
        print(cycle(), is_visited(Cycle))
        collector.unfreeze("crawl")
        print(is_visited(Cycle), gc.callbacks)
    """) == ["False", "None", "False", "True", "[]"]


def test_a_programs_own_freeze_is_left_alone():
    assert printed("""
        table = Cycle(20_000)
        gc.freeze()
        collector.freeze("crawl")
        gc.collect()
        collector.unfreeze("crawl")
        print(is_visited(table))
    """) == ["False"]
