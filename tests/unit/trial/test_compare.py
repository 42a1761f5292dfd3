from scrapy_offparse._trial.compare import Variation, compare
from scrapy_offparse._trial.model import DROPPED, FlatOutput, RecordedPage, Replayed

A, B = (FlatOutput("request", {"url": url}, url.encode()) for url in "ab")
KEPT, GONE = FlatOutput("item", {"n": "1"}), FlatOutput("item", {DROPPED: "seen"})


def run(*pages, scheduled=(b"a", b"b")):
    numbered = {
        number: RecordedPage("url", "parse", outputs) for number, outputs in enumerate(pages)
    }
    return Replayed(numbered, scheduled=set(scheduled))


def differing(stock, pool):
    return {(each.page, each.position) for each in compare(stock, pool, Variation())}


def test_a_sifted_duplicate_is_no_difference():
    assert not differing(run([A], [A, B, KEPT]), run([A], [B, KEPT]))


def test_a_request_that_never_reached_the_queue_is_one():
    assert differing(run([A], [A, B]), run([A], [A], scheduled=[b"a"])) == {(1, 2)}


def test_so_is_an_extra_request():
    assert differing(run([A]), run([A, B])) == {(0, 2)}


def test_either_of_two_equal_items_may_be_dropped_but_one_must_be():
    assert not differing(run([KEPT], [GONE]), run([GONE], [KEPT]))
    assert differing(run([KEPT], [GONE]), run([KEPT], [KEPT])) == {(1, 1)}
