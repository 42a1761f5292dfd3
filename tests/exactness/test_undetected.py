"""Limits that docs/staying.md lists under "What can't be detected" are real.

These are for fresh interpreters with the checks off, which is when the most gets through.
"""

import pytest

from tests.crawling import beside_stock
from tests.exactness import installed
from tests.exactness.cases import WORKER, items_of, values_of
from tests.exactness.spiders.undetected import Undetected

TILLS = "import functools\nbasket = functools.lru_cache(8)(lambda name: [])\n"


@pytest.fixture(scope="module")
def crawls(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undetected")
    for name in ("stock", "ours"):
        (folder / name).write_text("original")
    return beside_stock(
        Undetected,
        "auto",
        {"file": str(folder / "stock")},
        file=str(folder / "ours"),
        start_urls=site.pages(1),
        OFFPARSE_WORKERS=1,
        FORKS=False,
        env=installed.install(folder, {"tills": TILLS}),
    )


def stocks_and_ours(crawls, case):
    assert crawls[1].places(items_of(crawls[1], case)) == WORKER
    return tuple(values_of(result, case)[-1] for result in crawls)


def test_an_edit_to_what_a_librarys_bounded_cache_holds(crawls):
    assert stocks_and_ours(crawls, "bounded_cache") == (["added"], [])


def test_but_not_a_file_that_a_pipeline_rewrites_while_a_callback_reads_it(crawls):
    assert [values_of(each, "rewritten_file")[-1] for each in crawls] == ["rewritten"] * 2


def test_the_order_of_a_set_of_strings(crawls):
    assert stocks_and_ours(crawls, "set_order") == (True, False)


def test_the_identity_of_the_process_and_thread(crawls):
    assert stocks_and_ours(crawls, "identity") == (True, False)
