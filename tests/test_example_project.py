"""The commands in example_project/README.md."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

PROJECT = Path(__file__).parent.parent / "example_project"


def scrapy(*args, status=0):
    # Workers inherit the pipes, so one that outlived the crawl would make this time out.
    done = subprocess.run(
        [sys.executable, "-m", "scrapy", *args],
        cwd=PROJECT,
        env={**os.environ, "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": ""},
        capture_output=True,
        encoding="utf-8",
        timeout=180,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def crawl_with_log(*args):
    with TemporaryDirectory() as folder:
        database = Path(folder, "items.sqlite")
        done = scrapy("crawl", *args, "-o", "-:jsonlines", "-s", f"SQLITE_DATABASE={database}")
        with closing(sqlite3.connect(database)) as connection:
            stored = [json.loads(data) for (data,) in connection.execute("SELECT data FROM items")]
    lines = sorted(done.stdout.splitlines())
    assert sorted(json.dumps(item, ensure_ascii=False) for item in stored) == lines
    assert not re.search(r"ERROR|WARNING", done.stderr), done.stderr
    stats = {name: int(n) for name, n in re.findall(r"'(offparse/.*)': (\d+)", done.stderr)}
    return lines, stats, done.stderr


def crawl(*args):
    return crawl_with_log(*args)[:2]


def totals(log):
    """The ratings spider's counter and seen-set, and the duplicates that Scrapy counted."""
    (counted,) = re.findall(r"Read (\d+) reviews of (\d+) products", log)
    (duplicates,) = re.findall(r"'dupefilter/filtered': (\d+)", log)
    return (*map(int, counted), int(duplicates))


@pytest.fixture(scope="module")
def stock_ratings():
    ratings, stats, log = crawl_with_log("ratings", "-s", "OFFPARSE_ENABLED=False")
    assert len(ratings) == 300
    assert totals(log)[:2] == (sum(json.loads(line)["reviews"] for line in ratings), 300)
    assert not stats
    return ratings, totals(log)


@pytest.mark.parametrize("file", ["spiders/ratings.py", "middlewares.py", "pipelines.py"])
def test_the_demo_imports_nothing_of_ours(file):
    assert "offparse" not in (PROJECT / "example" / file).read_text("utf-8")


def test_items_are_stamped_and_cleaned(stock_ratings):
    items = [json.loads(line) for line in stock_ratings[0]]
    assert {item["site"] for item in items} == {"shop.example"}
    assert all(re.fullmatch(r"\w+( \w+)+", item["name"]) for item in items)


def test_ratings_gives_stock_items_and_totals_with_the_two_settings_alone(stock_ratings):
    ratings, stats, log = crawl_with_log("ratings")
    assert (ratings, totals(log)) == stock_ratings
    # Where each one runs depends on measured cost, and so on the machine.
    assert sum(stats.get(f"offparse/callbacks/{at}", 0) for at in ("process", "reactor")) >= 300


def test_ratings_keeps_its_counter_and_seen_set_exact_in_worker_processes(stock_ratings):
    ratings, stats, log = crawl_with_log("ratings", "-s", "OFFPARSE_MIN_SIZE=0")
    assert (ratings, totals(log)) == stock_ratings
    assert stats["offparse/callbacks/process"] >= 250


@pytest.fixture(scope="module")
def stock_products():
    products, stats = crawl("catalog", "-s", "OFFPARSE_ENABLED=False")
    assert len(products) == 300
    assert not stats
    return products


def test_catalog_gives_stock_items_from_trees_built_in_threads(stock_products):
    products, stats = crawl("catalog", "-s", "OFFPARSE_POOL=thread", "-s", "OFFPARSE_MIN_SIZE=0")
    assert products == stock_products
    assert stats["offparse/trees/built"] >= 300


@pytest.mark.parametrize("pool", ["process", "auto"])
def test_catalog_gives_stock_items_from_worker_processes(stock_products, pool):
    products, stats = crawl("catalog", "-s", f"OFFPARSE_POOL={pool}", "-s", "OFFPARSE_MIN_SIZE=0")
    assert products == stock_products
    assert stats["offparse/callbacks/process"] >= 250


def test_products_that_are_fetched_twice_are_dropped(stock_products):
    unfiltered = "DUPEFILTER_CLASS=scrapy.dupefilters.BaseDupeFilter"
    products, stats, log = crawl_with_log("catalog", "-s", unfiltered, "-s", "OFFPARSE_MIN_SIZE=0")
    assert products == stock_products
    # The home page features 20 products that the departments list too.
    assert "'item_dropped_count': 20," in log
    assert stats["offparse/callbacks/process"] >= 250


def test_a_trial_of_catalog_finds_the_same_output(tmp_path):
    database = tmp_path / "items.sqlite"
    args = ["catalog", "--pages", "20", "--json", "-s", f"SQLITE_DATABASE={database}"]
    result = json.loads(scrapy("offparse", *args).stdout)

    assert not database.exists()
    assert result["pages"] == 20
    assert result["differences"] == result["varying_fields"] == result["notes"] == []
    assert all(run["laps"] == 1 for run in result["runs"].values())
    products = next(c for c in result["callbacks"] if c["callback"].endswith(".parse_product"))
    assert products["calls"] == result["compared"]["items"] > 0
    assert products["process_pool"]["process"] > 0
    assert not any("ADDONS" in line or "OffloadSpider" in line for line in result["paste"])
    manual = (PROJECT.parent / "docs" / "trial.md").read_text("utf-8")
    keys = [*result, *result["runs"]["stock"], *products, *result["verdict"]]
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_site_follows_links_from_the_given_url_as_stock_does():
    args = ["site", "-a", "url=http://shop.example/garden/1", "-s", "DEPTH_LIMIT=1"]
    args += ["-s", "DOWNLOAD_DELAY=0", "-s", "AUTOTHROTTLE_ENABLED=False"]
    stock, _ = crawl(*args, "-s", "OFFPARSE_ENABLED=False")
    pages, stats = crawl(*args, "-s", "OFFPARSE_MIN_SIZE=0")

    assert len(pages) > 150
    assert pages == stock
    # The first pages are checked, or conflict over the SQLite writer's batch.
    assert stats["offparse/callbacks/process"] > 50


def test_site_without_a_url_says_what_to_pass():
    done = scrapy("crawl", "site", status=1)
    assert "scrapy crawl site -a url=" in done.stderr


def test_spiders_load_without_scrapy_redis():
    script = (
        "import sys; sys.modules['scrapy_redis'] = None; "
        "from scrapy.cmdline import execute; execute(['scrapy', 'list'])"
    )
    listed = subprocess.check_output([sys.executable, "-c", script], cwd=PROJECT, text=True)
    assert listed.split() == ["catalog", "ratings", "shared", "site"]
