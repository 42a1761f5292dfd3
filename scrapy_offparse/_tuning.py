"""Every tuning constant that is a time. None affects output, only where and when work runs.

CPU costs are for the reference machine; `scaled` converts one to this machine. Waits and stalls
are felt by people and servers, so they are the same everywhere.
"""

from __future__ import annotations

import time
from functools import cache

# CPU costs

TRIP, TRIP_PER_STAGE = 0.004, 0.0003
"""The price of a job, and of each stage that it takes along, until one is measured."""
TRIP_UNMEASURED = 0.0004
"""What no timer around a trip sees: thread switches and cold caches."""
COLD_JOB = 0.015
"""What a new worker's cold caches may add to a checked job, however light it is."""
TRIP_PER_BYTE, TRIP_PER_OUTPUT = 3e-9, 3e-6
REQUEST = 50e-6
"""Making a request and passing it to the duplicate filter, which sifting spares the reactor."""
LOG_LINE = 90e-6
"""Making and writing one, which stays with the reactor, and sending it there."""
PIPED_ITEM = 90e-6, 250e-6
"""What taking an item through any pipelines in a worker adds, on the reactor and there."""
PIPELINE_ALLOWANCE = 0.001
"""Pipelines may cost a page this much more than they save, since a few items prove little."""
START, START_PER_OBJECT = 0.25, 0.25e-6
"""Starting a worker and checking its first answer, in a process of so many objects."""
ALLOWANCE = 0.4
"""What any crawl may lose in finding out that workers don't pay."""
COPY_PER_ENTRY, COMPARE_PER_ENTRY = 1e-6, 0.1e-6
"""Of a table, at any depth: for sending it once, and for comparing it for each job."""
RESEND_PER_ENTRY = 2e-6
"""Sending a table again is worth it once conflicts have cost ten times as much."""
SLOW_PAGE_PREMIUM = 0.01
"""What a trip may lose, to keep the odd slow page off the reactor."""


FEW_PAGES = 4
"""With no more of a callback's pages under way, as in pagination, the crawl waits for each job."""

# Stalls

HEAVY_PAGE = 0.1
"""A page that would hold downloads up this long waits for a worker that is starting."""
SLOW_PAGE = 0.25
"""A stall of this length starts to time downloads out."""

# Intervals

LOAD_WINDOW = 0.25
"""Long enough to hold several pages."""
TRANSIT = 0.25
"""Longer than a response takes from the downloader to its callback, even on a busy reactor."""
TICK = 0.1
"""How often the pool looks at its workers, and the crawl for a standstill."""
LONGEST_TICK = 0.5
"""A longer gap between two ticks means that the crawl was stopped, as on a sleeping laptop."""
EXIT_POLL = 0.002
"""About what a forked worker takes to end."""
TRIM, TREE_LIFE = 0.25, 1.0
"""How often free memory is given back, and for how long after a large page has come."""
THAW = 60.0
"""The longest that garbage stays frozen."""

# Patience

WAIT_FOR_LOCK = 1.0
"""A forked worker that waits this long for a lock has inherited it from a thread that it lacks."""
WAIT_TO_FORK = 0.3
"""How long pages wait for a moment at which no thread of the project's is at work."""
WAIT_FOR_CHECK, CHECK_POLL = 1.0, 0.02
"""How long a page waits for its callback's first check, and how often it looks."""
WAIT_FOR_IDLE_JOB = 10.0
"""A job that has slept or been stopped this long may never wake, so the reactor runs it."""
WORKER_START = 120.0
"""Importing a large project on a busy machine can take a minute."""
WAIT_FOR_STUCK_WORKER, WAIT_FOR_SLOW_WORKER = 3.0, 15.0
"""How long pages wait for a first worker that uses no CPU, and for any worker at all."""
WORKER_EXIT = 1.0
"""A worker whose pipe has closed ends at once, unless it is stuck."""
IGNORED_STOP = 0.5
"""A job that goes on after it was stopped is in a retry loop with a bare ``except:``."""

_REFERENCE_PROBE = 150e-6


def scaled(cost: float) -> float:
    return cost * _slowness()


@cache
def _slowness() -> float:
    """How many times longer than the reference machine this one takes over ordinary Python."""
    # Bounded, since a tracer or a debugger may be slowing this very probe.
    return min(max(min(_probe() for _ in range(7)) / _REFERENCE_PROBE, 0.5), 3.0)


def _probe() -> float:
    start = time.perf_counter()
    sorted({str(number): [number] for number in range(300)}.items())
    return time.perf_counter() - start
