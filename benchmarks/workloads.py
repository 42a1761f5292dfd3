"""What is crawled, by which spider, and what we aim for."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks import sites
from benchmarks.project import settings as projects
from benchmarks.server import Site

# "Ahead of it or level with it", with some room for the noise between runs.
_LEVEL = 0.97


@dataclass(frozen=True)
class Target:
    config: str
    bound: float
    metric: str = "speed"  # a key of report.RATIOS, or "workers"
    against: str = "stock"


@dataclass(frozen=True)
class Workload:
    description: str
    spider: str  # a class name in benchmarks.spiders
    site: Callable[[Namespace], Site]
    fetches: int | None  # cycling through the site's pages; None for each page once
    configs: tuple[str, ...]  # run by default, beside stock
    targets: tuple[Target, ...]
    source: str | None = None  # the option that gives it real pages
    follows_links: bool = False  # start from the index alone
    indivisible: str | None = None  # why two processes can't share it
    settings: dict = field(default_factory=dict)  # for every configuration


def _speed(config: str, bound: float) -> tuple[Target, ...]:
    """This speed, with a worst stall no longer than stock's."""
    return Target(config, bound), Target(config, 1, "worst_lag")


_NO_COST = (Target("auto", 0, "workers"), Target("auto", 1.1, "memory"))
_BEHIND_A_HOOK = (Target("auto", 4), Target("auto", 0.15, "reactor_cpu"))
_ANY_SIZE = (Target("auto", _LEVEL), Target("all-sent", 1.1, "reactor_cpu", against="small-table"))
_NEAR_THE_LIMIT = Target("auto", 0.85, against="bare")
_FASTER = (Target("auto", 1),)

_LINKED = "URLs found by following links can't be split"
_SHARED = "two processes can't share the spider's state"
_ONE_FILE = "there is only one file"
_NOT_FETCHED = {"SCHEDULER_MEMORY_QUEUE": "benchmarks.probes.Parked"}

