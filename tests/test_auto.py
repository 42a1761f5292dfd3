"""With "auto" and the default settings, a plain spider's callbacks go where they cost least."""

import os
import sys

import pytest

from tests.crawling import ADDON, IS_NEWER, SHIPPED, beside_stock, crawl, like_stock
from tests.spiders import kinds
from tests.spiders.common import Titles
from tests.spiders.costs import (
    Burdened,
    BySize,
    Catalogued,
    Entries,
    FailingHoarding,
    Hoarding,
    Idle,
    Indebted,
    Marked,
    Paced,
    Pinned,
    Refusing,
    Rows,
    Ruled,
    Secretive,
    Several,
    SlowToStart,
    Waiting,
)
from tests.spiders.links import Costly

DEFAULTS = {"OFFPARSE_MIN_SIZE": None}


def test_a_small_page_with_a_costly_callback_goes_to_a_worker(site):
    options = {"pause": 0.1, "CONCURRENT_REQUESTS": 4, **DEFAULTS}
    ours = like_stock(Paced, "auto", start_urls=site.pages(120, kb=3), **options)
    assert ours.stats["offparse/callbacks/reactor/first_run"] >= 1
    assert "process" in ours.places()
    assert ours.stats["offparse/callbacks/process"] > 90


def test_a_short_crawl_of_heavy_pages_gains(site):
    options = {"pause": 0.15, "OFFPARSE_WORKERS": 1, "CONCURRENT_REQUESTS": 32, **DEFAULTS}
    ours = like_stock(Paced, "auto", start_urls=site.pages(24), **options)
    assert ours.stats["offparse/callbacks/process"] >= 12
    assert ours.stats["offparse/net_seconds"] > 0


def test_a_backlog_from_one_burst_starts_another_worker(site):
    """On a busy machine eight pages run on the reactor first, and a backlog must be left then."""
    options = {"CONCURRENT_REQUESTS": 32, "CONCURRENT_REQUESTS_PER_DOMAIN": 32, **DEFAULTS}
    options |= {"pause": 0.15, "OFFPARSE_WORKERS": 2}
    ours = like_stock(Paced, "auto", start_urls=site.pages(24), **options)
    assert ours.stats["offparse/workers/started"] == 2


@pytest.mark.parametrize(("entries", "is_copied"), [(1000, True), (2_000_000, False)])
def test_a_table_is_copied_only_once_that_is_worth_it(site, entries, is_copied):
    """On a busy machine a dozen pages stay: those before a worker is ready, and the last few."""
    options = {"entries": entries, "pause": 0.11, **DEFAULTS}
    ours = like_stock(Burdened, "auto", start_urls=site.pages(32), **options)
    assert ("process" in ours.places()) is is_copied


@pytest.mark.parametrize(("entries", "is_copied"), [(200, True), (100_000, False)])
def test_a_table_that_costs_more_to_compare_than_the_callback_stays(site, entries, is_copied):
    options = {"entries": entries, "pause": 0.01, **DEFAULTS}
    ours = like_stock(Catalogued, "auto", start_urls=site.pages(100), **options)
    assert ("process" in ours.places()) is is_copied


def test_a_table_that_only_a_running_job_finds_is_priced_too(site):
    options = {"entries": 50_000, "pause": 0.02, "OFFPARSE_WORKERS": 1, **DEFAULTS}
    ours = like_stock(Secretive, "auto", start_urls=site.pages(150), **options)
    assert ours.places() == {"reactor"}
    assert ours.said("uses self.catalogue, which is too large to", "DEBUG")


def test_a_slow_first_page_does_not_send_all_others(site):
    options = {"entries": 100_000, "CONCURRENT_REQUESTS": 1, **DEFAULTS}
    ours = like_stock(SlowToStart, "auto", start_urls=site.pages(200), **options)
    assert ours.stats["offparse/callbacks/reactor/cheap"] > 140


