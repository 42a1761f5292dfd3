"""The crawling process's side of the wire, shared by all jobs of one crawl."""

from __future__ import annotations

import itertools
import os
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

from scrapy.crawler import Crawler
from scrapy.utils.asyncio import is_asyncio_available

from scrapy_offparse._config import Config
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.members import member_of
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.state.places import (
    PROCESS_STATE,
    SETTINGS,
    SPIDER,
    STAGES,
    Place,
    key_of,
)
from scrapy_offparse._guards.state.process import ProcessState
from scrapy_offparse._guards.state.watch import Watch
from scrapy_offparse._machine import LOADED_AT
from scrapy_offparse._workers.sending.mirrors import Mirror
from scrapy_offparse._workers.wire import pickling, rebuild
from scrapy_offparse._workers.wire.messages import Setup


class CrawlEnd(rebuild.PipeEnd):
    def __init__(
        self, crawler: Crawler, owners: Mapping[str, Any], stats: Sequence[object]
    ) -> None:
        self.owners = owners
        """The objects that stages belong to, each under the name that its places have."""
        self.stages: dict[str, tuple[Any, ...]] = {}
        """Those after the callback, for each kind of job."""
        self.whole: dict[str, set[int]] = {}
        """By a callback's name, what its jobs of any length have needed as it is."""
        self.settings = crawler.settings
        self._fixtures = {
            **owners,
            "crawler": crawler,
            "settings": crawler.settings,
            "stats": crawler.stats,
        }
        self._fixture_names = {id(value): name for name, value in self._fixtures.items()}
        self._fixture_names.update({id(value): "stats" for value in stats})
        self._process_state = ProcessState()
        self._classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
        self._class_tokens: weakref.WeakKeyDictionary[type, rebuild.ClassToken] = (
            weakref.WeakKeyDictionary()
        )
        self._place_tokens: dict[object, int] = {}
        self._mirrors: dict[int, Mirror] = {}
        self.new_token = itertools.count().__next__

    def setup(self, config: Config, *, is_forked: bool, is_marked: bool, makes_rows: bool) -> Setup:
        files, unimportable = {}, []
        for name, module in () if is_forked else origins.user_modules().items():
            if not origins.is_importable(name):
                unimportable.append(name)
            elif (path := vars(module).get("__file__") or "").endswith(".py"):
                files[name] = os.path.abspath(path)
        classes = {name: type(owner) for name, owner in self.owners.items()}
        modules = [base.__module__ for base in classes[SPIDER].__mro__]
        names = (name for name in self.settings if isinstance(name, str))
        return Setup(
            packages=origins.claim_packages(()),
            files=files,
            loaded_at=LOADED_AT,
            unimportable=unimportable,
            preload=[name for name in modules if origins.is_importable(name)],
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
        names = itertools.chain([name], _lazily(dir, cls))
        found = (n for n in names if n not in vars(owner) and member_of(cls, n) is method.__func__)
        return next(((label, each) for each in found), None)

    def is_owners_class(self, cls: type) -> bool:
        return any(cls in type(owner).__mro__ for owner in self.owners.values())

    def sends_by_name(self, function: FunctionType) -> bool:
        return origins.is_library_code(function)

    def defined(self, token: rebuild.ClassToken) -> type:
        return self._classes[token.number]

    def reduce_class(self, cls: type) -> pickling.Reduced:
        if origins.is_found_by_name(cls) and origins.is_importable(cls.__module__):
            return NotImplemented
        if cls not in self._class_tokens:
            token = rebuild.ClassToken(self.new_token(), id(cls), cls.__qualname__)
            self._class_tokens[cls], self._classes[token.number] = token, cls
        return rebuild.defined, (self._class_tokens[cls],)

    def definition(self, token: rebuild.ClassToken) -> tuple[bytes, bytes | None]:
        """An empty class and what fills it, apart because the filling may refer to the class."""
        cls = self.defined(token)
        make, arguments, state, _, _, fill = pickling.always_by_value(cls)
        if vars(cls).get("__slots__") and isinstance(arguments[3], dict):
            arguments[3]["__slots__"] = vars(cls)["__slots__"]  # which decide how instances pickle
        skeleton = pickling.pack(self, (make, arguments, cls.__qualname__)).data
        # An owner's attributes are sent one by one, since some may be unable to travel.
        if self.is_owners_class(cls):
            return skeleton, None
        return skeleton, pickling.pack(self, (fill, state)).data

    def reader(self, owner: Any) -> Callable[[str, Any], Any]:
        if type(owner) is not str:
            return namespace_of(owner).get
        if owner == STAGES:
            return self.stages.get
        if owner == SETTINGS:
            return lambda name, _: self.settings[name]
        return self._process_state.get if owner == PROCESS_STATE else vars(self.owners[owner]).get

    def watch(self, roots: Sequence[object]) -> Watch:
        return Watch(roots, lambda value: pickling.dump(self, value), self._fixture_names)

    def token_of(self, place: Place) -> int:
        key = key_of(place)
        if key not in self._place_tokens:
            self._place_tokens[key] = self.new_token()
        return self._place_tokens[key]

    def mirror(self, token: int, table: Any) -> Mirror:
        if token not in self._mirrors or self._mirrors[token].table is not table:
            self._mirrors[token] = Mirror(token, table)
        return self._mirrors[token]


def _lazily(function: Callable[[Any], Any], argument: Any) -> Any:
    yield from function(argument)
