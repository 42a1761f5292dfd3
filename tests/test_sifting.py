"""Requests that Scrapy would drop unseen are dropped sooner, with the same stats and log lines."""

import os
import re
import shutil

import pytest

from tests.crawling import IS_NEWER, REACTORS, SHIPPED, beside_stock, like_stock
from tests.spiders.links import (
    Costly,
    EditsItsExtractor,
    Following,
    HoldsAProxy,
    Hooked,
    Listening,
    Mapped,
    Partnered,
    PartneredLate,
    Patching,
    RaisesTwice,
    Rationed,
    Reruled,
    Ruled,
    RuledAtHome,
    RulesForEachSite,
    Steering,
    StopsFollowing,
    Unfiltered,
    Wrapping,
)
from tests.test_scrapy_names import INSTALLED, link_or_copy

PAGES = 12
# Which page is the first to find a link decides its depth, so the order has to be the same.
IN_TURN = {"WITNESS_REQUESTS": False, "CONCURRENT_REQUESTS": 1, "LOG_LEVEL": "DEBUG"}
OF_DROPS = ("dupefilters", "offsite", "urllength", "depth")


@pytest.fixture(scope="module")
def start(site):
    first = len(site.raw)
    for n in range(PAGES):
        hrefs = [f"/raw/{first + k}{mark}" for k in range(min(n + 2, PAGES)) for mark in ("", "#a")]
        # Loopback all the same, should the offsite filter let one through.
        hrefs += [f"http://127.0.0.{2 + k % 2}:9/{n}/{k}" for k in range(6)]
        hrefs.append(f"/raw/{first}#{'long' * 600}")
        links = "".join(f"<a href='{href}'>Link</a>" for href in hrefs)
        site.serve(f"<title>Page {n}</title>{links}".encode(), "text/html; charset=utf-8")
    return [f"{site.url}/raw/{first}"]


def compared(spider, pool="auto", place="process", **options):
    stock, ours = beside_stock(spider, pool, **IN_TURN, **options)
    assert ours.output() == stock.output()
    lines = [sorted(log for log in r.logs if log[0].endswith(OF_DROPS)) for r in (stock, ours)]
    assert lines[1] == lines[0] != []
    assert ours.places() == {place}
    return ours


@pytest.mark.parametrize("spider", [Ruled, Following, Unfiltered])
def test_duplicate_offsite_and_long_links_are_counted_as_under_stock(start, spider):
    ours = compared(spider, start_urls=start, DEPTH_STATS_VERBOSE=True)
    dropped = ours.stats["dupefilter/filtered"] + ours.stats["offsite/filtered"]
    assert ours.stats["offsite/domains"] == 2 and ours.stats["urllength/request_ignored_count"]
    assert dropped > ours.stats["offparse/requests/sifted"] > 0.8 * dropped
    assert ours.stats["offparse/requests/sifted"] > 0


def test_links_are_sifted_at_the_default_settings(start):
    folder, _, first = start[0].rpartition("/")
    last = f"{folder}/{int(first) + PAGES - 1}"  # which links to all, so no depth depends on order
    stock, ours = beside_stock(Costly, "auto", start_urls=[last] * 30, **SHIPPED)
    assert ours.output() == stock.output()
    assert ours.stats["offparse/callbacks/process"] and ours.stats["offparse/requests/sifted"]


def test_the_default_pool_sifts_the_links_of_small_pages(start):
    stock, ours = beside_stock(Ruled, "thread", start_urls=start, **{**IN_TURN, **SHIPPED})
    assert ours.output() == stock.output()
    assert ours.stats["offparse/trees/skipped/small"] >= PAGES
    assert ours.stats["offparse/requests/sifted"]


def test_a_crawl_spiders_links_are_sifted_when_its_callback_stays_on_the_reactor(start):
    ours = compared(RuledAtHome, place="reactor", start_urls=start, DEPTH_STATS_VERBOSE=True)
    dropped = ours.stats["dupefilter/filtered"] + ours.stats["offsite/filtered"]
    assert dropped > ours.stats["offparse/requests/sifted"] > 0.8 * dropped


