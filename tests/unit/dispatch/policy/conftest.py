from types import SimpleNamespace

import pytest

from scrapy_offparse import _tuning
from scrapy_offparse._callbacks import stopwatch
from scrapy_offparse._workers import costs, state_cost


@pytest.fixture(autouse=True)
def reference_machine(monkeypatch):
    monkeypatch.setattr(_tuning, "_slowness", lambda: 1.0)


@pytest.fixture
def clock(monkeypatch):
    """Stands still until a test moves it."""
    clock = SimpleNamespace(now=1000.0, cpu=0.0)
    wall, cpu = (lambda: clock.now), (lambda: clock.cpu)
    time = SimpleNamespace(monotonic=wall, process_time=cpu, thread_time=cpu)
    monkeypatch.setattr(costs, "time", time)
    monkeypatch.setattr(state_cost, "time", time)
    monkeypatch.setattr(stopwatch, "perf_counter", wall)
    return clock
