"""Spiders whose process has things open, or lacks something, when its workers are forked."""

import asyncio
import atexit
import contextvars
import gc
import hashlib
import mmap
import os
import sqlite3
import sys
import tempfile
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import psutil
import scrapy
from scrapy.core.engine import ExecutionEngine

from scrapy_offparse import OffloadSpider, _tuning, in_worker
from scrapy_offparse._compat import seal
from scrapy_offparse._workers.wire import channel
from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import Titles, compute, item

_IN_CONTEXT = contextvars.ContextVar("held")


def note_end(folder, what):
    with open(Path(folder, "ends"), "a") as file:
        print(os.getpid(), what, file=file)


class Finalised:
    def __init__(self, folder, what):
        self.folder, self.what = folder, what

    def __del__(self):
        note_end(self.folder, self.what)


def begin(path):
    connection = sqlite3.connect(path)
    connection.execute("create table pages (number)")
    connection.execute("insert into pages values (-1)")
    return connection


class Holdings:
    """A pipeline with one of everything, left open until the crawl ends."""

    @classmethod
    def from_crawler(cls, crawler):
        return cls(Path(crawler.settings["FOLDER"]))

    def __init__(self, folder):
        self.folder, self.ends, self.threads = folder, threading.Event(), []
        self.database = begin(folder / "main.db")
        self.file = (folder / "buffered").open("w")
        self.file.write("once\n")
        with (folder / "mapped").open("w+b") as file:
            file.truncate(8)
            self.mapped = mmap.mmap(file.fileno(), 8)
        self.scratch = tempfile.TemporaryDirectory(dir=folder)
        atexit.register(note_end, folder, "exit hook")
        weakref.finalize(Holdings, note_end, folder, "finalize")
        self.lock = threading.Lock()
        self.start_thread("early")

    def start_thread(self, name):
        is_ready = threading.Event()
        self.threads.append(threading.Thread(target=self.hold, args=(name, is_ready)))
        self.threads[-1].start()
        is_ready.wait()

    def hold(self, name, is_ready):
        local = threading.local()
        local.database = begin(self.folder / f"{name}.db")
        local.other = Finalised(self.folder, f"{name} local")
        _IN_CONTEXT.set(Finalised(self.folder, f"{name} context"))
        is_ready.set()
        with self.lock:
            while not self.ends.wait(0.01):
                pass
        local.database.commit()
        local.database.close()

    def process_item(self, item):
        self.database.execute("insert into pages values (?)", [item["page"]])
        garbage = Finalised(self.folder, "garbage")
        garbage.itself = garbage
        if len(self.threads) == 1:
            self.start_thread("late")
        return item

    def close_spider(self):
        self.ends.set()
        while self.threads:  # from Python 3.14 on, a thread object keeps its context
            self.threads.pop().join()
        self.database.commit()
        self.database.close()
        self.file.close()
        os.rmdir(self.scratch.name)
        gc.collect()


