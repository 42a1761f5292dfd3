from types import SimpleNamespace

import pytest
from scrapy.settings import Settings

from scrapy_offparse._guards.code.project_image import ProjectImage
from scrapy_offparse._guards.state.changes import Writes
from scrapy_offparse._guards.state.places import SPIDER
from scrapy_offparse._links.rows import Rows
from scrapy_offparse._recording import Recording
from scrapy_offparse._workers.sending import commit
from scrapy_offparse._workers.sending.crawl_end import CrawlEnd
from scrapy_offparse._workers.sending.snapshots import Snapshots
from scrapy_offparse._workers.wire import pickling
from scrapy_offparse._workers.wire.messages import CALL, Done, Report

SOURCE = """
    import scrapy

    RATE = 2

    class Tariff:
        vat = 20

    class Work:
        def __init__(self):
            self.limit, self.rows, self.count, self.seen = 3, [1], 0, {"a"}
            self.totals, self.groups, self.idle = {"a": 1}, {"a": [1]}, "unused"

        def run(self, key):
            self.count += 1
            self.totals[key] += 1
            if key not in self.seen:
                self.seen.add(key)
            self.groups[key] = self.groups[key] + [1]
            return self.limit, sorted(self.rows), RATE, Tariff.vat, self.settings["SHOP_KEY"]

    class Shop(Work, scrapy.Spider):
        name = "shop"

    class Pipeline(Work):
        pass
"""


class Stage:
    """The crawling process's half of one stage. Tests play the worker."""

    def __init__(self, module, label, is_marked):
        self.module, self.label = module, label
        self.owners = {SPIDER: module.Shop(), "pipeline": module.Pipeline()}
        self.owner, self.settings = self.owners[label], Settings({"SHOP_KEY": 1})
        crawler = SimpleNamespace(settings=self.settings, stats=SimpleNamespace())
        self.side = CrawlEnd(crawler, self.owners, None)
        blank = ProjectImage(self.side.classes, vars, forks=True, is_marked=is_marked)
        self.cache = Snapshots(self.side, blank, "run", self.owners, [self.owner.run], ())

    def place(self, name):
        return self.label, name

    def pack(self, carried=()):
        """What a job is sent."""
        reads, _ = self.cache.current()
        reads.known.add(CALL, self.cache.pack_call(carried, reads.known, None).objects)
        reads.carried = self.cache.watch([carried])
        return reads

    def sent(self):
        """The values that a job would get, by their places."""
        reads = self.pack()
        return {
            place: pickling.unpack(self.side, each.shared.chunks[0], reads.known)[0]
            for place, each in reads.snapshots.items()
        }

    def commit(self, reads, *, read=(), report=None, **writes):
        """For a job that has read some of its owner's attributes, and made some writes."""
        writes = Writes([], [], [], {})._replace(**writes)
        report = Report(set(map(self.place, read)), wrote=bool(writes), **report or {})
        parts = Done(Recording(), Rows([], b"", {}), writes).as_parts()
        data = pickling.pack(self.side, parts, reads.known).data
        done = commit.validate(self.side, reads, report, data, lambda _: None)
        if type(done) is Done:
            commit.apply(self.side, reads, report, done.writes)
        return done


@pytest.fixture(params=[SPIDER, "pipeline"])
def new_stage(request, user_module):
    return lambda is_marked=False: Stage(user_module(SOURCE), request.param, is_marked)


@pytest.fixture
def stage(new_stage):
    return new_stage()