def test_a_rules_hook_on_the_reactor_gets_every_request(start):
    ours = compared(Hooked, place="reactor", start_urls=start)
    assert ours.stats["user/Request"] > ours.stats["dupefilter/filtered"]
    assert not ours.stats["offparse/requests/sifted"]


def test_a_later_rules_hook_runs_after_the_earlier_requests_are_scheduled(start):
    ours = compared(Rationed, place="reactor", start_urls=start, **REACTORS["default"])
    assert ours.stats["user/fewest"] == 3 and not ours.stats["offparse/requests/sifted"]


def test_a_rule_that_is_added_between_two_pages_holds(start):
    ours = compared(Reruled, place="reactor", start_urls=start)
    # The first page's requests name their rule by its position, which is now the new one's.
    assert not {0, 1} & {item["page"] for item in ours.items}


@pytest.mark.parametrize("spider", [RulesForEachSite, EditsItsExtractor])
@pytest.mark.parametrize("options", [{}, SHIPPED], ids=["all", "shipped"])
def test_a_pages_links_are_those_of_the_rules_that_its_callback_left(site, spider, options):
    def links(n):
        return "".join(f"<a href='/page/{10 * n + k}?site={n}'>Link</a>" for k in range(3)) * 200

    urls = [site.serve(f"<title>Page {n}</title>{links(n)}".encode()) for n in range(8)]
    ours = like_stock(spider, "thread", start_urls=urls, **{"WITNESS_REQUESTS": False, **options})
    assert len(ours.items) == 8 * 3


def test_a_callback_may_end_the_following_of_its_own_page(start):
    ours = like_stock(StopsFollowing, "thread", start_urls=start, **SHIPPED)
    assert [item["page"] for item in ours.items] == [0]


@pytest.mark.skipif(not IS_NEWER, reason="it follows no links after an error")
def test_a_hooks_error_does_not_hide_the_callbacks(start):
    for result in beside_stock(RaisesTwice, "thread", start_urls=start, **SHIPPED):
        assert "ValueError: in the callback" in result.stderr
        assert "KeyError: 'in the hook'" in result.stderr


@pytest.mark.skipif(not IS_NEWER, reason="it reads allowed_domains once")
@pytest.mark.parametrize(
    ("spider", "pool", "place"),
    [
        (Partnered, "thread", "reactor"),
        (Partnered, "auto", "process"),
        (PartneredLate, "auto", "process"),
    ],
)
def test_a_pipeline_may_allow_a_domain_for_the_requests_after_its_item(site, spider, pool, place):
    partner = site.url.replace("127.0.0.1", "localhost")
    start = site.serve("".join(f"<a href='{partner}/page/{n}'>A</a>" for n in range(5)).encode())
    ours = like_stock(spider, pool, start_urls=[start], WITNESS_REQUESTS=False)
    assert ours.stats["user/partner_pages"] == 5 and ours.places() == {place}
    assert ours.said("AllowsPartners.process_item, through allowed_domains, could")


def test_reading_the_pipelines_runs_no_lazy_proxy(start):
    ours = compared(HoldsAProxy, "thread", "reactor", start_urls=start)
    assert ours.stats["offparse/requests/sifted"]


def test_code_that_reads_a_rules_requests_in_a_worker_gets_real_ones(start):
    ours = compared(Wrapping, start_urls=start)
    assert ours.stats["user/Request"] > ours.stats["offparse/requests/sifted"] > 0


def test_a_sitemap_on_the_reactor_is_sifted_up_to_an_address_that_raises(site):
    addresses = [*site.pages(5) * 150, "no scheme", *site.pages(6)]
    entries = "".join(f"<url><loc>{address}</loc></url>" for address in addresses)
    start = [site.serve(f"<urlset>{entries}</urlset>".encode(), "application/xml")]
    ours = compared(Mapped, place="reactor", start_urls=start, OFFPARSE_MIN_SIZE=1 << 20)
    # Newer Scrapy joins such an address to the sitemap's.
    assert (len(ours.items), len(ours.errors)) == ((6, 0) if IS_NEWER else (5, 1))
    assert ours.stats["offparse/requests/sifted"] == ours.stats["dupefilter/filtered"] - 1 >= 744


