import itertools

import pytest

from scrapy_offparse import _tuning


@pytest.fixture
def probe_gives(monkeypatch):
    """Takes the probe's results, as multiples of the reference machine's."""

    def script(*factors):
        seconds = itertools.cycle(factor * _tuning._REFERENCE_PROBE for factor in factors)
        monkeypatch.setattr(_tuning, "_probe", seconds.__next__)

    _tuning._slowness.cache_clear()
    yield script
    _tuning._slowness.cache_clear()


@pytest.mark.parametrize(
    ("factors", "expected"),
    [([1], 10), ([2], 20), ([50, 2, 9], 20), ([1000], 30), ([0], 5)],
    ids=["reference", "slower", "interrupted", "under a tracer", "coarse clock"],
)
def test_a_cost_follows_the_best_probe_within_bounds(probe_gives, factors, expected):
    probe_gives(*factors)
    assert _tuning.scaled(10) == pytest.approx(expected)


def test_the_machine_is_measured_once(probe_gives):
    probe_gives(2)
    first = _tuning.scaled(1)
    probe_gives(1)
    assert _tuning.scaled(1) == first
