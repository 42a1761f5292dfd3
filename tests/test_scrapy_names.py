"""An upgrade can't break a crawl: each undocumented name that we use is renamed in turn."""

import os
import re
import shutil
from pathlib import Path

import pytest
import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_offparse import on_reactor
from tests.crawling import IS_NEWER, ROOT, crawl
from tests.spiders.common import item

INSTALLED = Path(scrapy.__file__).parent
EVERYTHING, CALLBACKS = "scrapy-offparse", "Moving callbacks"
BULK, SIFTING, PACING, LINKS = "Making requests in bulk", "Sifting", "Pacing", "Links"
UNZIPPING, TASKS, PIPELINES = "Quick decompression", "Sparing tasks", "Moving pipelines"
NAMES = {
    (EVERYTHING,): """
        _body _cached_benc _cached_decoded_json _cached_selector _cached_ubody
        _build_request _callback _follow_links _parse _parse_sitemap _requests_to_follow _rules
        link_extractor parse_with_rules
    """,
    (CALLBACKS,): """
        _mw_methods_requiring_spider _process_callback_output _process_spider_exception
        middlewares spidermw
    """,
    (CALLBACKS, TASKS): "itemproc sender",
    (CALLBACKS, PACING, TASKS): "scraper",
    (PACING, SIFTING): "scheduler",
    (CALLBACKS, TASKS, UNZIPPING): "methods",
    (PIPELINES, TASKS): "_parallel_asyncio _scrape",
    (PIPELINES,): "_start",
    (TASKS,): "_process_spidermw_output_async _warn concurrent_items",
    (UNZIPPING,): "_decode middleware",
    (PACING, UNZIPPING): "downloader",
    (PACING,): "_slot active inprogress max_active_size nextcall slot",
    (BULK,): "_cb_kwargs _cookies _fingerprint_cache _flags _headers _meta _url",
    (SIFTING,): """
        _fingerprints debug default_policy df domains_seen fingerprinter logdupes maxdepth
        maxlength policies _policy_classes should_follow verbose_stats
    """,
    (LINKS,): """
        _deduplicate_if_needed _extract_links _iter_links _link_allowed _process_links
        process_attr
    """,
    (): """
        _canonicalize_link_url _name_matches _set_url fingerprints LxmlParserLinkExtractor
    """,
}
LOST = {name: parts for parts, names in NAMES.items() for name in names.split()}
LOST |= dict.fromkeys(("_base_url", "_meta_refresh"), (EVERYTHING,))
LOST |= dict.fromkeys(("_active_crawler", "_id", "_request_ids"), (CALLBACKS,))
LOST |= dict.fromkeys(("_exceeds_max_active_size", "_max_active_size"), (PACING,))
if IS_NEWER:
    LOST = {name: tuple({*parts} - {TASKS}) for name, parts in LOST.items()}
    LOST.update(_parallel_asyncio=(PIPELINES, TASKS), max_active_size=())
    LOST["middleware"] = (PACING, UNZIPPING)
# Elsewhere these words are the names of other things.
ONLY_IN = {
    "_cookies": ("request/__init__.py", "_cookies"),
    "active": ("*.py", r"active(?!\()"),
    "debug": ("dupefilters.py", r"(?<=self\.)debug"),
    "middleware": ("*.py", r"(?:(?<=self\.)|(?<=downloader\.))middleware(?! import)"),
    "sender": ("signalmanager.py", r"(?<=self\.)sender"),
}
SETTINGS = {
    "WITNESS_REQUESTS": False,
    "DEPTH_LIMIT": 2,
    "DEPTH_STATS_VERBOSE": True,
    "URLLENGTH_LIMIT": 100,
}
PAGES = 7
NOT_OF_SCRAPY = ("loops", "memory", "page_objects", "patches", "runtime", "sqlite")


