"""An effect outside the process happens once, and on the reactor unless it is vouched for."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from tests.crawling import beside_stock, like_stock
from tests.exactness.cases import REACTOR, WORKER, final, places_of
from tests.exactness.spiders.effects import Effects, Validates

RUNS = 4
APPENDING = ["file", "file_after_a_yield", "swallowed", "program", "thread"]
ACTING = [*APPENDING, "folder", "database", "socket", "library", "left_over"]
ACTING += ["temporary_file", "temporary_folder", "reads"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ours")


@pytest.fixture(scope="module")
def crawls(site, folder, tmp_path_factory):
    stock = {"folder": str(tmp_path_factory.mktemp("stock"))}
    return beside_stock(Effects, "auto", stock, start_urls=site.pages(2), folder=str(folder))


def test_the_whole_output_is_stocks(crawls):
    stock, ours = crawls
    assert ours.output() == stock.output()
    assert not ours.errors


@pytest.mark.parametrize("case", ACTING)
def test_a_callback_that_acts_runs_on_the_reactor_and_is_offered_in_worker(crawls, case):
    assert places_of(crawls, case) == REACTOR
    (line,) = (each for each in crawls[1].said() if each.startswith(f"Effects.case_{case} "))
    assert "Mark it @in_worker" in line


@pytest.mark.parametrize("case", [*APPENDING, "vouched"])
def test_a_file_is_written_once_for_each_page(crawls, folder, case):
    assert (folder / case).read_text() == "x" * RUNS


def test_other_effects_happen_once_for_each_page(crawls, folder, site):
    assert len(list((folder / "folders").iterdir())) == RUNS
    assert len(list(folder.glob("left*"))) == RUNS
    assert gzip.decompress((folder / "library.gz").read_bytes()) == b"x" * RUNS
    assert site.hits.count(f"/page/0?from={folder.name}") == RUNS
    with closing(sqlite3.connect(folder / "pages.db")) as database:
        assert database.execute("select count(*) from pages").fetchone() == (RUNS,)


@pytest.mark.parametrize("case", ["vouched", "vouched_thread"])
def test_in_worker_vouches_for_effects_and_for_threads_that_outlive_it(crawls, case):
    assert places_of(crawls, case) == WORKER


def test_no_copy_of_an_object_runs_its_finaliser(crawls, folder):
    assert places_of(crawls, "finaliser") == REACTOR
    assert final(crawls, "released") is False
    assert not (folder / "released").exists() or (folder / "released").read_text() == "x"


def test_a_schema_that_lxml_reads_from_a_path_pins_its_callback_in_a_fresh_worker(site, tmp_path):
    (path := tmp_path / "price.dtd").write_text("<!ELEMENT price EMPTY>")
    ours = like_stock(Validates, "auto", start_urls=site.pages(2), path=str(path), FORKS=False)
    assert [each["is_valid"] for each in ours.items] == [True, True]
    assert ours.places() == REACTOR and ours.said("may use a file through lxml")
