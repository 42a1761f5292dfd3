"""Answers what a worker asks in the middle of a job."""

from __future__ import annotations

import linecache
import sys
from importlib.util import find_spec
from typing import Any

from scrapy_offparse._guards.stopping import NeedsReactor
from scrapy_offparse._workers.pool.jobs import Shared
from scrapy_offparse._workers.sending.commit import ReadSet
from scrapy_offparse._workers.sending.crawl_side import ParentSide
from scrapy_offparse._workers.sending.snapshot_cache import first_reach
from scrapy_offparse._workers.wire import plain
from scrapy_offparse._workers.wire.messages import Refused, Topic
from scrapy_offparse._workers.work import Work, fault


def answer(
    side: ParentSide, work: Work, reads: ReadSet, question: bytes
) -> tuple[bytes, list[Shared]]:
    shared: list[Shared] = []
    answer: object
    try:
        answer = _look_up(side, reads, shared, *plain.loads(question))
    except NeedsReactor as refusal:
        answer = Refused.of(refusal)
    except Exception:  # the worker waits for an answer, whatever happens
        answer = fault(work.name, "answering")
    return plain.dumps(answer), shared


def _look_up(
    side: ParentSide, reads: ReadSet, shared: list[Shared], topic: Topic, owner: Any, name: Any
) -> object:
    if topic is Topic.SOURCE:
        home = sys.modules.get(owner)
        return linecache.getlines(name, vars(home) if home else None)
    if topic is Topic.IMPORT:
        return name in sys.modules or find_spec(name) is not None
    if topic is Topic.CLASS:
        return side.definition(name)
    if topic is Topic.MODULE or (topic is Topic.GLOBAL and owner not in sys.modules):
        return topic is Topic.MODULE and name in sys.modules
    if topic is Topic.MEMBER:
        owner = reads.known.objects[owner[0]][owner[1]]
    elif topic is Topic.GLOBAL:
        owner = sys.modules[owner]
    referred: set[int] = set()
    snapshot = reads.cache.more((owner, name), reads.snapshots, reads.known)
    # The new snapshot may point into the old ones, whether or not the job has read those.
    referred.update(key for held in snapshot.held if held.watch for key in held.watch.ids)
    for held in (held for each in reads.snapshots for held in each.held):
        shares = held.watch and not referred.isdisjoint(held.watch.ids)
        if shares and held.watch and held.watch.changed() and not reads.cache.forms.is_marked:
            raise NeedsReactor(first_reach((owner, name)))
    mirrors = reads.cache.mirrors_of([snapshot])
    shared += filter(None, mirrors)
    reads.known.add(len(reads.snapshots), snapshot.parcel.objects)
    reads.snapshots.append(snapshot)
    return snapshot.parcel.data
