"""Feeds and log lines are stock's, byte for byte, when a worker has made their items."""

import re

import pytest

from tests.crawling import SHIPPED, beside_stock
from tests.spiders.feeds import Catalogue, Listing

FEEDS = {
    "a.jl": {"format": "jsonlines"},
    "b.jl": {"format": "jsonlines", "encoding": "utf-16", "fields": {"tags": "T", "name": "N"}},
    "c.json": {"format": "json", "indent": 2},
    "d.csv": {"format": "csv", "encoding": "utf-8-sig"},
    "e.csv": {
        "format": "csv",
        "fields": ["price", "tags"],
        "item_export_kwargs": {"delimiter": ";"},
    },
    "f-%(batch_id)d.json": {"format": "json", "batch_item_count": 20},
    "g-%(batch_id)d.csv": {"format": "csv", "batch_item_count": 9},
    "h.jl": {"format": "jsonlines", "item_export_kwargs": {"export_empty_fields": True}},
    "i.xml": {"format": "xml"},
}


def feeds_in(folder):
    return {f"{folder.as_uri()}/{name}": options for name, options in FEEDS.items()}


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def item_lines(result):
    return re.findall(r"DEBUG: (Scraped from .*?|CSVExporter .*?)\n\d{4}-", result.stderr, re.S)


@pytest.mark.parametrize("pipelines", [{}, {"tests.spiders.feeds.EditsSome": 1}])
def test_feeds_and_log_lines_are_stocks(site, tmp_path, pipelines):
    stock, ours = beside_stock(
        Catalogue,
        "auto",
        {"FEEDS": feeds_in(tmp_path / "stock")},
        FEEDS=feeds_in(tmp_path / "ours"),
        ITEM_PIPELINES=pipelines,
        LOG_LEVEL="DEBUG",
        start_urls=site.pages(1),
    )
    assert len(files_in(tmp_path / "stock")) > len(FEEDS)
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "stock")
    assert item_lines(ours) == item_lines(stock) != []
    assert ours.stats["log_count/WARNING"] == stock.stats["log_count/WARNING"]
    assert ours.stats["offparse/callbacks/process"] == 6


@pytest.mark.slow
@pytest.mark.parametrize(("items", "fields"), [(90, 1), (1, 300)])
def test_at_the_defaults_light_pipelines_move_unless_that_loses(site, tmp_path, items, fields):
    stock, ours = beside_stock(
        Listing,
        "auto",
        {"FEEDS": {(tmp_path / "stock").as_uri(): {"format": "csv"}}},
        FEEDS={(tmp_path / "ours").as_uri(): {"format": "csv"}},
        start_urls=site.pages(48),
        items=items,
        fields=fields,
        **SHIPPED,
    )
    lines = {name: sorted(data.splitlines()) for name, data in files_in(tmp_path).items()}
    assert lines["ours"] == lines["stock"]
    assert len(lines["ours"]) == 1 + 48 * items
    assert ours.output() == stock.output()
    assert ours.stats["offparse/callbacks/process"] > 0
    assert bool(ours.stats["offparse/pipelines/process"]) == (items == 1)
