import threading

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse
from twisted.internet.error import ConnectError

from scrapy_offparse._trial.tape import PARENT, Exchange, Tape

URL = "http://127.0.0.1/"


class Rendered(HtmlResponse):
    pass


def test_a_recorded_response_is_as_it_was_downloaded():
    request = Request(URL, meta={"download_latency": 0.5})
    response = Rendered(URL, body=b"\xe9", encoding="cp1251", headers={"A": "1"}, request=request)
    response.title, response.browser = "Shop", threading.Lock()
    exchange = Exchange.of(request, response, False)
    response.headers["A"] = "changed by a middleware"
    response.flags.append("changed")

    response = exchange.play(again := Request(URL))

    assert (type(response), response.text, response.title) == (Rendered, "\u0439", "Shop")
    assert (response.headers["A"], response.flags) == (b"1", [])
    assert response.request is response.browser is None
    assert again.meta == {"download_latency": 0.5}


def test_a_response_of_a_class_that_does_not_pickle_comes_back_as_its_base():
    class Local(HtmlResponse):
        pass

    request, response = Request(URL), Local(URL, body=b"<p>a")
    response.extra = 1
    played = Exchange.of(request, response, False).play(request)

    assert (type(played), played.css("p::text").get()) == (HtmlResponse, "a")


@pytest.mark.parametrize("error", [ConnectError(111, "refused"), ValueError("bad", 1)])
def test_a_failed_download_fails_again_in_the_same_words(error):
    with pytest.raises(type(error)) as raised:
        Exchange.of(Request(URL), error, False).play(Request(URL))
    assert str(raised.value) == str(error)


def test_a_request_is_matched_though_its_parent_or_its_url_has_changed():
    def link(path, parent):
        return Request(URL + path, meta={PARENT: parent})

    tape = Tape()
    assert [tape.add(link(path, 7)) for path in ("a", "b", "c?at=1")] == [0, 1, 2]

    claims = (link("b", 7), link("a", 8), link("c?at=2", 7), link("d", 7), link("b", 7))
    assert list(map(tape.claim, claims)) == [1, 0, 2, -1, -1]
