import random

import pytest
from lxml import etree
from scrapy import Request
from scrapy.http import JsonRequest
from scrapy.utils.request import fingerprint

from scrapy_offparse._links.rows import Tabulator
from scrapy_offparse._links.urls import host_if_canonical
from scrapy_offparse._recording import Recording
from scrapy_offparse._workers.wire.pickling import pack, unpack

URL = "http://a.test/a?b=1&a=2"
TEXT = etree.fromstring("<a>text</a>").xpath("string()")
ROWS = [
    {},
    {"url": URL + "#part"},
    {"priority": 1},
    {"priority": True},
    {"dont_filter": True},
    {"method": "POST"},
    {"method": "POST", "body": b"a"},
    {"encoding": "cp1252", "url": "http://b.test/é?é"},
    {"meta": {"rule": 0, "link_text": TEXT}},
    {"meta": {"link_text": "text", "rule": 1.0}},
]
OBJECTS = [
    {"headers": {"A": "b"}},
    {"cookies": {"a": "b"}},
    {"cb_kwargs": {"a": 1}},
    {"flags": ["a"]},
    {"meta": {"item": {}}},
    {"meta": {1: 2}},
]


def described(request):
    values = [getattr(request, name) for name in request.attributes]
    kinds = list(map(type, request.meta.values()))
    return type(request), repr(values), kinds, fingerprint(request)


@pytest.fixture
def cross(here):
    def restored(outputs, sent=()):
        rest, rows, _ = Tabulator().tabulate(outputs, sent, fingerprints=True)
        rest, rows = unpack(here, pack(here, (rest, rows)).data)[0]
        recording = Recording(rest)
        rows.restore(recording, fingerprints=True)
        return set(recording.rows), list(recording.play())

    return restored


def test_plain_requests_go_as_rows_and_all_come_back_the_same(cross, here):
    requests = [Request(**{"url": URL, **options}) for options in ROWS + OBJECTS]
    requests += [JsonRequest(URL), Request(URL, here.owners["self"].parse)]
    rows, (*copies, item) = cross([*requests, {"a": 1}])
    assert rows == {*range(len(ROWS)), len(requests) - 1}
    assert list(map(described, copies)) == list(map(described, requests))
    assert item == {"a": 1}


def test_a_request_that_is_held_elsewhere_is_no_row(cross):
    sent, own = Request(URL), Request(URL)
    assert cross([sent, own], sent={id(sent)})[0] == {1}
    assert cross([sent, own], sent=None)[0] == set()


def test_a_fingerprint_is_that_of_the_request_as_it_is_now(cross):
    request = Request(URL)
    fingerprint(request)
    request.method = "HEAD"
    (copy,) = cross([request])[1]
    assert fingerprint(copy) == fingerprint(Request(URL, method="HEAD"))


def test_the_short_way_to_a_fingerprint_gives_scrapys(cross):
    rng = random.Random(0)
    origins = [
        "http://a.test",
        "https://a.test:443",
        "http://a.test:80",
        "http://a.test.",
        "http://0x7f.1",
    ]
    origins += [
        "http://a.test:0",
        "http://a.test:08",
        "https://xn--a.test",
        "http://127.0.0.1:8000",
    ]
    parts = [*"///aZ9_-.", "..", "?a=1", "?a=", "&b=2", "?B=.", "#a", "%41", "~", "é", "+"]
    urls = [
        f"{rng.choice(origins)}/{''.join(rng.choices(parts, k=rng.randrange(6)))}"
        for _ in range(3000)
    ]
    assert sum(bool(host_if_canonical(url)) for url in urls) > 300
    copies = cross(list(map(Request, urls)))[1]
    assert list(map(fingerprint, copies)) == [fingerprint(Request(url)) for url in urls]
