"""Runs the self-tests, so that an upgrade switches a part off and doesn't break a crawl."""

from __future__ import annotations

import logging
import platform
from collections.abc import Callable
from importlib.metadata import version

import scrapy

logger = logging.getLogger("scrapy_offparse")
_NEWEST_TESTED = (2, 20)


def passes(part: str, *self_tests: Callable[[], object]) -> bool:
    """Whether each self-test returns true. If not, warns that ``part`` is off."""
    try:
        if all(test() for test in self_tests):
            return True
    except Exception:  # a renamed or reshaped name can fail in any way
        logger.debug("A self-test failed.", exc_info=True)
    logger.warning(
        "%s is switched off, because this version of scrapy-offparse doesn't know the installed "
        "libraries (%s). The output is not affected. Upgrade scrapy-offparse to get it back.",
        part,
        versions(),
    )
    return False


def scrapy_is_tested() -> bool:
    """For a part whose self-tests don't exercise all the behaviour that it relies on."""
    return scrapy.version_info[:2] <= _NEWEST_TESTED


def versions() -> str:
    names = ("Scrapy", "parsel", "lxml", "w3lib")
    libraries = ", ".join(f"{name} {version(name)}" for name in names)
    return f"Python {platform.python_version()}, {libraries}"
