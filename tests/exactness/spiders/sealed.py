"""Callbacks that look outside the process or wait, and catch whatever goes wrong."""

import faulthandler
import glob
import os
import queue
import select
import threading
import time
import traceback
from contextlib import suppress
from importlib.util import find_spec
from os import stat
from pathlib import Path

import scrapy
from lxml import etree
from scrapy.exceptions import DropItem

from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import here, number

if find_spec("gazetteer"):
    import gazetteer

GAZETTEER = """
file = open(__file__, "rb")

def look_up():
    file.seek(1)
    return file.read(4).decode()
"""


def caught(function):
    with suppress(BaseException):
        return function()
    return "failed"


class Looks(Laps):
    laps = 2

    def case_exists(self, response):
        yield told(response, caught(lambda: os.path.exists(self.folder)))

    def case_imported_by_name(self, response):
        yield told(response, caught(lambda: stat(self.folder).st_nlink))

    def case_is_dir(self, response):
        yield told(response, caught(Path(self.folder).is_dir))

    def case_access(self, response):
        yield told(response, caught(lambda: os.access(self.folder, os.R_OK)))

    def case_lists(self, response):
        yield told(response, caught(lambda: len(glob.glob(f"{self.folder}/*.py"))))

    def case_parses_a_file(self, response):
        yield told(response, caught(lambda: etree.parse(f"{self.folder}/a.xml").getroot().tag))

    def case_open_file(self, response):
        yield told(response, caught(gazetteer.look_up))

    def case_leaves_an_installed_package(self, response):
        package = Path(scrapy.__file__).parent
        yield told(response, caught(package.joinpath(*[".."] * len(package.parts)).exists))

    def case_sleeps(self, response):
        yield told(response, caught(lambda: time.sleep(0.001)))

    def case_selects(self, response):
        yield told(response, caught(lambda: select.select([], [], [], 0.001)))

    def case_waits_for_an_event(self, response):
        yield told(response, caught(lambda: threading.Event().wait(0.001)))

    def case_waits_for_a_queue(self, response):
        yield told(response, caught(lambda: queue.Queue().get(timeout=0.001)))


class Computes(Laps):
    laps = 3

    def case_local_time(self, response):
        yield told(response, time.mktime((2020, 1, 1, 0, 0, 0, 0, 0, -1)))

    def case_formats_a_traceback(self, response):
        try:
            int("many")
        except ValueError:
            yield told(response, traceback.format_exc())

    def case_reads_an_installed_package(self, response):
        folder = Path(scrapy.__file__).parent
        names = sorted(each.name for each in folder.glob("VERSIO*") if each.is_file())
        yield told(response, [names, (folder / "VERSION").read_text(), (folder / "none").exists()])

    def case_misses_a_module(self, response):
        try:
            import no_such_module  # noqa: F401
        except ImportError as error:
            yield told(response, str(error))


class SkipsSaved:
    def process_item(self, item):
        if os.path.exists(item["file"]):
            raise DropItem("already saved")
        return item


class Saves:
    def process_item(self, item):
        Path(item.pop("file")).touch()
        return item


class Twice(scrapy.Spider):
    name = "twice"
    custom_settings = {"ITEM_PIPELINES": {SkipsSaved: 1, Saves: 2}}

    def parse(self, response):
        for _ in range(2):
            yield {"file": f"{self.folder}/{number(response)}", "at": here()}


class Crashes(scrapy.Spider):
    name = "crashes"

    def parse(self, response):
        if number(response) == 1:
            os.abort() if self.how == "SIGABRT" else faulthandler._sigsegv()
        yield {"page": number(response), "at": here()}


class SeeksAModule(Laps):
    def case_find_spec(self, response):
        try:
            yield told(response, find_spec("no_such_module") is not None)
        except ImportError:
            yield told(response, "an error")