WORKLOADS = {
    "docs": Workload(
        "CrawlSpider over a documentation site",
        "Docs",
        sites.docs,
        None,
        ("auto", "addon", "crawlee", "spider-rs"),
        (
            *_speed("auto", 8),
            Target("auto", 1 / 7, "reactor_cpu"),
            Target("auto", 1, against="crawlee"),
            Target("auto", 1, against="spider-rs"),
            *_speed("addon", 3),
            Target("addon", 1.15, "memory"),
        ),
        source="docs",
        follows_links=True,
        indivisible=_LINKED,
    ),
    "stamped": Workload(
        "A documentation site, with a spider middleware that stamps items",
        "Docs",
        sites.docs,
        None,
        ("auto",),
        _BEHIND_A_HOOK,
        source="docs",
        follows_links=True,
        indivisible=_LINKED,
        settings=projects.STAMPED,
    ),
    "filtered": Workload(
        "A documentation site, with a spider middleware that drops some requests",
        "Docs",
        sites.docs,
        None,
        ("auto",),
        _BEHIND_A_HOOK,
        source="docs",
        follows_links=True,
        indivisible=_LINKED,
        settings=projects.FILTERED,
    ),
    "articles": Workload(
        "News pages, with text extraction in a pipeline and a SQLite writer",
        "Articles",
        sites.news,
        700,
        ("auto", "addon", "bare"),
        (_NEAR_THE_LIMIT, Target("auto", 1, "worst_lag")),
        source="news",
        settings=projects.ARTICLES,
    ),
    "listings": Workload(
        "40 products a page, with an ItemLoader, four pipelines and two feeds",
        "Listings",
        sites.listings,
        None,
        ("auto", "addon", "bare"),
        (_NEAR_THE_LIMIT, Target("auto", 1, "worst_lag")),
        indivisible="two processes can't share a pipeline's seen-set",
        settings=projects.LISTINGS,
    ),
    "manual": Workload(
        "CrawlSpider taking the text of a manual of small pages",
        "Manual",
        sites.manual,
        None,
        ("auto",),
        (Target("auto", 2.2),),
        source="manual",
        follows_links=True,
        indivisible=_LINKED,
    ),
    "follow": Workload(
        "A documentation site, response.follow on every link",
        "Follow",
        sites.docs,
        None,
        ("auto",),
        (*_speed("auto", 3), Target("auto", 1 / 6, "reactor_cpu")),
        source="docs",
        follows_links=True,
        indivisible=_LINKED,
    ),
    "news": Workload(
        "News pages, ten selectors and links",
        "News",
        sites.news,
        700,
        ("auto", "addon", "bare", "split"),
        (_NEAR_THE_LIMIT, Target("auto", 1, "worst_lag")),
        source="news",
    ),
    "texts": Workload(
        "The text of a manual's small pages, without following links",
        "Texts",
        sites.manual,
        3000,
        ("auto", "addon", "bare"),
        (_NEAR_THE_LIMIT, Target("auto", _LEVEL, against="addon")),
        source="manual",
    ),
    **{
        name.lower(): Workload(
            f"News pages, with {library} in the callback",
            name,
            sites.news,
            fetches,
            ("auto", "bare"),
            _speed("auto", 1.7),
            source="news",
        )
        for name, library, fetches in (
            ("Trafilatura", "trafilatura", 700),
            ("Soup", "BeautifulSoup", 700),
            ("Readability", "readability-lxml", 500),
        )
    },
    "https": Workload(
        "News pages over HTTPS",
        "News",
        sites.news_over_https,
        500,
        ("auto", "split"),
        (Target("auto", 1, "worst_lag"),),
        source="news",
    ),
    "title": Workload(
        "One long page, title only",
        "Title",
        sites.tutorial,
        1000,
        ("auto", "middleware", "in-worker", "split"),
        (
            *_speed("auto", 1.5),
            Target("auto", _LEVEL, against="middleware"),
            *_speed("middleware", 1.4),
            Target("middleware", 1 / 1.3, "memory"),
            Target("in-worker", 1.5),
        ),
        source="tutorial",
    ),
    "pinned": Workload(
        "News pages, in a callback that needs the engine",
        "Pinned",
        sites.news,
        300,
        ("auto", "process", "split"),
        (*_speed("auto", _LEVEL), *_speed("process", _LEVEL)),
        source="news",
    ),
    "busy": Workload(
        "3 KB pages, 50 ms callbacks",
        "Busy",
        sites.busy,
        200,
        ("auto", "split"),
        _speed("auto", 1.8),
    ),
    "small": Workload(
        "2 KB pages",
        "Product",
        sites.small,
        1000,
        ("auto", "split"),
        (*_speed("auto", 1.4), *_NO_COST),
    ),
    "json": Workload(
        "JSON",
        "Api",
        sites.api,
        800,
        ("auto", "thread", "process", "split"),
        (*_speed("auto", 1.25), *_NO_COST, Target("thread", 1), Target("process", 1)),
    ),
    "stateful": Workload(
        "News pages, with a counter, a seen-set and an item from meta",
        "Stateful",
        sites.news,
        500,
        ("auto", "stateless"),
        (Target("auto", 0.9, against="stateless"),),
        source="news",
        indivisible=_SHARED,
    ),
    "lookup": Workload(
        "News pages, with a read-only dict of a million entries",
        "Lookup",
        sites.news,
        2000,
        ("auto", "all-sent", "small-table"),
        _ANY_SIZE,
        source="news",
    ),
    "seen": Workload(
        "News pages, with a seen-set that grows from 100,000",
        "Seen",
        sites.news,
        2000,
        ("auto", "all-sent", "small-table"),
        _ANY_SIZE,
        source="news",
        indivisible=_SHARED,
    ),
    "feed": Workload(
        "A CSV feed of 25,000 rows",
        "Feed",
        sites.feed,
        None,
        ("auto",),
        _FASTER,
        indivisible=_ONE_FILE,
    ),
    "feeds": Workload(
        "25,000 CSV rows in four files",
        "Feed",
        partial(sites.feed, files=4),
        None,
        ("auto", "split"),
        _FASTER,
    ),
    "sitemap": Workload(
        "A sitemap of 50,000 addresses, all scheduled and none fetched",
        "Sitemap",
        sites.sitemap,
        None,
        ("auto",),
        _FASTER,
        indivisible=_ONE_FILE,
        settings=_NOT_FETCHED,
    ),
    "sitemaps": Workload(
        "50,000 addresses in four sitemaps, all scheduled and none fetched",
        "Sitemap",
        partial(sites.sitemap, files=4),
        None,
        ("auto", "split"),
        _FASTER,
        settings=_NOT_FETCHED,
    ),
    "stalls": Workload(
        "A 5 MB page among every 30 small ones, paced",
        "Title",
        sites.stalls,
        155,
        ("auto", "middleware"),
        (Target("auto", 4, "worst_lag"), Target("middleware", 2.5, "worst_lag")),
        source="docs",
    ),
    "loader": Workload(
        "ItemLoader(response=...) on news pages",
        "Loader",
        sites.news_at_once,
        400,
        ("auto",),
        (Target("auto", _LEVEL),),
        source="news",
    ),
}
