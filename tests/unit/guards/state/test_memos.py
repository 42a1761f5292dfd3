import pytest

from scrapy_offparse._guards.state.proxies import TableProxy


class WholeIsNeeded(Exception):
    pass


def give_up():
    raise WholeIsNeeded


def proxy_of(size):
    return TableProxy(
        ("self", "known"), dict, None, dict.fromkeys(range(size)), lambda *_: None, give_up
    )


def hits(table):
    return sum(1 in table for _ in range(10_000))


def test_a_small_table_that_is_read_over_and_over_is_asked_for_whole():
    with pytest.raises(WholeIsNeeded):
        hits(proxy_of(4))


def test_so_is_a_memo_that_the_job_has_filled():
    memo = proxy_of(0)
    memo[1] = None
    with pytest.raises(WholeIsNeeded):
        hits(memo)


def test_a_large_table_and_a_seen_set_stay_entry_by_entry():
    seen = proxy_of(4)
    seen[-1] = None
    assert sum(key in seen for key in range(10_000)) == 4
    assert hits(proxy_of(1000)) == 10_000
