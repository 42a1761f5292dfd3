import pytest
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.spidermiddlewares.referer import RefererMiddleware

from scrapy_offparse._compat import referring

HOSTS = ("https://a.test", "http://a.test", "https://b.test:8443", "ftp://a.test")


def requests():
    for url in (host + path for path in ("", "/", "/x?y#z", "?q=/") for host in HOSTS):
        yield Request(url)
        yield Request(url, headers={"Referer": "mine"})
        yield Request(url, meta={"referrer_policy": "origin"})


@pytest.mark.parametrize("page", ["https://u:p@a.test:443/p#f", "http://a.test/", "file:///p"])
@pytest.mark.parametrize("headers", [{}, {"Referrer-Policy": "same-origin"}])
def test_each_request_gets_scrapys_referrer(page, headers):
    middleware, response = RefererMiddleware(Settings()), Response(page, headers=headers)
    stock, ours = middleware.get_processed_request, referring.step_of(middleware)
    assert ours != stock
    got = [[dict(step(each, response).headers) for each in requests()] for step in (stock, ours)]
    assert got[0] == got[1]


def test_another_policy_is_left_to_scrapy():
    middleware = RefererMiddleware(Settings({"REFERRER_POLICY": "origin"}))
    assert referring.step_of(middleware) == middleware.get_processed_request
