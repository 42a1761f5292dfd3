"""Where a callback has to stay, so do its items, and they keep their order."""

from functools import partial

import pytest

from tests import crawling
from tests.exactness.spiders import staying

PAGES = 12
# The receiver that records requests could read any attribute of the spider.
like_stock = partial(crawling.like_stock, WITNESS_REQUESTS=False)
# Pages that come together interleave by chance under newer Scrapy, and these spiders can tell.
APART = {"DOWNLOAD_DELAY": 0.05} if crawling.IS_NEWER else {}


def test_the_items_of_a_callback_that_stays_keep_their_order(site):
    ours = like_stock(staying.Pinned, "auto", start_urls=site.pages(PAGES))
    assert ours.stats["offparse/callbacks/reactor"] == 2 * PAGES
    assert ours.places() == {"reactor"}


def test_another_callbacks_output_does_not_overtake_items_that_are_away(site):
    urls = [f"{site.url}/page/{n}?kb=0&delay={n / 100}" for n in range(PAGES)]
    ours = like_stock(staying.Mixed, "auto", start_urls=urls)
    assert ours.stats["user/in_order"] is True
    assert ours.stats["offparse/state/conflicts"] + ours.stats["offparse/pipelines/process"] > 0


def test_a_callback_may_wait_for_other_pages(site):
    assert len(like_stock(staying.WaitsForAll, "auto", start_urls=site.pages(3)).items) == 3


def test_a_callback_may_wait_before_its_first_output(site):
    ours = like_stock(staying.WaitsFirst, "auto", start_urls=site.pages(4), CONCURRENT_REQUESTS=1)
    assert ours.places() == {"reactor"}


def test_more_items_than_scrapy_takes_at_once_keep_their_order(site):
    """Of one page: under stock Scrapy, those of a second would mix with them by chance."""
    ours = like_stock(staying.Long, "auto", start_urls=site.pages(1))
    assert (len(ours.items), ours.places()) == (250, {"reactor"})
    assert ours.stats["user/in_order"] is True


@pytest.mark.parametrize(
    "spider",
    [staying.Raises, staying.KeepsItsItem, staying.WaitsForItsItem, staying.Remembered],
    ids=lambda spider: spider.__name__,
)
def test_output_that_cannot_be_held_whole_and_alone_stays(site, spider):
    ours = like_stock(spider, "auto", start_urls=site.pages(3), CONCURRENT_REQUESTS=1, **APART)
    assert ours.places() == {"reactor"}


@pytest.mark.parametrize("spider", [staying.SetsSection, staying.SharesADict])
def test_a_pipeline_that_reads_what_callbacks_write_is_not_put_off(site, spider):
    ours = like_stock(spider, "auto", start_urls=site.pages(PAGES), **APART)
    assert [item["section"] for item in ours.items] == [item["page"] for item in ours.items]
    assert ours.places() == {"reactor"}


@pytest.mark.parametrize("spider", [staying.Variants, staying.CountsWhatWasKept])
def test_a_callback_sees_what_the_pipelines_have_done(site, spider):
    assert like_stock(spider, "auto", start_urls=site.pages(PAGES), **APART).places() == {"reactor"}


def test_a_returned_list_reaches_all_pipelines_in_the_same_order(site):
    ours = like_stock(staying.ReturnsLists, "auto", start_urls=site.pages(3 * PAGES))
    assert ours.stats["user/in_order"] is True
    assert ours.stats["offparse/state/conflicts"] + ours.stats["offparse/pipelines/process"] > 0
