"""FastLinkExtractor against Scrapy's LinkExtractor, on pages that are already parsed."""

import time
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor

from benchmarks import console, pages
from scrapy_offparse import FastLinkExtractor

_TARGETS = {"news": 2.5, "docs": 6}


def _parsed(site: dict[str, bytes]) -> Iterator[HtmlResponse]:
    for url, body in site.items():
        response = HtmlResponse(url, body=body, encoding="utf-8")
        _ = response.selector
        yield response


def _count_equal_links(site: dict[str, bytes]) -> int:
    stock, fast = LinkExtractor(), FastLinkExtractor()
    count = 0
    for response in _parsed(site):
        links = stock.extract_links(response)
        if fast.extract_links(response) != links:
            raise SystemExit(f"FastLinkExtractor gives different links on {response.url}.")
        count += len(links)
    return count


def _ms_per_page(extractor_class: type, site: dict[str, bytes]) -> float:
    extractor = extractor_class()
    seconds = 0.0
    for response in _parsed(site):
        began = time.perf_counter()
        extractor.extract_links(response)
        seconds += time.perf_counter() - began
    return seconds * 1000 / len(site)


def _time_cold(extractor_class: type, site: dict[str, bytes]) -> float:
    """In a fresh process, so that no cache has seen these pages."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_ms_per_page, extractor_class, site).result()


def _row(name: str, site: dict[str, bytes], runs: int) -> list[str]:
    links = _count_equal_links(site)
    stock, fast = [], []
    for _ in range(runs):
        stock.append(_time_cold(LinkExtractor, site))
        fast.append(_time_cold(FastLinkExtractor, site))
    ratio = median(stock) / median(fast)
    return [
        name,
        str(len(site)),
        str(links),
        console.with_range(stock, ".2f"),
        console.with_range(fast, ".2f"),
        f"{ratio:.2f}x",
        f"{_TARGETS[name]}x, {console.verdict(ratio >= _TARGETS[name])}",
    ]


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.links", description=__doc__)
    console.add_runs_option(parser)
    parser.add_argument(
        "--scale", type=console.positive(float), default=1.0, help="the share of pages to use (1)"
    )
    pages.add_options(parser, "news", "docs")
    options = parser.parse_args()

    news = list(pages.news(options.news).items())
    news = news[: pages.scaled(len(news), options.scale)]
    docs = pages.docs(options.docs, options.scale)
    sites = {
        # The news pages come from different publishers, so they don't share a host.
        "news": {f"https://paper{n}.example{path}": body for n, (path, body) in enumerate(news)},
        "docs": {f"https://docs.example{path}": body for path, body in docs.items()},
    }
    rows = [_row(name, site, options.runs) for name, site in sites.items()]
    header = ["", "pages", "equal links", "Scrapy ms/page", "ours ms/page", "speed", "target"]
    console.print_table([header, *rows])


if __name__ == "__main__":
    main()