def all_that_is_open():
    found = [line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            found.append(os.readlink(link))
    return found


class Inspector(OffloadSpider):
    name = "inspector"
    custom_settings = {"ITEM_PIPELINES": {Holdings: 100}}

    @in_worker
    def parse(self, response):
        gc.collect()
        ours = ("socket:", "anon_inode:", self.settings["FOLDER"])
        yield item(response, open=[each for each in all_that_is_open() if each.startswith(ours)])


LIBRARIES = {
    "keeps_file": """
        file = open(os.environ["FOLDER"] + "/log", "w")
        def use():
            return file.write("line\\n")
        def total():
            file.close()
            return pathlib.Path(file.name).read_text()
    """,
    "keeps_database": """
        database = sqlite3.connect(":memory:")
        database.execute("create table uses (one)")
        def use():
            return database.execute("insert into uses values (1)").rowcount
        def total():
            return database.execute("select count(*) from uses").fetchone()
    """,
    "keeps_connection": """
        here, there = socket.socketpair()
        def use():
            return here.send(b"x")
        def total():
            return there.recv(99).decode()
    """,
    "keeps_shared_memory": """
        counter = ctypes.c_int.from_buffer(mmap.mmap(-1, 8))
        counter.value = 100
        def use():
            counter.value += 1
            return counter.value > 100
        def total():
            return counter.value
    """,
    "keeps_lock": """
        lock, wanted = threading.Lock(), queue.SimpleQueue()
        lock.acquire()
        threading.Thread(target=lambda: wanted.get() and lock.release()).start()
        def use():
            wanted.put(True)
            with lock:
                return True
        total = lock.locked
    """,
    "keeps_helper": """
        done, wanted = [], queue.SimpleQueue()
        threading.Thread(target=lambda: done.append(wanted.get())).start()
        def use():
            wanted.put(True)
            while not done:
                time.sleep(0.002)
            return done[0]
        total = done.copy
    """,
}
IMPORTS = "import ctypes, mmap, os, pathlib, queue, socket, sqlite3, threading, time"


class Heir(Laps, OffloadSpider):
    """Each case goes through a library to something that only the crawling process has."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        vars(os).pop("memfd_create", None)  # as in conda's builds
        for name in LIBRARIES:
            import_module(name)

    def final(self):
        return {name: sys.modules[name].total() for name in LIBRARIES}

    def case_file(self, response):
        import keeps_file

        yield told(response, keeps_file.use())

    def case_database(self, response):
        import keeps_database

        yield told(response, keeps_database.use())

    def case_connection(self, response):
        import keeps_connection

        yield told(response, keeps_connection.use())

    def case_shared_memory(self, response):
        import keeps_shared_memory

        yield told(response, keeps_shared_memory.use())

    @in_worker
    def case_marked_shared_memory(self, response):
        import keeps_shared_memory

        yield told(response, keeps_shared_memory.use())

    def case_lock(self, response):
        import keeps_lock

        yield told(response, keeps_lock.use())

    def case_helper(self, response):
        import keeps_helper

        yield told(response, keeps_helper.use())

    @in_worker
    def case_timed_wait(self, response):
        yield told(response, threading.Event().wait(_tuning.WAIT_FOR_LOCK + 0.8))

    async def case_asynchronous(self, response):
        yield told(response)


def fail(error):
    def function(*arguments):
        raise error

    return function


class Deprived(scrapy.Spider):
    """Its process is denied what ``lack`` names, once the crawl is running."""

    name = "deprived"

    async def start(self):
        getattr(self, f"lack_{self.lack}")()
        for url in self.start_urls:
            yield scrapy.Request(url)

    def lack_processes(self):
        os.fork = fail(BlockingIOError("Resource temporarily unavailable"))

    def lack_descriptors(self):
        import resource

        most = psutil.Process().num_fds() + 2
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def lack_filters(self):
        seal.apply = fail(OSError("the kernel refuses to filter system calls"))

    def lack_memory_to_send(self):
        def send(pipe, parts, send=channel.send):
            fail(MemoryError())() if parts[0] == channel.JOB else send(pipe, parts)

        channel.send = send

    def lack_memory_to_receive(self):
        kind = self.message.encode()

        def receive(pipe, receive=channel.receive):
            parts = receive(pipe)
            return fail(MemoryError())() if parts[0] == kind else parts

        channel.receive = receive

    def parse(self, response):
        yield {"url": response.url, "at": [os.getpid(), threading.current_thread().name]}


class Impatient(scrapy.Spider):
    name = "impatient"

    def __init__(self, **arguments):
        super().__init__(**arguments)
        _tuning.WAIT_FOR_IDLE_JOB = 0.5

    def parse(self, response):
        compute(0.1)
        yield item(response)


class FullBatches:
    def __init__(self):
        self.waiting = []

    async def process_item(self, item):
        self.waiting.append(stored := asyncio.get_running_loop().create_future())
        if len(self.waiting) == 20:
            while self.waiting:
                self.waiting.pop().set_result(None)
        await stored
        return item


class Batched(scrapy.Spider):
    """Hangs if the engine is left waiting for its heartbeat."""

    name = "batched"
    custom_settings = {"ITEM_PIPELINES": {FullBatches: 100}, "CONCURRENT_REQUESTS": 4}

    def __init__(self, **arguments):
        super().__init__(**arguments)
        ExecutionEngine._SLOT_HEARTBEAT_INTERVAL = 1000

    async def start(self):
        yield scrapy.Request("data:,", self.fan_out, meta={"offparse": False})

    def fan_out(self, response):
        return [scrapy.Request(url) for url in self.start_urls]

    def parse(self, response):
        compute(0.01)
        yield item(response)


class Neighbour(OffloadSpider):
    """One of several in a process that has one CPU."""

    name = "neighbour"

    def __init__(self, **arguments):
        super().__init__(**arguments)
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    async def start(self):
        self.crawler.signals.connect(self.count_workers, scrapy.signals.item_scraped)
        async for request in super().start():
            yield request

    def count_workers(self):
        self.crawler.stats.max_value("user/workers", len(psutil.Process().children()))

    def parse(self, response):
        compute(0.05)
        yield item(response)


class Grinder:
    """A pipeline whose thread is inside a library, with a fork handler that waits for it."""

    def open_spider(self):
        self.ends, self.lock = threading.Event(), threading.Lock()
        os.register_at_fork(before=self.lock.acquire, after_in_parent=self.lock.release)
        self.thread = threading.Thread(target=self.grind, name="grinder")
        self.thread.start()

    def grind(self):
        with self.lock:
            while not self.ends.is_set():
                hashlib.sha256(bytes(1 << 24))

    def process_item(self, item):
        return item

    def close_spider(self):
        self.ends.set()
        self.thread.join()


class Ground(Titles):
    custom_settings = {"ITEM_PIPELINES": {Grinder: 100}}


class Restarting(Titles):
    """Has idle threads, and a fork hook that starts one, as exporters of metrics do."""

    async def start(self):
        self.pool = ThreadPoolExecutor(2)
        self.pool.submit(int).result()
        threading.Thread(target=time.sleep, args=[99], daemon=True).start()
        export = partial(note_end, self.folder, "exported")
        os.register_at_fork(after_in_child=lambda: threading.Thread(target=export).start())
        async for request in super().start():
            yield request


class Green(Titles):
    async def start(self):
        os.waitpid = partial(os.waitpid)
        os.waitpid.__module__ = "gevent.os"
        async for request in super().start():
            yield request


class OwnConnections(OffloadSpider):
    name = "connections"

    async def start(self):
        self.database = sqlite3.connect(self.path)
        self.database.executescript(f"pragma journal_mode={self.mode}; create table pages (n)")
        sqlite3.connect(self.path).close()  # whose descriptor SQLite keeps for the next
        async for request in super().start():
            yield request

    @in_worker
    def parse(self, response):
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            database.execute("insert into pages values (?)", [response.url])
        yield item(response)

    def closed(self, reason):
        (rows,) = self.database.execute("select count(*) from pages").fetchone()
        self.crawler.stats.set_value("user/rows", rows)
        self.database.close()
