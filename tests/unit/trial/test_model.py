from collections import defaultdict

from scrapy_offparse._trial.model import DROPPED, Crawled, PageOutput, compare

A, B = {"url": "a"}, {"url": "b"}
KEPT, GONE = {"n": "1"}, {DROPPED: "seen"}


def run(kind, *pages):
    outputs = (defaultdict(list, {kind: page}) for page in pages)
    return Crawled({n: PageOutput(f"page {n}", "parse", each) for n, each in enumerate(outputs)})


def differing(stock, pool):
    return [(each.url, each.kind, each.position, each.field) for each in compare(stock, pool)]


def test_a_request_that_is_missing_or_extra_is_a_difference():
    fewer, more = run("request", [A], []), run("request", [A], [B])
    assert differing(more, fewer) == differing(fewer, more) == [("page 1", "request", 1, None)]


def test_a_changed_field_is_named():
    assert differing(run("item", [A, A]), run("item", [A, B])) == [("page 0", "item", 2, "url")]


def test_a_missing_page_is_a_difference():
    assert differing(run("item", [], []), run("item", [])) == [("page 1", "page", None, None)]


def test_either_of_two_equal_items_may_be_dropped_but_one_must_be():
    assert not differing(run("item", [KEPT], [GONE]), run("item", [GONE], [KEPT]))
    assert differing(run("item", [KEPT], [GONE]), run("item", [KEPT], [KEPT]))
