import csv
import shelve
import shutil
import sqlite3
from contextlib import closing

import pytest
from lxml import etree
from scrapy import Spider
from scrapy.pipelines.files import FilesPipeline
from twisted.internet.threads import deferToThread

from scrapy_offparse._trial.stores import Reading


class Pure:
    def process_item(self, item):
        return {name: " ".join(text.split()) for name, text in item.items()}


def store(item):
    return shelve.Shelf(item)


class ThroughAHelper(Pure):
    def close_spider(self):
        store({})


class ImportsLate:
    def __init__(self):
        import dbm

        self.driver = dbm


class Defers:
    def process_item(self, item):
        return deferToThread(shutil.copy, "a", "b")


class WritesATree:
    def process_item(self, item):
        etree.ElementTree(item).write("items.xml")


class UsesTheSpiders:
    def process_item(self, item, spider):
        spider.sink.add(item)


@pytest.mark.parametrize(
    ("pipeline", "words"),
    [
        (ThroughAHelper, "uses shelve"),
        (ImportsLate, "uses dbm"),
        (Defers, "uses twisted.internet.threads"),
        (WritesATree, "may write a file"),
        (FilesPipeline, "makes requests of its own"),
    ],
)
def test_a_way_out_that_no_audit_event_shows_is_found(pipeline, words):
    assert words in Reading(pipeline, (), None).objection


def test_what_the_spider_has_opened_counts_only_for_a_pipeline_that_names_it(tmp_path):
    spider = Spider("shop")
    with (tmp_path / "a").open("w") as file, closing(sqlite3.connect(":memory:")) as database:
        for spider.sink in (file, [file.write], csv.DictWriter(file, []), database.cursor()):
            assert "other code has opened" in Reading(UsesTheSpiders, (), spider).objection
            assert Reading(Pure, (), spider).objection is None
    spider.sink = set()
    assert Reading(UsesTheSpiders, (), spider).objection is None
