"""Where only the callback has to stay, its items still go to the pipelines in a worker."""

from functools import partial

import pytest

from tests import crawling
from tests.crawling import SHIPPED
from tests.exactness.spiders import replays

PAGES = 12
# The receiver that records requests could read any attribute of the spider.
like_stock = partial(crawling.like_stock, WITNESS_REQUESTS=False)


@pytest.mark.parametrize("forks", [True, False], ids=["forked", "fresh"])
def test_the_items_of_a_callback_that_stays_go_on_without_it_and_keep_their_order(site, forks):
    ours = like_stock(replays.Pinned, "auto", start_urls=site.pages(PAGES), FORKS=forks)
    assert ours.stats["offparse/callbacks/reactor"] == 2 * PAGES
    assert ours.stats["offparse/callbacks/process"] == 0
    assert ours.stats["offparse/pipelines/process"] > PAGES
    assert "process" in ours.places()


def test_another_callbacks_output_does_not_overtake_items_that_are_away(site):
    urls = [f"{site.url}/page/{n}?kb=0&delay={n / 100}" for n in range(PAGES)]
    ours = like_stock(replays.Mixed, "auto", start_urls=urls)
    assert ours.stats["user/in_order"] is True
    assert "process" in ours.places()


def test_a_callback_may_wait_for_other_pages(site):
    assert len(like_stock(replays.WaitsForAll, "auto", start_urls=site.pages(3)).items) == 3


def test_a_callback_may_wait_before_its_first_output(site):
    ours = like_stock(replays.WaitsFirst, "auto", start_urls=site.pages(4), CONCURRENT_REQUESTS=1)
    assert "process" in ours.places()


@pytest.mark.parametrize(
    "spider",
    [
        replays.Raises,
        replays.Long,
        replays.KeepsItsItem,
        replays.WaitsForItsItem,
        replays.Remembered,
    ],
    ids=lambda spider: spider.__name__,
)
def test_output_that_cannot_be_held_whole_and_alone_stays(site, spider):
    ours = like_stock(spider, "auto", start_urls=site.pages(3), CONCURRENT_REQUESTS=1)
    assert ours.places() == {"reactor"}


@pytest.mark.parametrize("spider", [replays.SetsSection, replays.SharesADict])
def test_a_pipeline_that_reads_what_callbacks_write_is_not_put_off(site, spider):
    ours = like_stock(spider, "auto", start_urls=site.pages(PAGES))
    assert [item["section"] for item in ours.items] == [item["page"] for item in ours.items]
    assert ours.places() == {"reactor"}


@pytest.mark.parametrize("spider", [replays.Variants, replays.CountsWhatWasKept])
def test_no_callback_starts_while_items_are_away(site, spider):
    assert "process" in like_stock(spider, "auto", start_urls=site.pages(PAGES)).places()


def test_a_returned_list_reaches_all_pipelines_in_the_same_order(site):
    ours = like_stock(replays.ReturnsLists, "auto", start_urls=site.pages(3 * PAGES))
    assert ours.stats["user/in_order"] is True
    assert "process" in ours.places()


def test_a_heavy_pipeline_goes_at_the_default_settings_once_it_has_passed_a_check(site):
    pipelines = {"ITEM_PIPELINES": {f"{replays.__name__}.Slow": 1}, "DOWNLOAD_DELAY": 0.08}
    ours = like_stock(replays.Thin, "auto", start_urls=site.pages(50), **pipelines, **SHIPPED)
    assert ours.stats["offparse/checks/made"] > 0
    assert ours.stats["offparse/pipelines/process"] > 0
    assert ours.stats["offparse/callbacks/process"] == 0
