"""A job is credited only with what the default pool would not have saved too."""

from types import SimpleNamespace

import pytest

from scrapy_offparse._stages import Callback
from scrapy_offparse._workers.account import Account
from scrapy_offparse._workers.history import Costs, size_class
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
    assert (Pricing._spared(pricing, plan, Costs(), 1000, 0.01, 200) > 0.01) is is_credited


@pytest.mark.parametrize(
    ("lines", "least", "most"), [(0, 0.01, 0.01), (10, 0.005, 0.0099), (300, 0, 0)]
)
def test_log_lines_are_written_on_the_reactor_in_any_case(lines, least, most):
    pricing, costs = SimpleNamespace(_account=SimpleNamespace(cpus=2)), Costs()
    costs.log_lines = lines
    plan = Plan(Callback(print, print, "parse", "parse"), (), 1)
    assert least <= Pricing._spared(pricing, plan, costs, 1000, 0.01, 0) <= most


def test_a_huge_page_s_parse_in_a_thread_is_not_taken_off_a_small_page_s_gain():
    pricing, costs = SimpleNamespace(_account=SimpleNamespace(cpus=2)), Costs()
    costs.in_thread[size_class(3_000_000)] = 0.1
    plan = Plan(Callback(print, print, "parse", "parse"), (), 1)
    assert Pricing._spared(pricing, plan, costs, 30_000, 0.01, 0) == 0.01
    assert Pricing._spared(pricing, plan, costs, 3_000_000, 0.15, 0) == pytest.approx(0.05)


def test_the_price_of_a_huge_page_s_job_is_not_that_of_a_small_page_s():
    costs = Costs()
    for size, price in [(30_000, 0.002)] * 3 + [(3_000_000, 0.05)] * 20:
        costs.note_job(size, price, 0)
    assert (costs.price(30_000), costs.price(3_000_000)) == (0.002, 0.05)


def test_a_short_queue_that_is_still_fed_promises_more_pages_than_one_that_drains():
    stats = {"scheduler/enqueued": 25}
    reporter = SimpleNamespace(stats=SimpleNamespace(get_value=stats.get))
    account = Account(SimpleNamespace(pages=20), reporter)
    assert account.pages_likely() == account.pages_likely() == 20
    stats["scheduler/enqueued"] += 1
    assert [account.pages_likely(), account.pages_likely()] == [100, 20]
    stats["scheduler/enqueued"] = 1000
    assert account.pages_likely() == 980
