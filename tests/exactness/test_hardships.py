"""A machine that denies threads, memory or time costs no page, and what goes wrong is named."""

import os
import re
import time

import pytest
import scrapy

from scrapy_offparse._compat import runtime
from tests.crawling import Crawl, as_options, beside_stock, crawl, python, settings_for, wait_until
from tests.exactness.cases import REACTOR, WORKER, places_of, posix_only
from tests.exactness.spiders.faults import (
    Capped,
    Closes,
    Held,
    Inheriting,
    Plain,
    Threadless,
    Unsendable,
)
from tests.spiders.common import Titles

TAGS = """
def tag(text):
    return eval("text.upper()")
"""


def pages_of(result):
    return sorted(item["page"] for item in result.items)


def with_path(folder):
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", ".")])}


@pytest.mark.parametrize("pool", ["thread", "auto"])
def test_without_threads_everything_runs_on_the_reactor(site, pool):
    ours = crawl(Threadless, pool, start_urls=site.pages(8))
    assert pages_of(ours) == list(range(8))
    assert ours.places() == REACTOR
    assert len(ours.said("can't start", "WARNING")) == 1, ours.said()


class OnAnUnknownPython(Titles):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        runtime.self_test = bool


@pytest.mark.parametrize("pool", ["process", "auto"])
def test_a_failed_self_test_of_the_pool_keeps_all_pages_on_the_reactor(site, pool):
    ours = crawl(OnAnUnknownPython, pool, start_urls=site.pages(8))
    assert (pages_of(ours), ours.places()) == (list(range(8)), REACTOR)
    assert len(ours.said("The process pool is switched off", "WARNING")) == 1


@posix_only("needs RLIMIT_AS")
def test_under_a_tight_cap_on_addresses_no_pool_is_tried(site):
    ours = crawl(Capped, "auto", start_urls=site.pages(8, kb=30))
    assert pages_of(ours) == list(range(8))
    assert ours.places() == REACTOR
    assert len(ours.said("capped too tightly", "WARNING")) == 1
    assert not ours.stats["offparse/workers/started"]


@posix_only("needs SIGSTOP")
def test_time_in_which_everything_was_stopped_does_not_count(site, tmp_path):
    options = {"start_urls": site.pages(6), "folder": str(tmp_path), "OFFPARSE_TIMEOUT": 2.5}
    with Crawl(Held, "process", OFFPARSE_WORKERS=1, **options) as running:
        wait_until(lambda: list(tmp_path.glob("running-*")))
        family = [running.process, *running.process.children()]
        try:
            for process in family:
                process.suspend()
            (tmp_path / "go").touch()
            time.sleep(3)
        finally:
            for process in family:
                process.resume()
        ours = running.result()
    assert not ours.errors
    assert pages_of(ours) == list(range(6))
    assert ours.places() == WORKER
    assert ours.stats["offparse/workers/started"] == 1


def test_a_worker_that_never_gets_ready_holds_no_page_for_good(site, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\nif '-c' in sys.orig_argv:\n    time.sleep(100)\n"
    )
    ours = crawl(Plain, "auto", start_urls=site.pages(4), env=with_path(tmp_path), FORKS=False)
    assert pages_of(ours) == list(range(4))
    assert ours.places() == REACTOR


def test_close_spider_stops_the_crawl_within_stocks_limits(site):
    at_once = 4
    options = {"CONCURRENT_REQUESTS": at_once, "OFFPARSE_WORKERS": 1}
    if scrapy.version_info < (2, 19):
        # Older Scrapy waits 0.1 s before a callback, and only this limits what it fetches by then.
        options["SCRAPER_SLOT_MAX_ACTIVE_SIZE"] = at_once * 1024
    ours = crawl(Closes, "auto", start_urls=site.pages(100), **options)
    assert ours.stats["finish_reason"] == "enough"
    assert ours.places() == WORKER
    after = [item for item in ours.items if item["page"] > 10]
    assert len(after) <= 3 * at_once


@pytest.fixture(scope="module")
def inheriting(site, tmp_path_factory):
    target = tmp_path_factory.mktemp("target")
    for name in ("pricetags", "shelftags"):
        (target / f"{name}.py").write_text(TAGS)
    (record := target / "pricetags-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: pricetags\nVersion: 1.0\n")
    (record / "RECORD").write_text("pricetags.py,,\n")
    options = {"start_urls": site.pages(2), "env": with_path(target), "OFFPARSE_WORKERS": 1}
    return beside_stock(Inheriting, "process", **options)


def test_a_library_on_pythonpath_is_not_the_users_code(inheriting):
    assert places_of(inheriting, "installed") == WORKER
    assert places_of(inheriting, "checked_out") == REACTOR


def test_a_value_that_cannot_come_back_is_named_by_field_and_type(inheriting):
    assert places_of(inheriting, "unpicklable") == REACTOR
    assert inheriting[1].said("HtmlElement in the field ['value']['parts'][1]")


def test_a_memoryview_does_not_come_back_as_bytes(inheriting):
    assert places_of(inheriting, "memoryview") == REACTOR


def test_an_error_that_sends_a_job_home_has_its_traceback_in_the_debug_log(site):
    crawls = beside_stock(Unsendable, "process", start_urls=site.pages(1), LOG_LEVEL="DEBUG")
    errors = {
        "carried": "cannot pickle '_thread.lock' object",
        "looked_up": "missing 1 required positional argument: 'code'",
        "yielded": "cannot pickle 'HtmlElement' object",
    }
    entries = re.split(r"\n(?=\d{4}-)", crawls[1].stderr)
    tracebacks = [each for each in entries if "DEBUG" in each and "Traceback" in each]
    for case, error in errors.items():
        assert places_of(crawls, case) == REACTOR
        name = {"looked_up": "self.kept_late", "carried": "meta["}.get(case, f"case_{case}")
        assert any(name in each and error in each for each in tracebacks)


def test_a_setting_in_lower_case_gets_a_warning(site, tmp_path):
    (tmp_path / "shop_settings.py").write_text('offparse_pool = "process"\n')
    options = as_options(settings_for("thread", LOG_LEVEL="WARNING"))
    env = {**os.environ, **with_path(tmp_path), "SCRAPY_SETTINGS_MODULE": "shop_settings"}
    done = python("-m", "scrapy", "fetch", *options, *site.pages(1), env=env)
    assert "<title>Page 0" in done.stdout
    assert done.stderr.count("offparse_pool is not a setting") == 1
