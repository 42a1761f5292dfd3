from types import SimpleNamespace

import pytest

from scrapy_offparse import _tuning
from scrapy_offparse._callbacks import stopwatch


@pytest.fixture(autouse=True)
def reference_machine(monkeypatch):
    monkeypatch.setattr(_tuning, "_slowness", lambda: 1.0)


@pytest.fixture
def clock(monkeypatch):
    """Stands still until a test moves it."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(stopwatch, "_clock", lambda: clock.now)
    return clock
