"""Spiders that keep a pandas data frame."""

import pytest

from tests.crawling import like_stock
from tests.neighbours.frames import Priced, Ticking


def test_a_frame_that_is_only_read_goes_to_the_workers(site):
    ours = like_stock(Priced, "auto", start_urls=site.pages(30))
    assert ours.places() == {"process"}
    assert not ours.stats["offparse/state/second_runs"]


def test_a_frame_that_is_written_keeps_its_callback_on_the_reactor(site):
    ours = like_stock(Ticking, "auto", start_urls=site.pages(60))
    assert ours.places() == {"reactor"}
    assert ours.stats["user/sums"][1] == 60
    assert ours.said("Ticking.parse changes self.prices in a way that can't be copied back")


@pytest.mark.parametrize("spider", [Priced, Ticking])
def test_a_large_frame_is_not_copied_for_a_little_work(site, spider):
    options = {"rows": 1_000_000, "pause": 0.02, "OFFPARSE_MIN_SIZE": None}
    ours = like_stock(spider, "auto", start_urls=site.pages(20), **options)
    assert ours.places() == {"reactor"}
    assert ours.said("uses self.prices, which is too large to copy")
    assert ours.stats["offparse/workers/started"] <= 1
