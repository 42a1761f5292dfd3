"""Each limit that docs/pools.md lists under "What can't be detected" is real."""

import os

import pytest

from tests.crawling import beside_stock
from tests.exactness.cases import WORKER, items_of, values_of
from tests.exactness.spiders.undetected import Undetected

RECEIPTS = """
class Receipt:
    note = None

    def __reduce__(self):
        return Receipt, ()
"""


@pytest.fixture(scope="module")
def crawls(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undetected")
    (folder / "receipts.py").write_text(RECEIPTS)
    (record := folder / "receipts-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: receipts\nVersion: 1.0\n")
    (record / "RECORD").write_text("receipts.py,,\n")
    for name in ("stock", "ours"):
        (folder / name).write_text("original")
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", ".")])
    return beside_stock(
        Undetected,
        "auto",
        {"file": str(folder / "stock")},
        file=str(folder / "ours"),
        start_urls=site.pages(1),
        OFFPARSE_WORKERS=1,
        env={"PYTHONPATH": path, "PYTHONHASHSEED": "random"},
    )


def stocks_and_ours(crawls, case):
    assert crawls[1].places(items_of(crawls[1], case)) == WORKER
    return tuple(values_of(result, case)[-1] for result in crawls)


def test_state_inside_a_library(crawls):
    assert stocks_and_ours(crawls, "library_state") == ("text/x-price-list", None)


def test_a_librarys_object_whose_pickling_drops_part_of_it(crawls):
    assert stocks_and_ours(crawls, "lossy_pickling") == ("kept", None)


def test_a_file_that_a_pipeline_rewrites_while_a_callback_reads_it(crawls):
    assert stocks_and_ours(crawls, "rewritten_file") == ("rewritten", "original")


def test_the_order_of_a_set_of_strings(crawls):
    assert stocks_and_ours(crawls, "set_order") == (True, False)


def test_reading_after_a_yield_what_a_middleware_did_with_that_output(crawls):
    assert stocks_and_ours(crawls, "read_after_yield") == (True, False)


def test_edits_to_the_tree_that_a_middleware_reads(crawls):
    assert stocks_and_ours(crawls, "edited_tree") == (None, "Buy now")


def test_the_identity_of_the_process_and_thread(crawls):
    assert stocks_and_ours(crawls, "identity") == (True, False)