class Thorough(CrawlSpider):
    """Yields a request of each kind that Scrapy drops."""

    name = "thorough"
    allowed_domains = ["127.0.0.1"]
    rules = [
        Rule(LinkExtractor(allow=r"/2\?"), callback="parse_at_home", follow=True),
        Rule(LinkExtractor(), callback="parse_start_url", follow=True),
    ]

    def parse_start_url(self, response):
        yield item(response, referer=response.request.headers.get("Referer"))
        for _ in range(3):
            yield response.follow("/page/99", self.parse_leaf)
            yield response.follow(response.url.replace("127.0.0.1", "localhost"), self.parse_leaf)
        yield response.follow("/page/98?" + "x" * 100, self.parse_leaf)

    @on_reactor
    def parse_at_home(self, response):
        yield {"home": response.url}

    def parse_leaf(self, response):
        yield item(response, depth=response.meta["depth"])


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def copy_scrapy(folder, name):
    """Copies Scrapy with one name changed, and says whether it had that name."""
    copy = shutil.copytree(INSTALLED, folder / "scrapy", copy_function=link_or_copy)
    files, pattern = ONLY_IN.get(name, ("*.py", name))
    # Modules and stats keep their names.
    word = re.compile(rf"(?<!scrapy\.core\.)\b{pattern}\b(?!/)")
    found = False
    for path in copy.rglob(files):
        text, count = word.subn(f"{name}_renamed", path.read_text(encoding="utf-8"))
        if count:
            found = True
            path.unlink()  # or the installed file would change too
            path.write_text(text, encoding="utf-8")
    return found


def our_warnings(result):
    return [
        log[2]
        for log in result.logs
        if log[0].startswith("scrapy_offparse") and log[1] == "WARNING"
    ]


def places(result):
    return result.places([each for each in result.items if "at" in each])


def part_named_in(warning):
    return LINKS if "LinkExtractor's speed" in warning else warning.partition(" is switched off")[0]


def output_without_our_warnings(result):
    output = result.output()
    output["stats"].pop("log_count/WARNING", None)
    # A warning names its file, which may be in a copy of Scrapy.
    output["logs"] = sorted(re.sub(r'"/[^"]*?/scrapy/', '"scrapy/', log) for log in output["logs"])
    warnings = [log[2] for log in result.logs if log[1] == "WARNING" and log[0] != "py.warnings"]
    return {**output, "warnings": sorted(w for w in warnings if w not in our_warnings(result))}


@pytest.fixture(scope="module")
def options(site):
    link = b"<a href='http://127.0.0.1:99999/'>No such port</a>"
    # A guess at its encoding would load a codec, which may keep that page on the reactor.
    odd = site.serve(b"<meta charset=utf-8><title>Page 50</title>" + link)
    return {"start_urls": [*site.pages(1, of=2 * PAGES), odd], **SETTINGS}


@pytest.fixture(scope="module")
def stock(options):
    result = crawl(Thorough, "stock", **options)
    assert len(result.items) == PAGES + 2
    for stat in ("dupefilter/filtered", "offsite/filtered", "urllength/request_ignored_count"):
        assert result.stats[stat]
    return output_without_our_warnings(result)


def test_every_part_is_on_with_the_installed_scrapy(options, stock):
    ours = crawl(Thorough, "auto", **options)
    assert output_without_our_warnings(ours) == stock
    assert not our_warnings(ours)
    assert places(ours) == {"process"}
    assert ours.stats["offparse/requests/sifted"]


def test_every_private_name_in_compat_is_on_the_list():
    paths = (ROOT / "scrapy_offparse" / "_compat").glob("*.py")
    source = "".join(p.read_text() for p in paths if p.stem not in NOT_OF_SCRAPY)
    used = set(re.findall(r'(?<!scrapy_offparse)(?<!w3lib)(?<!self)[."](_[a-z]\w+)', source))
    assert used and used <= LOST.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", LOST)
def test_a_renamed_name_costs_its_part_and_one_warning(options, stock, tmp_path, name):
    if not copy_scrapy(tmp_path, name):
        pytest.skip(f"Scrapy {scrapy.__version__} has no {name}")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    ours = crawl(Thorough, "auto", env={"PYTHONPATH": path}, **options)
    assert output_without_our_warnings(ours) == stock, ours.stderr
    warnings = our_warnings(ours)
    assert sorted(map(part_named_in, warnings)) == sorted(LOST[name])
    assert all(f"Scrapy {scrapy.__version__}" in warning for warning in warnings)
    stays = {EVERYTHING, CALLBACKS} & {*LOST[name]}
    assert places(ours) == {"reactor" if stays else "process"}, ours.stderr