def test_a_large_page_that_costs_nothing_starts_no_worker(site):
    ours = like_stock(Idle, "auto", start_urls=site.pages(40, kb=300), **DEFAULTS)
    assert ours.places() == {"reactor"}
    assert ours.stats["offparse/callbacks/reactor/cheap"] > 20
    assert not ours.stats["offparse/workers/started"]


def test_a_page_far_larger_than_those_measured_starts_a_worker_and_waits_for_it(site):
    first, huge = site.pages(2, kb=60), site.pages(3, kb=2500, delay=0.3)[2]
    later = [site.pages(60, kb=60, delay=0.5 + n % 15 / 20)[n] for n in range(3, 60)]
    options = {"CONCURRENT_REQUESTS_PER_DOMAIN": 16, **DEFAULTS}
    ours = like_stock(BySize, "auto", start_urls=[*first, huge, *later], **options)
    assert ours.places([each for each in ours.items if each["page"] == 2]) == {"process"}


def test_a_slow_callback_leaves_an_idle_reactor_for_one_worker(site):
    options = {"pause": 0.3, "DOWNLOAD_DELAY": 0.5, "RANDOMIZE_DOWNLOAD_DELAY": False, **DEFAULTS}
    ours = crawl(Paced, "auto", start_urls=site.pages(6), **options)
    assert ours.places(ours.items[:1]) == {"reactor"}
    assert ours.places(ours.items[-2:]) == {"process"}
    assert ours.stats["offparse/workers/started"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="sets the CPU affinity")
@pytest.mark.parametrize(("pages", "pause"), [(40, 0.02), (12, 0.3)])
def test_one_cpu_starts_no_worker_for_work_that_would_only_move(site, pages, pause):
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(everywhere)})
    try:
        ours = crawl(Paced, "auto", start_urls=site.pages(pages), pause=pause, **DEFAULTS)
    finally:
        os.sched_setaffinity(0, everywhere)
    assert (
        len(ours.items)
        == ours.stats["offparse/callbacks/reactor/cheap"]
        + (ours.stats["offparse/callbacks/reactor/first_run"])
    )
    assert not ours.stats["offparse/workers/started"]


@pytest.mark.parametrize("spider", [Hoarding, FailingHoarding])
def test_a_worker_keeps_no_page_after_its_job(site, spider):
    ours = crawl(spider, "auto", start_urls=site.pages(30), OFFPARSE_WORKERS=1)
    assert ours.places() == {"process"}
    of_jobs = {item["own"] for item in ours.items}
    assert [len(of_jobs.intersection(item["alive"])) for item in ours.items] == [1] * 30


def test_the_markers_work_without_the_mixin(site):
    ours = like_stock(Marked, "auto", start_urls=site.pages(4), **DEFAULTS)
    for mark, place in (("in_worker", "process"), ("on_reactor", "reactor")):
        assert ours.places(item for item in ours.items if item["marked"] == mark) == {place}


def test_the_mixin_and_the_middleware_do_without_the_addon(site):
    middleware = {"scrapy_offparse.OffloadMiddleware": 543}
    options = {"ADDONS": None, "DOWNLOADER_MIDDLEWARES": middleware}
    assert crawl(Titles, "auto", start_urls=site.pages(3), **options).places() == {"process"}


def test_the_closing_line_names_what_would_gain_most(site):
    ours = like_stock(Pinned, "auto", start_urls=site.pages(20))
    assert ours.places() == {"reactor"}
    assert "Pinned.parse uses crawler.engine" in ours.said("The most to gain")[0]


def test_the_closing_line_names_a_costly_callback_that_waits(site):
    ours = like_stock(Waiting, "auto", start_urls=site.pages(10), CONCURRENT_REQUESTS=1)
    assert "Waiting.parse is an async def that waits" in ours.said("The most to gain")[0]


