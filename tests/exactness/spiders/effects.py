import gzip
import http.client
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import scrapy
from lxml import etree

from scrapy_offparse import in_worker
from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import item, number


def append(folder, name):
    with Path(folder, name).open("a") as file:
        file.write("x")


class Lease:
    def __init__(self, folder):
        self.folder, self.renewals = folder, 0

    def __del__(self):
        append(self.folder, "released")


class Effects(Laps):
    laps = 2

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.leases = [Lease(self.folder)]

    def change(self):
        self.leases[0].renewals += 1

    def final(self):
        return {"released": Path(self.folder, "released").exists()}

    def case_file(self, response):
        append(self.folder, "file")
        yield told(response)

    def case_file_after_a_yield(self, response):
        yield told(response)
        append(self.folder, "file_after_a_yield")

    def case_swallowed(self, response):
        with suppress(BaseException):
            append(self.folder, "swallowed")
        yield told(response)

    def case_folder(self, response):
        Path(self.folder, "folders", f"{self.lap}-{number(response)}").mkdir(parents=True)
        yield told(response)

    def case_database(self, response):
        with closing(sqlite3.connect(Path(self.folder, "pages.db"))) as database, database:
            database.execute("create table if not exists pages (number)")
            database.execute("insert into pages values (?)", [number(response)])
        yield told(response)

    def case_socket(self, response):
        with closing(http.client.HTTPConnection(urlsplit(response.url).netloc)) as connection:
            connection.request("GET", f"/page/0?from={Path(self.folder).name}")
            yield told(response, connection.getresponse().status)

    def case_program(self, response):
        code = "import sys; f = open(sys.argv[1], 'a'); f.write('x'); f.close()"
        subprocess.run([sys.executable, "-SI", "-c", code, f"{self.folder}/program"], check=True)
        yield told(response)

    def case_library(self, response):
        with gzip.open(Path(self.folder, "library.gz"), "ab") as archive:
            archive.write(b"x")
        yield told(response)

    def case_left_over(self, response):
        with tempfile.NamedTemporaryFile(dir=self.folder, prefix="left", delete=False) as file:
            file.write(b"x")
        yield told(response)

    def case_thread(self, response):
        threading.Thread(target=self.linger, args=["thread"]).start()
        yield told(response)

    def linger(self, name):
        time.sleep(0.02)
        getattr(self, f"no_such_{name}", None)
        append(self.folder, name)

    def case_temporary_file(self, response):
        with tempfile.TemporaryFile() as file:
            file.write(response.body)
            file.seek(0)
            yield told(response, len(file.read()))

    def case_temporary_folder(self, response):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "inner").mkdir()
            Path(folder, "inner", "draft").write_bytes(response.body)
            Path(folder, "inner", "draft").rename(Path(folder, "inner", "page"))
            yield told(response, os.listdir(Path(folder, "inner")))

    def case_reads(self, response):
        yield told(response, Path(__file__).read_text()[:6])

    def case_finaliser(self, response):
        yield told(response, self.leases[0].renewals)

    @in_worker
    def case_vouched(self, response):
        append(self.folder, "vouched")
        yield told(response)

    @in_worker
    def case_vouched_thread(self, response):
        threading.Thread(target=self.peek, args=[number(response)]).start()
        yield told(response)

    def peek(self, page):
        time.sleep(0.01)
        getattr(self, f"no_such_{page}", None)


class Validates(scrapy.Spider):
    """lxml reads the file by itself, and a pipeline could rewrite it at any time."""

    name = "validates"

    def parse(self, response):
        yield item(response, is_valid=etree.DTD(self.path).validate(etree.Element("price")))
