"""One callback for each kind of thing that has to come back from a worker."""

import dataclasses
import enum
import json
import logging
import sys
import threading
import warnings
from collections import namedtuple
from functools import partial

import attrs
import pydantic
import scrapy
from itemloaders.processors import MapCompose, TakeFirst
from lxml import etree
from parsel.xpathfuncs import set_xpathfunc
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import CloseSpider
from scrapy.http import JsonRequest
from scrapy.loader import ItemLoader

from scrapy_offparse import OffloadSpider, in_worker, on_reactor
from tests.spiders.common import Cases, case_item, here, item, number, title

logger = logging.getLogger("shop")
Point = namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1


class Classic(scrapy.Item):
    case, page, at, name = scrapy.Field(), scrapy.Field(), scrapy.Field(), scrapy.Field()


class Loader(ItemLoader):
    default_item_class = Classic
    name_in = MapCompose(lambda text: text.upper())
    name_out = TakeFirst()


@dataclasses.dataclass(slots=True)
class Data:
    case: str
    page: int
    at: list
    tags: list = dataclasses.field(default_factory=list)


@attrs.define
class Attrs:
    case: str
    page: int
    at: list


class Model(pydantic.BaseModel):
    case: str
    page: int
    at: list


class Tagged(scrapy.Request):
    def __init__(self, *args, tag=None, **kwargs):
        super().__init__(*args, **kwargs)
        self.tag = tag


class Picky(Exception):
    def __init__(self, page, *, why):
        super().__init__(f"page {page}: {why}")
        self.lock = threading.Lock()


class Returns(Cases):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        set_xpathfunc("shout", lambda context, text: text.upper())

    def case_scrapy_item(self, response):
        yield Classic(case_item(response))

    def case_loader(self, response):
        loader = Loader(response=response)
        loader.add_css("name", "h1::text")
        return Classic(loader.load_item(), **case_item(response))

    def case_dataclass(self, response):
        return [Data(**case_item(response))]

    def case_attrs(self, response):
        yield Attrs(**case_item(response))

    def case_pydantic(self, response):
        yield Model(**case_item(response))

    def case_values(self, response):
        smart = response.selector.root.xpath("//h1/text()")
        local = namedtuple("Local", "a")(1)
        yield case_item(response, values=repr([Point(1, 2), local]), raw=[Colour.RED, smart, b"\0"])
        yield None

    def case_xpath_function(self, response):
        yield case_item(response, text=response.xpath("shout(string(//h1))").get())

    def case_response(self, response):
        request = response.request
        facts = [response.status, response.ip_address, response.protocol, response.encoding]
        facts += [response.headers["Content-Type"], request.headers["User-Agent"], response.flags]
        facts += [request.callback == self.case_response, request.callback.__name__]
        yield case_item(response, facts=facts, depth=response.meta["depth"])

    def case_depth_in_plain_function(self, response):
        return case_item(response, depth=response.meta.get("depth"))

    def case_depth_in_returned_generator(self, response):
        before = response.meta.get("depth")
        return (case_item(response, depth=[before, response.meta["depth"]]) for _ in "x")

    def case_requests(self, response):
        url = response.url + "&next"
        yield case_item(response)
        yield Tagged(url, self.arrive, tag={"a": 1}, priority=7, errback=self.arrive, flags=["f"])
        yield JsonRequest(url, self.arrive, data={"a": 1}, cb_kwargs={"extra": [1]})
        yield scrapy.FormRequest(url, self.arrive, formdata={"a": "b"}, cookies={"c": "d"})
        yield response.follow(url + "#fragment", self.arrive, meta={"kind": Colour.RED})
        yield response.follow(url + "2", self.alias, headers={"X-A": "b"}, dont_filter=True)

    def case_many_requests(self, response):
        (text,) = response.selector.root.xpath("//h1/text()")
        yield case_item(response)
        for n in range(12):
            meta = {"text": text, "n": n / 2} if n % 2 else None
            request = response.follow(f"{response.url}&{n // 2}#{n}", self.arrive, meta=meta)
            yield request.replace(method="POST", body="é", priority=n) if n > 9 else request

    def case_many_requests_one_kept(self, response):
        requests = [response.follow(f"{response.url}&{n}", self.arrive) for n in range(12)]
        yield case_item(response)
        yield from requests
        yield requests[0]

    def case_function_callbacks(self, response):
        heading = title(response)
        yield case_item(response)
        yield response.follow(response.url + "1", lambda reply: self.arrive(reply, heading))
        yield response.follow(response.url + "2", partial(self.arrive, extra=heading))

    def arrive(self, response, extra=None):
        tag = getattr(response.request, "tag", None)
        yield item(response, case="arrive", extra=extra, tag=tag, via=type(response.request))

    def _make_alias():
        def arrive(self, response):
            yield item(response, case="alias", name=self.alias.__name__)

        return arrive

    alias = _make_alias()

    def case_retry(self, response):
        yield case_item(response, tries=response.meta.get("retry_times"))
        yield get_retry_request(response.request, spider=self, reason="soft")

    def case_logs(self, response):
        state = ["before"]
        self.logger.info("%s is %s", response, state, extra={"note": [1]})
        state[0] = "after"
        logger.warning("%(n)d%% done", {"n": number(response)})
        logger.debug("page text stays text: %s", "%s {0}")
        yield case_item(response)

    @in_worker
    def case_logs_an_exception(self, response):
        try:
            json.loads("{")
        except ValueError:
            logger.exception("bad JSON")
        yield case_item(response)

    def case_prints(self, response):
        print("printed", number(response))
        print("complaint", number(response), file=sys.stderr)
        warnings.warn("an old way", UserWarning, stacklevel=1)
        yield case_item(response)

    def case_stats(self, response):
        stats = self.crawler.stats
        stats.inc_value("user/pages", count=2, start=10)
        stats.max_value("user/last", number(response))
        stats.min_value("user/first", number(response) + 1)
        stats.set_value("user/kinds", ["a"])
        yield case_item(response)

    @in_worker
    def case_error_after_output(self, response):
        yield case_item(response)
        yield self.clean(response.css(".nope::text").get())

    def case_unmarked_error(self, response):
        yield case_item(response)
        raise Picky(number(response), why="too picky")

    def clean(self, text):
        return text.strip()

    @in_worker
    def case_error_that_cannot_pickle(self, response):
        yield case_item(response)
        raise Picky(number(response), why="too picky") from OSError(2, "Gone", "file.txt")

    @in_worker
    def case_error_from_lxml(self, response):
        yield case_item(response)
        etree.fromstring("<a>")

    @in_worker
    def case_error_of_a_local_class(self, response):
        class Local(KeyError):
            pass

        yield case_item(response)
        raise Local("key")

    @in_worker
    def case_error_from_pydantic(self, response):
        yield case_item(response)
        Model(case=1, page=1, at=[])