@pytest.mark.parametrize(
    ("spider", "body", "kind"),
    [
        (Entries, b"<f><entry>a</entry><entry>b</entry></f>", "application/xml"),
        (Rows, b"a,b\n1,2\n3,4\n", "text/csv"),
    ],
)
def test_plain_feed_spiders_run_in_workers(site, spider, body, kind):
    assert like_stock(spider, "auto", start_urls=[site.serve(body, kind)]).places() == {"process"}


def test_idle_item_tasks_are_spared_and_a_waiting_pipeline_cannot_tell(site):
    pipelines = {"tests.spiders.costs.TaskCount": 1, "tests.spiders.costs.Gathering": 2}
    options = {"ITEM_PIPELINES": pipelines, "CONCURRENT_REQUESTS": 2}
    stock, ours = beside_stock(Several, "auto", start_urls=site.pages(6), **options)
    assert ours.output() == stock.output()
    assert len(ours.items) == 30 and ours.places() == {"process"}
    assert ours.stats["most_tasks"] < 60
    assert stock.stats["most_tasks"] > 60 or IS_NEWER


@pytest.mark.parametrize(
    ("spider", "pool", "moved"),
    [
        (Costly, "auto", "callbacks/process"),
        (kinds.Rules, "process", "callbacks/process"),
        (kinds.MarkedRules, "thread", "callbacks/thread"),
        # These callbacks have to stay.
        (kinds.Rules, "thread", "trees/built"),
        (kinds.EngineRules, "process", "trees/built"),
        (kinds.EngineRules, "auto", "trees/built"),
    ],
)
def test_the_default_sizes_give_stocks_output(site, pool, spider, moved):
    ours = like_stock(spider, pool, start_urls=site.pages(1, of=40, kb=40), **DEFAULTS)
    assert ours.stats[f"offparse/{moved}"] > 0


def test_a_crawl_that_waits_on_its_site_starts_no_worker(site):
    options = {"pause": 0.02, "DOWNLOAD_DELAY": 0.25, **DEFAULTS}
    ours = crawl(Paced, "auto", start_urls=site.pages(50), **options)
    assert (len(ours.items), ours.places()) == (50, {"reactor"})
    assert not ours.stats["offparse/workers/started"]


def test_a_callback_that_costs_a_worker_each_time_is_soon_left_alone(site):
    ours = like_stock(Refusing, "auto", start_urls=site.pages(600), **DEFAULTS)
    assert ours.places() == {"reactor"}
    assert 1 <= ours.stats["offparse/workers/started"] < 20
    assert ours.stats["offparse/net_seconds"] < 0 < ours.stats["offparse/workers/cpu_seconds"]


@pytest.mark.parametrize("others_gain", [False, True])
def test_in_the_red_workers_end_unless_their_jobs_gain_on_the_whole(site, others_gain):
    options = {"OFFPARSE_WORKERS": 1, "CONCURRENT_REQUESTS": 2, "CHECKS": False, **DEFAULTS}
    ours = crawl(Indebted, "auto", start_urls=site.pages(100), others_gain=others_gain, **options)
    places = {each["page"]: ours.place(each["at"]) for each in ours.items}
    assert (len(places), places[55]) == (100, "process")
    assert places[85] == ("process" if others_gain else "reactor")
    assert len(ours.said("cost more than they saved")) == (not others_gain)


@pytest.mark.parametrize("enabled_by", [{}, {"ADDONS": ADDON, "DOWNLOADER_MIDDLEWARES": None}])
def test_the_default_pool_sifts_a_rules_links_and_loads_no_worker_code(site, enabled_by):
    links = "".join(f"<a href='{url}'>Page</a>" for url in site.pages(10))
    listing = f"<title>Page 99</title>{links}<p>{'x' * 20_000}".encode()
    # Linked last, so that the filter has seen the other links by the time it comes.
    first = listing + f"<a href='{site.serve(listing)}'>Again</a>".encode()
    options = {"start_urls": [site.serve(first)], **SHIPPED, **enabled_by}
    ours = like_stock(Ruled, "thread", **options)
    assert ours.stats["offparse/requests/sifted"] > 0
    assert ours.stats["worker_modules"] == []
