"""A job is credited only with what the default pool would not have saved too."""

from types import SimpleNamespace

import pytest

from scrapy_offparse._stages import Callback
from scrapy_offparse._workers.history import Costs
from scrapy_offparse._workers.pricing import Pricing
from scrapy_offparse._workers.project import Plan


@pytest.mark.parametrize(
    ("crawls", "is_unseen", "is_credited"),
    [(False, True, True), (True, True, False), (False, False, False)],
)
def test_sifting_counts_where_only_a_job_would_do_it(crawls, is_unseen, is_credited):
    pricing = SimpleNamespace(
        _account=SimpleNamespace(cpus=2),
        _delivery=SimpleNamespace(is_unseen=lambda past_hooks: is_unseen),
    )
    plan = Plan(Callback(print, print, "parse", "parse", crawls=crawls), (), 1)
    assert (Pricing._spared(pricing, plan, Costs(), 0.01, 200) > 0.01) is is_credited


@pytest.mark.parametrize(
    ("lines", "least", "most"), [(0, 0.01, 0.01), (10, 0.005, 0.0099), (300, 0, 0)]
)
def test_log_lines_are_written_on_the_reactor_in_any_case(lines, least, most):
    pricing, costs = SimpleNamespace(_account=SimpleNamespace(cpus=2)), Costs()
    costs.log_lines = lines
    plan = Plan(Callback(print, print, "parse", "parse"), (), 1)
    assert least <= Pricing._spared(pricing, plan, costs, 0.01, 0) <= most
