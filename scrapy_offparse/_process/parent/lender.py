"""The crawling process's side of the wire, shared by all loans of one crawl."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

from scrapy import Spider

from scrapy_offparse._process.parent.mirrors import Mirror
from scrapy_offparse._process.wire import pickling, rebuild
from scrapy_offparse._state import origins
from scrapy_offparse._state.ambient import Ambient
from scrapy_offparse._state.members import member_of
from scrapy_offparse._state.places import AMBIENT, SETTINGS, SPIDER, Place, key_of, namespace_of
from scrapy_offparse._state.watch import Watch


class Lender(rebuild.Side):
    def __init__(self, spider: Spider, stats: Sequence[object]) -> None:
        self.spider = spider
        crawler = spider.crawler
        self._fixtures = {
            "spider": spider,
            "crawler": crawler,
            "settings": crawler.settings,
            "stats": crawler.stats,
        }
        self._fixture_names = {id(value): name for name, value in self._fixtures.items()}
        self._fixture_names.update({id(value): "stats" for value in stats})
        self._ambient = Ambient()
        self._classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
        self._class_tokens: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
        self._place_tokens: dict[object, int] = {}
        self._mirrors: dict[int, Mirror] = {}
        self.new_token = itertools.count().__next__

    def fixture(self, name: str) -> Any:
        return self._fixtures[name]

    def fixture_name(self, value: object) -> str | None:
        return self._fixture_names.get(id(value))

    def method(self, name: str) -> Any:
        return getattr(self.spider, name)

    def method_name(self, method: MethodType) -> str | None:
        if method.__self__ is not self.spider:
            return None
        cls, name = type(self.spider), getattr(method, "__name__", "")
        names = itertools.chain([name], _lazily(dir, cls))
        found = (
            n for n in names if n not in vars(self.spider) and member_of(cls, n) is method.__func__
        )
        return next(found, None)

    def sends_by_name(self, function: FunctionType) -> bool:
        return origins.is_library_code(function)

    def defined(self, token: int) -> type:
        return self._classes[token]

    def reduce_class(self, cls: type) -> pickling.Reduced:
        if origins.is_found_by_name(cls) and origins.is_importable(cls.__module__):
            return NotImplemented
        if cls not in self._class_tokens:
            self._class_tokens[cls] = self.new_token()
            self._classes[self._class_tokens[cls]] = cls
        return rebuild.defined, (self._class_tokens[cls],)

    def definition(self, token: int) -> tuple[bytes, bytes | None]:
        """An empty class and what fills it, apart because the filling may refer to the class."""
        cls = self._classes[token]
        make, arguments, state, _, _, fill = pickling.always_by_value(cls)
        if vars(cls).get("__slots__") and isinstance(arguments[3], dict):
            arguments[3]["__slots__"] = vars(cls)["__slots__"]  # which decide how instances pickle
        skeleton = pickling.pack(self, (make, arguments, cls.__qualname__)).data
        # A spider's attributes are lent one by one, since some may be unable to travel.
        if cls in type(self.spider).__mro__:
            return skeleton, None
        return skeleton, pickling.pack(self, (fill, state)).data

    def reader(self, owner: Any) -> Callable[[str, Any], Any]:
        if type(owner) is not str:
            return namespace_of(owner).get
        if owner == SETTINGS:
            return lambda name, _: self.spider.crawler.settings[name]
        assert owner in (AMBIENT, SPIDER)
        return self._ambient.get if owner == AMBIENT else vars(self.spider).get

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
