"""Output hooks interleave with the callback as under stock Scrapy, wherever the two run."""

import pytest

from tests.crawling import beside_stock, like_stock
from tests.exactness.cases import REACTOR, WORKER, final, places_of, values_of
from tests.exactness.spiders import hooks

PAGES = 3


@pytest.fixture(scope="module", params=[True, False], ids=["forked", "fresh"])
def hooked(request, site):
    return beside_stock(hooks.Hooked, "auto", start_urls=site.pages(PAGES), FORKS=request.param)


def test_all_that_a_crawl_with_hooks_gives_is_stocks(hooked):
    stock, ours = hooked
    assert ours.output() == stock.output()
    assert ours.stats["offparse/middlewares/process"] >= 8 * PAGES


@pytest.mark.parametrize(
    ("case", "values"),
    [
        ("stamped", {None, 200}),
        ("section", {"new", "used"}),
        ("left", {0, 1}),
        ("steered", {None, 1, 2}),
        ("tree", {0, 1}),
        ("counted", {0, 1, 2}),
    ],
)
def test_a_hook_runs_at_each_yield_in_the_worker(hooked, case, values):
    assert places_of(hooked, case) == WORKER
    assert set(values_of(hooked[1], case)) == values


@pytest.mark.parametrize("case", ["reversed", "unique", "input"])
def test_a_hook_may_collect_remember_and_use_what_its_input_hook_noted(hooked, case):
    assert "process" in places_of(hooked, case)


def test_what_hooks_and_an_unfinished_callback_wrote_is_committed(hooked):
    assert final(hooked, "total") == hooked[1].stats["user/counted"] == 3 * PAGES
    assert len(final(hooked, "done")) == 2 * PAGES


def test_the_users_hooks_keep_their_place_among_scrapys(hooked):
    assert places_of(hooked, "order") == WORKER
    assert values_of(hooked[1], "order_arrived") == [[1, "no depth yet"]] * PAGES


def test_a_request_that_a_hook_knows_by_its_id_is_found_again(hooked):
    assert values_of(hooked[1], "by_id_arrived") == [[1, "found"]] * PAGES


@pytest.mark.parametrize("case", ["recovered", "caught", "caught_or_recovered"])
def test_an_exception_is_offered_to_the_middlewares_before_a_hook_can_catch_it(hooked, case):
    assert places_of(hooked, case) == REACTOR
    stock, ours = (result.stats[f"user/offered/{case}"] for result in hooked)
    assert ours == stock >= PAGES


def test_a_hook_that_raises_does_so_on_the_reactor(hooked):
    assert places_of(hooked, "fails") == REACTOR
    assert [error["text"] for error in hooked[1].errors] == ["in the hook"] * PAGES


@pytest.fixture(scope="module")
def unhooked(site):
    return beside_stock(hooks.Unhooked, "auto", start_urls=site.pages(PAGES))


@pytest.mark.parametrize("case", ["plain", "list", "stat"])
def test_a_callback_goes_without_a_marked_hook_if_neither_can_tell(unhooked, case):
    assert places_of(unhooked, case) == WORKER
    assert not unhooked[1].stats["offparse/middlewares/process"]


@pytest.mark.parametrize("case", ["module", "decorator", "closure", "table"])
def test_a_callback_stays_with_a_hook_that_reads_its_state_by_any_route(unhooked, case):
    assert places_of(unhooked, case) == REACTOR
    assert {value[1] for value in values_of(unhooked[1], case)} == {"a", "b"}


@pytest.mark.parametrize("case", ["held", "held_inside", "steered"])
def test_a_callback_stays_with_a_hook_whose_work_it_can_see(unhooked, case):
    assert places_of(unhooked, case) == REACTOR


def test_scrapys_own_hooks_go_with_just_the_callbacks_that_can_tell(site):
    crawls = stock, ours = beside_stock(hooks.Depths, "auto", start_urls=site.pages(PAGES))
    assert ours.output() == stock.output()
    assert {*places_of(crawls, "between"), *places_of(crawls, "held")} == WORKER
    assert values_of(ours, "between_arrived") == [[7, None]] * PAGES
    assert values_of(ours, "held") == [[1, -1]] * PAGES
    assert ours.stats["offparse/middlewares/process"] == 2 * PAGES


@pytest.mark.parametrize(("spider", "hooked"), [(hooks.Crawls, 0), (hooks.CrawlsAndHolds, 6)])
def test_a_crawl_spiders_own_hold_on_a_request_is_not_the_callbacks(site, spider, hooked):
    ours = like_stock(spider, "auto", start_urls=site.pages(1, of=7))
    # A warning that Scrapy gives once is state, and costs the pages under way a conflict.
    conflicts = ours.stats["offparse/state/conflicts"]
    assert ours.stats["offparse/callbacks/process"] == 7 - conflicts > 2
    assert ours.stats["offparse/middlewares/process"] == hooked - conflicts


def test_requests_are_sifted_behind_hooks_that_pass_count_edit_and_drop_them(site):
    ours = like_stock(hooks.Links, "auto", start_urls=site.pages(1), WITNESS_REQUESTS=False)
    assert ours.stats["offparse/middlewares/process"] == len(ours.items) == 12
    assert ours.stats["user/Request"] == 12 * 11
    assert ours.stats["offparse/requests/sifted"] > 100
