"""The crawling process's side of the wire, shared by all jobs of one crawl."""

from __future__ import annotations

import os
import sys
from collections.abc import Container, Mapping, Sequence
from functools import partial
from types import MethodType
from typing import Any

from scrapy.crawler import Crawler
from scrapy.utils.asyncio import is_asyncio_available

from scrapy_offparse._config import Config
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.members import member_of
from scrapy_offparse._guards.state import places, process
from scrapy_offparse._guards.state.places import Place
from scrapy_offparse._guards.state.watch import Watch
from scrapy_offparse._machine import LOADED_AT
from scrapy_offparse._workers.sending.mirrors import Mirror
from scrapy_offparse._workers.wire import pickling, rebuild
from scrapy_offparse._workers.wire.messages import Setup


class CrawlEnd(rebuild.PipeEnd):
    def __init__(self, crawler: Crawler, owners: Mapping[str, Any], stats: object) -> None:
        self.owners = owners
        """The objects that stages belong to, each under the name that its places have."""
        self.classes = places.classes_of(owners)
        if len(self.classes) < len(set(origins.users_classes(owners.values()))):
            raise TypeError("two of the project's classes have one name")
        self.holders = {**owners, **self.classes}
        self.stages: dict[str, tuple[Any, ...]] = {}
        """Those after the callback, for each kind of job."""
        self.whole: dict[str, set[Place]] = {}
        """By a callback's name, the tables and counters that its jobs have needed as they are."""
        self.settings = crawler.settings
        self._fixtures = {
            **owners,
            "crawler": crawler,
            "settings": crawler.settings,
            "stats": crawler.stats,
        }
        self._fixture_names = {id(value): name for name, value in self._fixtures.items()}
        self._fixture_names[id(stats)] = "stats"
        self.process_state = process.read()
        """As of the last look."""
        self._mirrors: dict[Place, Mirror] = {}

    def setup(self, config: Config, *, is_forked: bool, is_marked: bool, makes_rows: bool) -> Setup:
        files, unimportable = {}, []
        for name, module in () if is_forked else origins.user_modules().items():
            if not origins.is_importable(name):
                unimportable.append(name)
            elif (path := vars(module).get("__file__") or "").endswith(".py"):
                files[name] = os.path.abspath(path)
        classes = {} if is_forked else {name: type(owner) for name, owner in self.owners.items()}
        names = (name for name in self.settings if isinstance(name, str))
        return Setup(
            packages=origins.claim_packages(()),
            files=files,
            loaded_at=LOADED_AT,
            unimportable=unimportable,
            owner_classes={name: pickling.pack(self, cls).data for name, cls in classes.items()},
            setting_priorities={name: self.settings.getpriority(name) or 0 for name in names},
            argv=sys.argv,
            max_memory=config.worker_max_memory_mb << 20,
            makes_rows=makes_rows,
            is_forked=is_forked,
            is_marked=is_marked,
            has_loop=is_asyncio_available(),
        )

    def fixture(self, name: str) -> Any:
        return self._fixtures[name]

    def fixture_name(self, value: object) -> str | None:
        return self._fixture_names.get(id(value))

    def method(self, owner: str, name: str) -> Any:
        return getattr(self.owners[owner], name)

    def place_of_method(self, method: MethodType) -> tuple[str, str] | None:
        label, owner = self.fixture_name(method.__self__) or "", method.__self__
        if label not in self.owners:
            return None
        cls, name = type(owner), getattr(method, "__name__", "")
        is_plain = member_of(cls, name) is method.__func__ and name not in vars(owner)
        names = [name] if is_plain else dir(cls)
        found = (n for n in names if n not in vars(owner) and member_of(cls, n) is method.__func__)
        return next(((label, each) for each in found), None)

    def read(self, place: Place) -> Any:
        holder, name = place
        if holder in self.holders:
            return vars(self.holders[holder]).get(name, places.ABSENT)
        if holder != places.PROCESS_STATE:
            return self.stages[name] if holder == places.STAGES else self.settings[name]
        # The same object, for as long as it is equal.
        if (now := process.read()) != self.process_state:
            self.process_state = now
        return self.process_state

    def watch(self, roots: Sequence[object], held: Container[int]) -> Watch:
        return Watch(roots, partial(pickling.dump, self), self._fixture_names, held)

    def mirror(self, place: Place, table: Any) -> Mirror:
        if place not in self._mirrors or self._mirrors[place].table is not table:
            self._mirrors[place] = Mirror(place, table)
        return self._mirrors[place]
