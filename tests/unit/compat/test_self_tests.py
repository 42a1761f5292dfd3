"""The self-tests that need a running engine are covered by tests/test_scrapy_names.py."""

import logging

import pytest
import scrapy

from scrapy_offparse._compat import http, parts, requests, runtime, spiders
from scrapy_offparse._links import quick


@pytest.mark.parametrize(
    "part", [http, requests, runtime, spiders, quick], ids=lambda m: m.__name__
)
def test_the_installed_versions_pass_in_silence(part, caplog):
    with caplog.at_level(logging.DEBUG):
        assert part.self_test() is True
    assert not caplog.records


@pytest.mark.parametrize("failing", [lambda: False, lambda: object()._gone])
def test_a_failure_is_one_warning_with_the_versions(failing, caplog):
    assert not parts.passes("Juggling", lambda: True, failing, failing)
    (warning,) = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert warning.startswith("Juggling is switched off")
    assert f"Scrapy {scrapy.__version__}" in warning and "lxml" in warning


def test_made_requests_share_nothing():
    make = requests.maker(scrapy.Request("data:,", priority=2))
    first, second = make("http://a.test/", {"a": 1}), make("http://a.test/", None)
    first.headers["A"], first.cookies["b"], first.cb_kwargs["c"] = "123"
    first.flags.append("d")
    built = scrapy.Request("http://a.test/", priority=2)
    assert {**second.to_dict(), "id": 0} == {**built.to_dict(), "id": 0}
    assert requests.shape(second) and not requests.shape(first)


def test_an_assigned_field_of_a_response_is_named():
    page = scrapy.http.HtmlResponse("http://a.test/", body=b'{"a": 1}')
    fields = http.response_fields(page)
    assert page.selector is not None and page.json() == {"a": 1}
    assert http.changed_field(page, fields) is None
    page.status = 404
    assert http.changed_field(page, fields) == "status"
