from dataclasses import dataclass

import pytest
from scrapy import Field, Item, Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_offparse._guards.output.references import are_held
from scrapy_offparse._recording import without_loop

URL = "http://127.0.0.1/"


class Product(Item):
    tags = Field()


@dataclass
class Record:
    tags: list


WRAPPERS = {
    "dict": lambda part: {"tags": part, "sizes": (1, 2), "name": URL},
    "nested": lambda part: {"a": [{"b": (part,)}]},
    "twice": lambda part: {"a": part, "b": part},
    "Item": lambda part: Product(tags=part),
    "dataclass": lambda part: Record(part),
    "meta": lambda part: Request(URL, meta={"item": {"tags": part}}, headers={"a": "b"}),
    "cb_kwargs": lambda part: Request(URL, cb_kwargs={"tags": part}),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_an_output_is_held_by_a_reference_to_it_or_to_any_part(wrap):
    part, whole = [], wrap([])
    boxes = [wrap([])], [wrap(part)], [whole]
    assert [are_held(box) for box in boxes] == [False, True, True]


def test_a_copy_and_its_original_do_not_hold_each_other():
    box = [{"tags": []}]
    box.append({**box[0]})
    assert not are_held(box)


def test_a_shallow_look_sees_a_requests_meta_but_not_what_is_in_it():
    part = []
    box = [Request(URL, meta={"tags": part})]
    assert not are_held(box, is_deep=False)
    meta = box[0].meta
    assert are_held(box, is_deep=False)
    assert meta["tags"] is part


class Follows(CrawlSpider):
    name = "follows"
    rules = (Rule(LinkExtractor(), process_request="keep_one"),)

    def keep_one(self, request, response):
        if request.url.endswith("kept"):
            self.kept = request
        return request

    def parse_start_url(self, response):
        yield Request(URL)
        request = Request(URL, meta={"rule": 0})
        yield request


def test_only_scrapys_own_hold_on_what_it_passes_on_is_left_out():
    spider = Follows.from_crawler(Crawler(Follows))
    body = b"<a href=free>1</a><a href=kept>2</a>"
    response = HtmlResponse(URL, body=body, request=Request(URL))
    outputs = without_loop(
        spider.parse_with_rules(response, spider.parse_start_url, {}), pytest.fail
    )
    held = []
    for _ in range(4):
        box = [next(outputs)]
        held.append(are_held(box, relayed_by=outputs))
    assert held == [False, True, False, True]
