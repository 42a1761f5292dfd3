"""What comes of sending a page to a worker."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from scrapy_offparse._callbacks.on_reactor import Afterwards
from scrapy_offparse._callbacks.plan import Plan
from scrapy_offparse._workers.checks.check import Check
from scrapy_offparse._workers.work import Finished


class Sent(NamedTuple):
    """A job that has finished, and is still to be committed."""

    plan: Plan
    ticket: int
    finished: Finished
    is_unseen: bool
    """Whether nothing but Scrapy's own code gets its requests."""


class Played(NamedTuple):
    outputs: Iterator[Any]


class Fallback(NamedTuple):
    """The page runs on the reactor, or in a thread."""

    plan: Plan
    afterwards: Afterwards | None = None
    check: Check | None = None
