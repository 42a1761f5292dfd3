"""Looks at one case in a crawl that holds many."""

import sys

import pytest

from tests.crawling import unordered, without_place

WORKER, REACTOR = {"process"}, {"reactor"}


def posix_only(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=reason)


def items_of(result, case, **fields):
    wanted = {"case": f"case_{case}", **fields}.items()
    return [item for item in result.items if wanted <= item.items()]


def values_of(result, case, **fields):
    return [item["value"] for item in items_of(result, case, **fields)]


def places_of(crawls, case, **fields):
    """Where a case's items were made, once they have proved to equal stock Scrapy's."""
    stock, ours = (items_of(result, case, **fields) for result in crawls)
    assert stock, crawls[0].stderr
    assert unordered(without_place(ours)) == unordered(without_place(stock)), crawls[1].stderr
    return crawls[1].places(ours)


def final(crawls, name):
    """Part of the spider's last state, once it has proved to equal stock Scrapy's."""
    stock, ours = (result.stats["final"][name] for result in crawls)
    assert ours == stock
    return ours
