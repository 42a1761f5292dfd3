"""Seeded: generated items and requests survive the trip to a worker and back."""

from tests.crawling import like_stock
from tests.spiders.generated import Echo


def test_generated_values_survive_both_directions(site):
    ours = like_stock(Echo, "process", start_urls=site.pages(120), COOKIES_ENABLED=False)
    assert len(ours.items) == 360
    assert all(item["intact"] for item in ours.items)
    assert not ours.said("runs on the reactor")
    assert sum(ours.place(item["at"]) == "process" for item in ours.items) > 200
