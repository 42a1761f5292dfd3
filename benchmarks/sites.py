"""What the server offers for each workload, given the command's options."""

from argparse import Namespace
from dataclasses import replace

from benchmarks import generated, pages
from benchmarks.server import Site

_LATENCY = 0.01


def tutorial(options: Namespace) -> Site:
    return Site({"/tutorial.html": pages.tutorial(options.tutorial)}, latency=_LATENCY)


def news(options: Namespace) -> Site:
    return Site(pages.news(options.news), latency=_LATENCY)


def news_over_https(options: Namespace) -> Site:
    return replace(news(options), https=True)


def docs(options: Namespace) -> Site:
    return Site(pages.docs(options.docs, options.scale), latency=_LATENCY)


def manual(options: Namespace) -> Site:
    return Site(pages.manual(options.manual, options.scale), latency=_LATENCY)


def listings(options: Namespace) -> Site:
    numbers = range(pages.scaled(400, options.scale))
    return Site(
        {f"/shop/{number}": generated.shelf(number) for number in numbers}, latency=_LATENCY
    )


def busy(options: Namespace) -> Site:
    products = {f"/product/{number}": generated.product(number, words=360) for number in range(200)}
    return Site(products, latency=_LATENCY)


def stalls(options: Namespace) -> Site:
    # One large page a second.
    bodies = [generated.product(number) for number in range(30)]
    bodies.insert(15, pages.large(options.docs, 5_000_000))
    return Site({f"/{number}": body for number, body in enumerate(bodies)}, pace=1 / 31)


def feed(options: Namespace, files: int = 1) -> Site:
    rows = range(pages.scaled(25_000, options.scale))
    bodies = {f"/feed{part}.csv": generated.feed(rows[part::files]) for part in range(files)}
    return Site(bodies, content_type="text/csv; charset=utf-8", latency=_LATENCY)


def sitemap(options: Namespace, files: int = 1) -> Site:
    urls = range(pages.scaled(50_000, options.scale))
    bodies = {f"/sitemap{part}.xml": generated.sitemap(urls[part::files]) for part in range(files)}
    return Site(bodies, content_type="application/xml", latency=_LATENCY)


# The next three look for our overhead, so they have no latency for it to hide in.


def small(options: Namespace) -> Site:
    return Site({f"/product/{number}": generated.product(number) for number in range(200)})


def api(options: Namespace) -> Site:
    listings = {f"/api/{number}": generated.listing(number) for number in range(50)}
    return Site(listings, content_type="application/json")


def news_at_once(options: Namespace) -> Site:
    return Site(pages.news(options.news))
