from types import SimpleNamespace

import pytest

from scrapy_offparse._stats import Reporter
from scrapy_offparse._summary import closing_line


@pytest.mark.parametrize(("ours", "net"), [(1, "saved about 2.00 s"), (5, "lost about 2.00 s")])
def test_the_closing_line_takes_our_own_costs_off(ours, net):
    reporter = Reporter(SimpleNamespace(stats=None))
    reporter.jobs, reporter.moved_seconds, reporter.overhead = 1, 3, ours
    assert closing_line(reporter).endswith(f"the reactor {net}.")
