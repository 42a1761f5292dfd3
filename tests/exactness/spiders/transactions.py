import asyncio
import dataclasses
from collections import Counter, defaultdict, deque

import attrs
import pydantic
import scrapy
from itemadapter import ItemAdapter
from scrapy.exceptions import CloseSpider
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet import task

from scrapy_offparse import OffloadSpider, on_reactor
from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import compute, here, item, number, title


class AsItem(scrapy.Item):
    heading = scrapy.Field()
    tags = scrapy.Field()


@dataclasses.dataclass
class AsDataclass:
    heading: str = ""
    tags: list = dataclasses.field(default_factory=list)


@attrs.define
class AsAttrs:
    heading: str = ""
    tags: list = attrs.Factory(list)


class AsModel(pydantic.BaseModel):
    heading: str = ""
    tags: list = []


KINDS = {
    "dict": dict,
    "item": AsItem,
    "dataclass": AsDataclass,
    "attrs": AsAttrs,
    "pydantic": AsModel,
}


class Carries(Laps):
    """Holds on to what its requests carry, to see whether the originals change."""

    held = defaultdict(list)

    def extras(self, case):
        product = KINDS.get(case, dict)(tags=[])
        self.held[case].append(product)
        where = "cb_kwargs" if case in ("dataclass", "pydantic") else "meta"
        return {where: {"product": product}}

    def final(self):
        return {
            case: sorted((ItemAdapter(each).asdict() for each in products), key=repr)
            for case, products in self.held.items()
        }

    def case_dict(self, response):
        response.meta["product"].update(heading=title(response))
        response.meta["product"]["tags"].append("new")
        yield told(response)

    def case_item(self, response):
        product = response.meta["product"]
        product["heading"] = title(response)
        product["tags"] += ["new"]
        yield told(response, product)

    def case_dataclass(self, response, product):
        product.heading = title(response)
        product.tags.append("new")
        yield told(response, product)

    def case_attrs(self, response):
        product = response.meta["product"]
        product.heading = title(response)
        product.tags.append("new")
        yield told(response, product)

    def case_pydantic(self, response, product):
        product.heading = title(response)
        product.tags.append("new")
        yield told(response, [product, product.model_fields_set == {"heading", "tags"}])

    def case_passed_on(self, response):
        response.meta["product"]["heading"] = title(response)
        response.meta["from"] = number(response)
        yield told(response)
        url = response.url.replace("?", "?status=404&")
        yield scrapy.Request(url, self.case_dict, errback=self.missing, meta=response.meta)

    def missing(self, failure):
        meta = failure.request.meta
        meta["product"]["tags"].append("new")
        assert any(meta["product"] is each for each in self.held["passed_on"])
        assert meta["product"]["heading"] == f"Page {meta['from']}"


WORDS = Counter()
TOTAL = 0


class Counts(Laps):
    on_class = 0

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.pages, self.visited, self.odd, self.by_page = 0, [], set(), {}
        self.groups, self.recent, self.state = defaultdict(list), deque(), {}
        self.before_error = []

    def final(self):
        return {
            "attribute": self.pages,
            "class_attribute": Counts.on_class,
            "global": TOTAL,
            "counter": dict(WORDS),
            "append": sorted(self.visited),
            "add": sorted(self.odd),
            "entry": self.by_page,
            "groups": {key: sorted(pages) for key, pages in self.groups.items()},
            "deque": sorted(self.recent),
            "state": self.state,
            "before_error": sorted(self.before_error),
        }

    def case_attribute(self, response):
        self.pages += 1
        yield told(response)

    def case_class_attribute(self, response):
        Counts.on_class += 2
        yield told(response)

    def case_global(self, response):
        global TOTAL
        TOTAL += number(response)
        yield told(response)

    def case_counter(self, response):
        for word in title(response).split():
            WORDS[word] += 1
        yield told(response)

    def case_append(self, response):
        self.visited.append(number(response))
        yield told(response)

    def case_add(self, response):
        self.odd.add(number(response) | 1)
        yield told(response)

    def case_entry(self, response):
        self.by_page[title(response)] = len(response.body)
        yield told(response)

    def case_groups(self, response):
        self.groups[f"shelf {number(response) % 3}"].append(number(response))
        yield told(response)

    def case_deque(self, response):
        self.recent.appendleft(number(response))
        yield told(response)

    def case_state(self, response):
        self.state["pages"] = self.state.get("pages", 0) + 1
        yield told(response)

    def case_before_error(self, response):
        self.before_error.append(number(response))
        yield told(response)
        raise LookupError(title(response))


def linger():
    """Makes jobs overlap."""
    compute(0.005)


class Races(Laps, OffloadSpider):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.seen, self.taken, self.chain = set(), 0, ""
        self.vocabulary, self.rare = None, []

    def final(self):
        return {
            "seen": sorted(self.seen),
            "taken": self.taken,
            "chain": len(self.chain),
            "rare": self.rare,
        }

    def case_seen(self, response):
        key = number(response) // 2
        is_new = key not in self.seen
        linger()
        if is_new:
            self.seen.add(key)
            yield told(response, key)

    def case_limit(self, response):
        if self.taken < 7:
            linger()
            self.taken += 1
            yield told(response, self.taken)

    def case_lazy(self, response):
        if self.vocabulary is None:
            self.vocabulary = {"Page": "Seite"}
        yield told(response, self.vocabulary["Page"], page=number(response))

    def case_rare_write(self, response):
        if number(response) == 3:
            self.rare = [title(response)]
        yield told(response, page=number(response))

    def case_rare_engine(self, response):
        running = self.crawler.engine.running if number(response) == 3 else None
        yield told(response, running, page=number(response))