def test_a_depth_limit_holds(start):
    ours = compared(Following, start_urls=start, DEPTH_LIMIT=5, DEPTH_STATS_VERBOSE=True)
    assert len(ours.items) < PAGES
    assert ours.stats["request_depth_max"] == 5
    assert ours.stats["offparse/requests/sifted"]


def test_a_jobdir_gets_stocks_fingerprints(start, tmp_path):
    folders = {"JOBDIR": str(tmp_path / "ours"), "stock_only": {"JOBDIR": str(tmp_path / "stock")}}
    ours = compared(Ruled, start_urls=start, **folders)
    assert ours.stats["offparse/requests/sifted"]
    assert (
        len({(tmp_path / name / "requests.seen").read_bytes() for name in ("ours", "stock")}) == 1
    )


def test_a_receiver_that_connects_mid_crawl_hears_of_every_later_duplicate(start):
    ours = compared(Listening, start_urls=start)
    assert ours.stats["user/dropped"] and ours.stats["offparse/requests/sifted"]
    assert len(ours.said("Listening.dropped, a receiver of request_dropped could see")) == 1


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        (
            "SPIDER_MIDDLEWARES",
            {"tests.spiders.links.CountingOnReactor": 10},
            "middleware Counting",
        ),
        ("DUPEFILTER_CLASS", "tests.spiders.links.OwnFilter", "OwnFilter"),
        ("SCHEDULER", "tests.spiders.links.OwnScheduler", "OwnScheduler"),
        ("REQUEST_FINGERPRINTER_CLASS", "tests.spiders.links.OwnFingerprinter", "OwnFingerprinter"),
        ("DUPEFILTER_DEBUG", True, "DUPEFILTER_DEBUG"),
    ],
)
def test_where_anyone_could_see_a_duplicate_it_goes_the_full_way(start, name, value, cause):
    ours = compared(Ruled, start_urls=start, **{name: value})
    assert ours.stats["dupefilter/filtered"] and not ours.stats["offparse/requests/sifted"]
    (line,) = ours.said("not dropped early")
    assert cause in line


def test_requests_are_sifted_behind_a_middleware_that_counts_them_all(start):
    ours = compared(
        Ruled, start_urls=start, SPIDER_MIDDLEWARES={"tests.spiders.links.Counting": 10}
    )
    assert ours.stats["user/requests"] > ours.stats["dupefilter/filtered"]
    assert ours.stats["offparse/requests/sifted"]


def test_a_patched_duplicate_filter_sees_every_request(start):
    ours = compared(Patching, start_urls=start)
    assert ours.stats["user/seen"] > ours.stats["dupefilter/filtered"] > 0
    assert not ours.stats["offparse/requests/sifted"]


# A file of Scrapy, a pattern in it, and what is put in its place.
STEERED = {
    "scheduler": (
        "core/scheduler.py",
        r"not request\.dont_filter\s+and",
        r"\g<0> not request.meta.get('fifth_key') and",
    ),
    "constant": (
        "dupefilters.py",
        r"(?s)(\nclass BaseDupeFilter.*)if (fp in self\._?fingerprints)",
        r"\nKEYS = {'fifth_key'}\1if KEYS.isdisjoint(request.meta) and \2",
    ),
    "fingerprint": (
        "utils/request.py",
        r'"method": (to_unicode\()?request\.method\)?',
        r"\g<0> + str(request.meta.get('fifth_key', ''))",
    ),
}


@pytest.mark.parametrize("name", STEERED)
def test_a_scrapy_with_another_steering_key_loses_no_request(start, tmp_path, name):
    file, pattern, replacement = STEERED[name]
    path = shutil.copytree(INSTALLED, tmp_path / "scrapy", copy_function=link_or_copy) / file
    text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"))
    assert count == 1
    path.unlink()  # or the installed file would change too
    path.write_text(text, encoding="utf-8")
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    ours = compared(Steering, start_urls=start, env={"PYTHONPATH": paths})
    assert sum("again" in item for item in ours.items) >= 3
    assert ours.stats["offparse/requests/sifted"]