class Sharing(OffloadSpider):
    """An object that several requests share stays one object, whoever made it."""

    name = "sharing"

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.owned = {"log": []}

    def parse(self, response):
        book = {"pages": []}
        yield item(response)
        for n in range(3):
            kwargs = {"book": book, "log": self.owned["log"]}
            yield response.follow(f"{response.url}&{n}", self.relay, cb_kwargs=kwargs)
        book["wanted"] = 3

    def relay(self, response, book, log):
        yield item(response)
        yield response.follow(response.url + "x", self.collect, cb_kwargs=response.cb_kwargs)

    @on_reactor
    def collect(self, response, book, log):
        book["pages"].append(1)
        log.append(1)
        if len(book["pages"]) == book["wanted"]:
            yield item(response, complete=True)

    def closed(self, reason):
        self.logger.info("%d entries", len(self.owned["log"]))


class Ordered(OffloadSpider):
    name = "ordered"

    @in_worker
    def parse(self, response):
        row = {"at": here()}
        for n in range(5):
            row["n"] = n
            self.logger.info("about to yield %d", n)
            yield row
        yield from ({"n": n, "at": here()} for n in range(5, 50))
        raise CloseSpider("enough")


class FailsAtCall(OffloadSpider):
    name = "fails"

    @in_worker
    def parse(self, response):
        self.logger.info("called")
        raise ValueError(title(response))


class Tracer:
    """Logs what a spider middleware sees, and when."""

    def process_spider_output(self, response, result, spider=None):
        logger.info("before any output")
        for output in result:
            logger.info("passing %s", output["n"])
            yield output

    async def process_spider_output_async(self, response, result, spider=None):
        logger.info("before any output")
        async for output in result:
            logger.info("passing %s", output["n"])
            yield output

    def process_spider_exception(self, response, exception, spider=None):
        logger.info("saw %r", exception)


class Flood(OffloadSpider):
    name = "flood"

    def parse(self, response):
        for n in range(45_001):
            if n % 10_000 == 0:
                yield {"n": n, "at": here()}
            yield None if n % 500 else {"filler": "x" * 1000, "at": here()}


class ClosingFlood(Flood):
    def parse(self, response):
        yield from super().parse(response)
        raise CloseSpider("enough")


class MarkedFlood(ClosingFlood):
    @in_worker
    def parse(self, response):
        yield from super().parse(response)


class WatchedFlood(Flood):
    @in_worker
    def parse(self, response):
        yield from super().parse(response)
        scraped = self.crawler.stats.get_value("item_scraped_count", 0)
        yield {"most_have_left": scraped > 80, "at": here()}
