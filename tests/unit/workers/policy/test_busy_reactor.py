from types import SimpleNamespace

import pytest

from scrapy_offparse import _machine
from scrapy_offparse._machine import Load
from tests.spiders.common import compute


def test_a_reactor_that_works_through_a_burst_is_busy_though_no_page_comes():
    load = Load()
    load.note_page()
    assert not load.is_busy
    compute(0.3)
    load.look()
    assert load.is_busy


@pytest.mark.parametrize(
    ("shares", "is_steady"),
    [([0.9], True), ([0.1, 0.9], False), ([0.1, 0.9, 0.9], True), ([0.9, 0.9, 0.1], False)],
)
def test_one_busy_moment_in_an_idle_crawl_is_no_steady_load(monkeypatch, shares, is_steady):
    clocks = SimpleNamespace(now=0.0, worked=0.0)
    monkeypatch.setattr(_machine, "time", SimpleNamespace(monotonic=lambda: clocks.now))
    monkeypatch.setattr(Load, "_clocks", staticmethod(lambda: (clocks.worked, clocks.worked)))
    load = Load()
    for share in shares:
        clocks.now, clocks.worked = clocks.now + 1, clocks.worked + share
        load.note_page()
    assert load.is_steadily_busy is is_steady
