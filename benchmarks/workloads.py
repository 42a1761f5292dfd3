"""What is crawled, by which spider, and what we aim for."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import generated, pages
from benchmarks.server import Site

_LATENCY = 0.01
# "Ahead of it or level with it", with some room for the noise between runs.
_LEVEL = 0.97


@dataclass(frozen=True)
class Target:
    config: str
    bound: float
    metric: str = "speed"  # a key of report.RATIOS
    against: str = "stock"


@dataclass(frozen=True)
class Workload:
    description: str
    spider: str  # a class name in benchmarks.spiders
    site: Callable[[Namespace], Site]
    fetches: int | None  # cycling through the site's pages; None to follow links from the index
    configs: tuple[str, ...]  # run by default, beside stock
    targets: tuple[Target, ...]
    source: str | None = None  # the option that gives it real pages
    extracts_links: bool = False


def _tutorial(options: Namespace) -> Site:
    return Site({"/tutorial.html": pages.tutorial(options.tutorial)}, latency=_LATENCY)


def _news(options: Namespace) -> Site:
    return Site(pages.news(options.news), latency=_LATENCY)


def _docs(options: Namespace) -> Site:
    return Site(pages.docs(options.docs, options.scale), latency=_LATENCY)


def _stalls(options: Namespace) -> Site:
    # One large page a second.
    bodies = [generated.product(number) for number in range(40)]
    bodies[20] = generated.manual(5_000_000)
    return Site({f"/{number}": body for number, body in enumerate(bodies)}, pace=0.025)


# The next three look for our overhead, so they have no latency for it to hide in.


def _small(options: Namespace) -> Site:
    return Site({f"/product/{number}": generated.product(number) for number in range(200)})


def _json(options: Namespace) -> Site:
    listings = {f"/api/{number}": generated.listing(number) for number in range(50)}
    return Site(listings, content_type="application/json")


def _loader(options: Namespace) -> Site:
    return Site(pages.news(options.news))


_POOLS = ("middleware", "thread", "process")
_NO_HARM = tuple(Target(config, 0.95) for config in _POOLS)
_LINK_CONFIGS = ("middleware", "thread", "in-worker", "process", "process-fast", "stock-fast")

WORKLOADS = {
    "title": Workload(
        "One long page, title only",
        "Title",
        _tutorial,
        2000,
        ("middleware", "addon", "in-worker", "process", "run-in-thread", "split", "floor"),
        (
            Target("middleware", 1.2),
            Target("middleware", 1.4),
            Target("middleware", 0.75, "memory"),
            Target("in-worker", 1.5),
            Target("process", 1.5),
            Target("middleware", _LEVEL, against="run-in-thread"),
            Target("in-worker", _LEVEL, against="run-in-thread"),
            Target("process", _LEVEL, against="run-in-thread"),
        ),
        source="tutorial",
    ),
    "news": Workload(
        "News pages, ten selectors and links",
        "News",
        _news,
        2000,
        (*_LINK_CONFIGS, "run-in-thread", "split", "floor"),
        (Target("process", 1.7), Target("process", 0.9, against="split")),
        source="news",
        extracts_links=True,
    ),
    "docs": Workload(
        "CrawlSpider over a documentation site",
        "Docs",
        _docs,
        None,
        (*_LINK_CONFIGS, "floor"),
        (Target("process", 1.5), Target("process", 1.8), Target("process-fast", 2.7)),
        source="docs",
        extracts_links=True,
    ),
    "stalls": Workload(
        "5 MB pages among small ones, paced",
        "Title",
        _stalls,
        400,
        ("middleware", "addon", "in-worker", "process", "run-in-thread", "floor"),
        (Target("middleware", 2.5, "worst_lag"), Target("process", 4, "worst_lag")),
    ),
    "small": Workload("2 KB pages", "Product", _small, 2500, _POOLS, _NO_HARM),
    "json": Workload("JSON", "Api", _json, 2200, _POOLS, _NO_HARM),
    "loader": Workload(
        "ItemLoader(response=...) on news pages",
        "Loader",
        _loader,
        1200,
        _POOLS,
        _NO_HARM,
        source="news",
    ),
}
