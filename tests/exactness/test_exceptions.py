"""An exception that leaves a worker is the one that stock Scrapy's code would have got."""

import re
import warnings

import pydantic
import pytest
import scrapy
from scrapy.exceptions import DropItem

from scrapy_offparse import OffloadSpider
from tests.crawling import beside_stock, like_stock
from tests.spiders.common import here, number


class Offer(pydantic.BaseModel):
    price: int


class Unusable(Exception):
    def __init__(self, culprit):
        super().__init__("unusable")
        self.culprit = culprit


class Validates:
    def process_item(self, item):
        try:
            Offer(price=item["price"])
        except pydantic.ValidationError as error:
            raise DropItem("invalid") from error
        return item


class KeepsItsSelector:
    def process_item(self, item):
        if item["price"] == "none":
            raise DropItem("invalid") from Unusable(scrapy.Selector(text="<p>"))
        return item


class Drops(scrapy.Spider):
    name = "drops"

    async def start(self):
        self.crawler.signals.connect(self.dropped, scrapy.signals.item_dropped)
        async for request in super().start():
            yield request

    def dropped(self, exception):
        cause = exception.__cause__
        kinds = type(cause) is pydantic.ValidationError, type(getattr(cause, "culprit", None))
        self.crawler.stats.inc_value(f"user/{kinds}")

    def parse(self, response):
        yield {"price": "none" if number(response) in (9, 11) else "1", "at": here()}


@pytest.mark.parametrize("pipeline", ["Validates", "KeepsItsSelector"])
def test_a_receiver_gets_the_real_cause_of_a_drop(site, pipeline):
    options = {"ITEM_PIPELINES": {f"{__name__}.{pipeline}": 100}, "CONCURRENT_REQUESTS": 1}
    ours = like_stock(Drops, "auto", start_urls=site.pages(12), **options)
    assert ours.stats["item_dropped_count"] == 2 and ours.stats["offparse/pipelines/process"]


def validate(response):
    return Offer(price=response.url)


def reject(response):
    raise Unusable(response)


class Catches(OffloadSpider):
    name = "catches"

    async def parse(self, response):
        try:
            await self.offload(validate, response)
        except pydantic.ValidationError as error:
            yield {"problems": [each["type"] for each in error.errors()]}
        try:
            await self.offload(reject, response)
        except Unusable as error:
            yield {"is_the_response": error.culprit is response}


def test_what_an_offloaded_function_raises_can_be_caught(site):
    ours = like_stock(Catches, "process", start_urls=site.pages(3))
    assert len(ours.items) == ours.stats["offparse/functions/process"] == 6


class LogsTracebacks(scrapy.Spider):
    name = "logs_tracebacks"

    def parse(self, response):
        if number(response) == 4:
            try:
                response.css("aside.price")[0].get()
            except IndexError:
                self.logger.exception("No price")
        if number(response) == 5:
            self.logger.warning("Odd page", stack_info=True)
        yield {"page": number(response), "at": here()}


def test_a_logged_traceback_reads_as_under_stock(site):
    options = {"start_urls": site.pages(8), "CONCURRENT_REQUESTS": 1}
    stock, ours = beside_stock(LogsTracebacks, "auto", **options)
    assert ours.output() == stock.output()
    texts = [re.search(r"No price\n(.*?\nIndexError)", r.stderr, re.S)[1] for r in (stock, ours)]
    assert texts[1] == texts[0]
    assert {item["page"] for item in ours.items if ours.place(item["at"]) == "reactor"} == {4, 5}


class MissingField(UserWarning):
    def __init__(self, field, page):
        super().__init__(f"no {field} on page {page}")


class Prefixed(UserWarning):
    def __init__(self, page):
        super().__init__(f"Odd page: {page}")


class Warns(scrapy.Spider):
    name = "warns"

    def parse(self, response):
        warnings.warn(MissingField("price", number(response)), stacklevel=1)
        warnings.warn(Prefixed(number(response)), stacklevel=1)
        yield {"at": here()}


def test_a_warning_may_have_a_constructor_of_its_own(site):
    ours = like_stock(Warns, "auto", start_urls=site.pages(4))
    assert "MissingField: no price on page 3" in ours.stderr
    assert "Prefixed: Odd page: 3" in ours.stderr
    assert ours.places() == {"process"}


class Rescues:
    async def process_spider_output(self, response, result):
        async for output in result:
            yield output

    def process_spider_exception(self, response, exception):
        return [{"failed": str(exception), "at": here()}]


class RaisesAfterAConflict(scrapy.Spider):
    name = "raises_after_a_conflict"
    custom_settings = {"SPIDER_MIDDLEWARES": {Rescues: 543}}

    def __init__(self, **arguments):
        super().__init__(is_first=True, **arguments)

    def parse(self, response):
        if not self.is_first:
            raise ValueError("not the first")
        self.is_first = False
        return ({"at": here()} for _ in range(2))


def test_an_error_in_a_second_run_reaches_the_middlewares(site):
    ours = like_stock(RaisesAfterAConflict, "auto", start_urls=site.pages(8))
    assert len(ours.items) == 2 + 7 and not ours.errors
    assert ours.stats["offparse/state/conflicts"] and ours.stats["offparse/middlewares/process"]


class WarnsEveryTime(scrapy.Spider):
    name = "warns_every_time"

    def parse(self, response):
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.warn("an old way", stacklevel=1)
        yield {"at": here()}


def test_a_warning_obeys_the_filters_that_were_in_force(site):
    ours = like_stock(WarnsEveryTime, "auto", start_urls=site.pages(4))
    assert ours.stderr.count("UserWarning: an old way") == 4 and ours.places() == {"reactor"}


class QuietThenWarns(scrapy.Spider):
    name = "quiet_then_warns"

    def parse(self, response):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.warn("a library's", stacklevel=1)
        for _ in range(2):
            warnings.warn("an old way", stacklevel=1)
        yield {"at": here()}


@pytest.mark.parametrize("forks", [True, False])
def test_a_block_of_filters_makes_a_warning_show_once_more(site, forks):
    ours = like_stock(QuietThenWarns, "auto", start_urls=site.pages(4), FORKS=forks)
    assert ours.stderr.count("UserWarning: an old way") == 4 and ours.places() == {"process"}


class CollectsWarnings(scrapy.Spider):
    name = "collects_warnings"

    def parse(self, response):
        with warnings.catch_warnings(record=True) as collected:
            for _ in range(3):
                warnings.warn("an old way", stacklevel=1)
        yield {"collected": len(collected), "at": here()}


class WarnsOfARow(scrapy.Spider):
    name = "warns_of_a_row"

    def parse(self, response):
        warnings.warn_explicit("a bad row", UserWarning, "feed.xml", 3)
        yield {"at": here()}


@pytest.mark.parametrize("spider", [CollectsWarnings, WarnsOfARow])
def test_warnings_that_the_callback_counts_itself_are_counted_alike(site, spider):
    assert like_stock(spider, "auto", start_urls=site.pages(3)).places() == {"reactor"}
