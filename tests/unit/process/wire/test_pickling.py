import dataclasses
import json
import threading
from types import SimpleNamespace

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse

from scrapy_offparse._process.wire.pickling import CannotTravel, Known, dump, pack, unpack
from scrapy_offparse._state.refusal import NeedsReactor, refusals


@pytest.fixture
def cross(here, there):
    return lambda value, **options: unpack(there, pack(here, value, **options).data)[0]


def test_the_spider_and_its_methods_become_the_other_sides(cross, here, there):
    spider = here.spider
    request = Request("http://a.test/", spider.renamed, errback=spider.parse, headers={"A": "b"})
    request.meta.update(spider=spider, settings=spider.crawler.settings)
    copy = cross(request)
    assert (copy.callback, copy.errback) == (there.spider.renamed, there.spider.parse)
    assert copy.meta["spider"] is there.spider
    assert copy.meta["settings"] is there.spider.crawler.settings
    assert copy.headers["a"] == b"b"


def test_a_function_goes_with_its_present_closure_and_defaults(cross):
    count = 0

    def step(by=1):
        nonlocal count
        count += by
        return step

    step()
    step.__defaults__ = (10,)
    copy, read = cross([step, lambda: count])
    assert copy() is copy
    assert (read(), count) == (11, 1)


def test_library_code_and_sentinels_keep_their_identity(cross):
    for value in (json.loads, json, Request, dataclasses.MISSING, type(lambda: 0)):
        assert cross(value) is value


def test_what_was_lent_comes_back_as_the_original(here, there):
    inner = [1]
    parcel = pack(here, {"inner": inner})
    borrowed, received = unpack(there, parcel.data)
    ours, theirs, referred = Known(), Known(), set()
    ours.add("loan", parcel.objects)
    theirs.add("loan", received.objects)
    answer = pack(there, [borrowed["inner"], [1]], theirs, referred=referred)
    same, equal = unpack(here, answer.data, ours)[0]
    assert same is inner and equal is not inner
    assert referred == {id(borrowed["inner"])}


def test_what_is_tied_to_a_process_or_a_page_has_no_pickle(here):
    page = HtmlResponse("http://a.test/", body=b"<p>a", encoding="utf-8")
    with open(__file__) as file:
        for value in (threading.Lock(), file, page, page.selector.root, (n for n in "a")):
            assert dump(here, [value]) is None
    assert dump(here, [page.url])


class Finalised:
    def __del__(self):
        pass


class Forgetful:
    def __getstate__(self):
        return {}


@pytest.mark.parametrize(("cls", "reason"), [(Finalised, "__del__"), (Forgetful, "its own way")])
def test_an_inexact_copy_is_refused_on_request(cross, cls, reason):
    assert type(cross(cls())) is cls
    with pytest.raises(CannotTravel, match=reason):
        cross(cls(), exact=True)


def test_a_function_that_is_objected_to_stops_only_the_job_that_calls_it(cross):
    stub = cross(lambda: 1, vetting=SimpleNamespace(of_function=lambda _: "opens a shell"))
    with pytest.raises(NeedsReactor, match="opens a shell"):
        stub()
    refusals.clear()


def test_a_library_that_is_objected_to_does_not_travel(cross):
    with pytest.raises(CannotTravel, match="uses json"):
        cross(json.loads, vetting=SimpleNamespace(of_library=lambda name: f"uses {name}"))