class Chain(scrapy.Spider):
    name = "chain"
    links = ""

    def parse(self, response):
        yield item(response, page=None, length=self.lengthen())

    def lengthen(self):
        links = self.links
        linger()
        self.links = links + "o"
        return len(links)


class Shadowed(scrapy.Spider):
    """Gains an attribute while a job that has read the class's default is under way."""

    name = "shadowed"
    rate = 22

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.on_page_0 = "EUR"

    def parse(self, response):
        yield scrapy.Request(response.url + "&delay=0.5", self.raise_rate)
        yield scrapy.Request(response.url + "&quote", self.quote)

    @on_reactor
    def raise_rate(self, response):
        self.rate = 23

    def quote(self, response):
        rate = self.rate
        compute(2)
        yield item(response, price=[rate, getattr(self, f"on_page_{number(response)}")])


class Awaits(Laps):
    async def heading(self, response):
        return title(response)

    async def case_returns(self, response):
        return [told(response, await self.heading(response))]

    async def case_yields(self, response):
        yield told(response, await self.heading(response))

    async def headings(self, response):
        yield title(response)

    async def case_iterates(self, response):
        async for heading in self.headings(response):
            yield told(response, heading)

    async def case_sleeps(self, response):
        await asyncio.sleep(0.001)
        yield told(response)

    async def case_sleeps_for_no_time(self, response):
        yield told(response, "before")
        await asyncio.sleep(0)
        yield told(response, "after")

    async def case_deferred(self, response):
        from twisted.internet import reactor

        return told(response, await maybe_deferred_to_future(task.deferLater(reactor, 0, int)))

    async def case_engine(self, response):
        other = await self.crawler.engine.download_async(scrapy.Request(response.urljoin("9")))
        yield told(response, title(other))

    async def case_gathers(self, response):
        yield told(response, await asyncio.gather(self.heading(response), self.heading(response)))


ROWS = 50_000


class Tally:
    """Takes the rows, which the engine would need half a minute for."""

    async def process_spider_output(self, response, result):
        rows, sources, places = [], {}, {}
        async for row in result:
            rows.append(row["row"])
            sources[id(row["source"])] = row["source"]
            places[row["by"][0]] = row["by"]
        for place in places.values():
            yield {"in_order": rows == list(range(ROWS)), "sources": len(sources), "at": place}


class Feed(scrapy.Spider):
    name = "feed"
    custom_settings = {"SPIDER_MIDDLEWARES": {Tally: 950}}
    feeds = 0

    def parse(self, response):
        self.feeds += 1
        source = {"url": response.url}
        for row in range(ROWS):
            yield {"row": row, "source": source, "by": here()}

    def closed(self, reason):
        self.crawler.stats.set_value("user/feeds", self.feeds)


class Catalogue(Laps, OffloadSpider):
    laps = 2

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.prices = {f"sku{index}": index for index in range(100_000)}
        self.known = set(range(100, 100_000))

    def change(self):
        self.prices["sku1"] = -1
        del self.prices["sku2"]

    def final(self):
        return {"known": len(self.known), "prices": len(self.prices)}

    def case_look_up(self, response):
        yield told(response, self.prices.get(f"sku{number(response)}"), page=number(response))

    def case_grow(self, response):
        if (page := number(response)) not in self.known:
            self.known.add(page)
            yield told(response, page)


class Stamp:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    async def process_spider_output(self, response, result):
        async for output in result:
            output["section"] = response.meta.get("section")
            output["stage"] = self.crawler.spider.stages.get(response.url)
            yield output


class Watched(Laps, OffloadSpider):
    custom_settings = {"SPIDER_MIDDLEWARES": {Stamp: 950}}
    apart = ["closes"]

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.stages, self.last_words = {}, []

    def final(self):
        return {"last_words": self.last_words}

    def case_written_first(self, response):
        self.stages[response.url] = response.meta["section"] = "only"
        yield told(response, 1)
        yield told(response, 2)

    def case_written_between(self, response):
        for stage in ("first", "second"):
            self.stages[response.url] = stage
            yield told(response, stage)

    def case_meta_written_between(self, response):
        for section in ("first", "second"):
            response.meta["section"] = section
            yield told(response, section)

    def case_closes(self, response):
        if number(response) == 0:
            self.last_words.append("bye")
            yield told(response)
            raise CloseSpider("enough")


class StampOnReactor(Stamp):
    @on_reactor
    async def process_spider_output(self, response, result):
        async for output in super().process_spider_output(response, result):
            yield output


class WatchedFromTheReactor(Watched):
    custom_settings = {"SPIDER_MIDDLEWARES": {StampOnReactor: 950}}
