"""A value travels only if its copy acts as it does."""

import os

import pytest

from tests.crawling import beside_stock
from tests.exactness.cases import REACTOR, WORKER, final, places_of, values_of
from tests.exactness.spiders.copies import MARKERS, Copies

RECEIPTS = """
class Receipt:
    note = None

    def __reduce__(self):
        return Receipt, ()


class Voucher:
    def __reduce__(self):
        return Voucher, (), {"note": self.note}
"""


@pytest.fixture(scope="module")
def crawls(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    (folder / "receipts.py").write_text(RECEIPTS)
    (record := folder / "receipts-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: receipts\nVersion: 1.0\n")
    (record / "RECORD").write_text("receipts.py,,\n")
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", ".")])
    env = {"PYTHONPATH": path, "PYTHONHASHSEED": "random"}
    return beside_stock(Copies, "auto", start_urls=site.pages(1), env=env)


@pytest.mark.parametrize("case", ["subclasses_sent", "subclasses_yielded"])
def test_a_subclass_of_a_builtin_is_copied_without_its_own_methods(crawls, case):
    assert places_of(crawls, case) == WORKER


@pytest.mark.parametrize(
    ("case", "value"),
    [
        ("markers_carried", list(MARKERS)),
        ("markers_in_state", list(MARKERS)),
        ("markers_yielded", list(MARKERS)),
        ("markers_passed_on", list(MARKERS)),
        ("markers_in_a_row", list(MARKERS)[:7]),
        ("literals", [True, True]),
        ("nan", [True, True, False]),
        ("set_sent", [True, True]),
        ("set_for_membership", [True, ["b"]]),
        ("faithful_library", "kept"),
    ],
)
def test_identity_order_and_contents_survive_the_trip(crawls, case, value):
    assert places_of(crawls, case) == WORKER
    assert values_of(crawls[1], case) == [value]


@pytest.mark.parametrize(("case", "name"), [("set_edited", "edited"), ("set_in_a_table", "group")])
def test_a_set_that_a_worker_edits_ends_in_the_same_order(crawls, case, name):
    assert places_of(crawls, case) == WORKER
    assert len(final(crawls, name)) == 4


def test_a_set_that_a_worker_makes_keeps_its_order(crawls):
    assert places_of(crawls, "sparse_set_yielded")
    assert places_of(crawls, "set_yielded") == WORKER


@pytest.mark.parametrize(
    "case",
    [
        *("marker_in_a_table", "set_popped", "set_subtracted", "set_read_after_an_edit"),
        *("lossy_library", "marker_from_a_table"),
    ],
)
def test_where_a_copy_would_differ_the_page_stays(crawls, case):
    assert places_of(crawls, case) == REACTOR
