"""Decides in what form each value is lent to one callback, and which code may not be."""

from __future__ import annotations

from types import FunctionType, ModuleType
from typing import Any

from lxml import etree
from scrapy.linkextractors import LinkExtractor

from scrapy_offparse._compat import runtime
from scrapy_offparse._links.quick import QuickExtractor
from scrapy_offparse._process.parent.lender import Lender
from scrapy_offparse._process.wire.messages import Counted, Imported, Tabled, Unfit
from scrapy_offparse._state import hazards, libraries, members, origins, tables
from scrapy_offparse._state.places import SPIDER, Place, key_of
from scrapy_offparse._state.reach import Reach
from scrapy_offparse._state.sites import Use, read

_MADE_BY_IMPORT = (etree.XPath, etree.XMLParser, etree.HTMLParser, etree.XSLT)


class Terms:
    def __init__(self, lender: Lender, reach: Reach, *, vouched: bool, quick: bool) -> None:
        self._lender = lender
        self._reach = reach
        self._quick = quick and not vouched  # its end may mean a second run
        self.vouched = vouched
        self.is_unrepeatable = False
        """Whether vouched work can reach code whose effects no guard would see."""
        self.whole: set[int] = set()
        """The tokens of tables and counters that have turned out to be needed as they are."""
        self.unfit: dict[object, tuple[Any, str]] = {}
        """By the key of its place: a value that can't travel, and the reason."""

    @property
    def is_quick(self) -> bool:
        return self._quick and not self._reach.inspects_types

    def basis(self) -> object:
        """What was lent on another basis has to be lent again."""
        return self.is_quick, self._reach.may_make_documents

    def form_of(self, place: Place, value: Any) -> Any:
        """The value, or what is sent in its stead."""
        if (unfit := self.unfit.get(key_of(place))) and unfit[0] is value:
            return Unfit(unfit[1])
        cls = type(value)
        if cls in tables.NUMBERS or cls in tables.KINDS:
            return self._guarded(place, value) or value
        if value is LinkExtractor and self.is_quick and self._reach.uses[place[1]] == Use.CALL:
            return QuickExtractor if isinstance(place[0], ModuleType) else value
        if (
            isinstance(value, etree.XPath)
            and origins.is_library_code(cls)
            and _is_imported(place[0])
        ):
            return Imported(runtime.xpath_signature(value))
        if self.vouched and isinstance(value, _MADE_BY_IMPORT) and _is_imported(place[0]):
            return Imported(None)
        return value

    def _guarded(self, place: Place, value: Any) -> Counted | Tabled | None:
        (owner, name), reach = place, self._reach
        if not self._can_guard(owner) or (token := self._lender.token_of(place)) in self.whole:
            return None
        use = reach.use_of(place)
        if type(value) in tables.NUMBERS:
            # An attribute's guard sees which line asks for it. Nothing stands before a global.
            others = reach.global_uses[name] & ~Use.ADD if isinstance(owner, ModuleType) else None
            may_end = others is not None and self.vouched
            return Counted(token, value) if Use.ADD in use and not others and not may_end else None
        if self.vouched or not tables.is_used_by_entry(value, use):
            return None
        is_mirrored = Use.LOOK in use
        if is_mirrored and not self._lender.mirror(token, value).current():
            return None
        return Tabled(token, type(value), getattr(value, "default_factory", None), is_mirrored)

    def _can_guard(self, owner: Any) -> bool:
        """Not where the user's own code would get to see the guard."""
        if isinstance(owner, ModuleType):
            return True
        is_spider = type(owner) is str and owner == SPIDER
        if not is_spider and (not isinstance(owner, type) or origins.is_library_code(owner)):
            return False
        cls: Any = type(self._lender.spider) if is_spider else type(owner)
        hooks = (cls.__setattr__, cls.__getattribute__)
        has_hooks = any(isinstance(hook, FunctionType) for hook in hooks)
        return not has_hooks and (is_spider or not self._reach.introspects)

    def of_function(self, function: FunctionType) -> str | None:
        reason = hazards.in_function(function)
        if not reason and self._reach.may_make_documents:
            reason = hazards.with_documents(function)
        if reason:
            if not self.vouched:
                return reason
            self.is_unrepeatable = True
        home = origins.home_of(function)
        for name in sorted(read(function).globals) if home and self.unfit else ():
            unfit = self.unfit.get(key_of((home, name)))
            if unfit and unfit[0] is function.__globals__.get(name):
                return unfit[1] + self._reach.site_of(name)
        return None

    def of_class(self, cls: type) -> str | None:
        if self.vouched or cls in type(self._lender.spider).__mro__:
            return None
        if members.has_hidden_state(cls):
            return f"uses {cls.__name__}, which keeps state in its fields"
        return next(filter(None, map(self.of_function, members.hidden_functions(cls))), None)

    def of_library(self, module: str) -> str | None:
        reason = libraries.objection_to(module)
        self.is_unrepeatable |= bool(reason) and self.vouched
        return None if self.vouched else reason


def _is_imported(owner: Any) -> bool:
    if isinstance(owner, type):
        return origins.is_found_by_name(owner) and origins.is_importable(owner.__module__)
    return isinstance(owner, ModuleType) and origins.is_importable(owner.__name__)
