"""Decides in what form each value is sent to one callback, and which code may not be."""

from __future__ import annotations

import math
import sys
from types import FunctionType, ModuleType
from typing import Any

from lxml import etree
from scrapy.linkextractors import LinkExtractor

from scrapy_offparse._compat import page_objects, runtime
from scrapy_offparse._guards.code import compiled, hazards, members, origins
from scrapy_offparse._guards.code.reach import Reach
from scrapy_offparse._guards.code.sites import Facts, Use, read
from scrapy_offparse._guards.state import sizes, tables
from scrapy_offparse._guards.state.places import (
    ABSENT,
    PROCESS_STATE,
    Place,
    describe,
    is_owner,
    key_of,
)
from scrapy_offparse._links.quick import QuickExtractor
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.pool import forking
from scrapy_offparse._workers.sending.crawl_end import CrawlEnd
from scrapy_offparse._workers.wire.messages import (
    Builtin,
    CounterRef,
    EmptyCache,
    Imported,
    TableRef,
    Unsendable,
)

_LXML = frozenset({"lxml", "etree", "ElementTree", "getroottree"})
_FEW_ENTRIES = 10_000
_MADE_BY_IMPORT = (etree.XPath, etree.XMLParser, etree.HTMLParser, etree.XSLT)


class PackingRules:
    def __init__(self, side: CrawlEnd, reach: Reach, *, is_marked: bool, quick: bool) -> None:
        self._side = side
        self._reach = reach
        self._quick = quick and not is_marked  # its end may mean a second run
        self.is_marked = is_marked
        self.is_unrepeatable = False
        """Whether marked work can reach code whose effects no guard would see."""
        self.tests_identity = False
        self.whole: set[int] = set()
        """The tokens of tables and counters that have turned out to be needed as they are."""
        self.unsendable: dict[object, tuple[Any, Reason]] = {}
        """By the key of its place: a value that can't travel, and the reason."""
        self.limits = math.inf, math.inf
        """How many entries of a table may be copied, and how many compared for each job."""
        self._affordable: dict[object, Any] = {}

    @property
    def is_quick(self) -> bool:
        return self._quick and not self._reach.inspects_types

    def form_of(self, place: Place, value: Any) -> Any:
        """The value, or what is sent in its stead."""
        if (unsendable := self.unsendable.get(key_of(place))) and unsendable[0] is value:
            return Unsendable(unsendable[1])
        if value is ABSENT and place[1] in ("id", "hash", "eval") and not self.is_marked:
            return Builtin(place[1]) if isinstance(place[0], ModuleType) else value
        cls = type(value)
        if place[1] == page_objects.FIELD_METHODS and cls is dict:
            return EmptyCache()
        if cls in tables.NUMBERS or cls in tables.KINDS:
            return self._guarded(place, value) or self._withheld(place, value) or value
        if value is LinkExtractor and self.is_quick and self._reach.uses[place[1]] == Use.CALL:
            return QuickExtractor if isinstance(place[0], ModuleType) else value
        if (
            isinstance(value, etree.XPath)
            and origins.is_library_code(cls)
            and _is_imported(place[0])
        ):
            return Imported(runtime.xpath_signature(value))
        if self.is_marked and isinstance(value, _MADE_BY_IMPORT) and _is_imported(place[0]):
            return Imported(None)
        return self._withheld(place, value) or value

    def _withheld(
        self, place: Place, value: Any, *, is_mirrored: bool = False
    ) -> Unsendable | None:
        """Prices a value before it is copied. A large table often serves a rare branch."""
        key, most = key_of(place), self.limits[0] if is_mirrored else min(self.limits)
        if (
            most == math.inf
            or place[0] == PROCESS_STATE
            or self._affordable.get(key, self) is value
        ):
            return None
        if sizes.entries_in([value], skip=self._side.owners.values()) <= max(most, _FEW_ENTRIES):
            self._affordable[key] = value
            return None
        step = "copy" if most == self.limits[0] else "compare for each page"
        reason = Reason(Cause.TOO_LARGE, f"uses {describe(place)}, which is too large to {step}")
        self.unsendable[key] = value, reason
        return Unsendable(reason)

    def weigh_again(self) -> None:
        """The longer a crawl runs, the more it can afford."""
        for key, (_, reason) in list(self.unsendable.items()):
            if reason.cause is Cause.TOO_LARGE:
                del self.unsendable[key]

    def _guarded(self, place: Place, value: Any) -> CounterRef | TableRef | Unsendable | None:
        (owner, name), reach = place, self._reach
        if not self._can_guard(owner) or (token := self._side.token_of(place)) in self.whole:
            return None
        use = reach.use_of(place)
        if type(value) in tables.NUMBERS:
            # An attribute's guard sees which line asks for it. Nothing stands before a global.
            others = reach.global_uses[name] & ~Use.ADD if isinstance(owner, ModuleType) else None
            may_end = others is not None and self.is_marked
            return (
                CounterRef(token, value) if Use.ADD in use and not others and not may_end else None
            )
        if self.is_marked or not tables.is_used_by_entry(value, use):
            return None
        is_mirrored = Use.LOOK in use
        if is_mirrored and (withheld := self._withheld(place, value, is_mirrored=True)):
            return withheld
        if is_mirrored and not self._side.mirror(token, value).current():
            return None
        return TableRef(token, type(value), getattr(value, "default_factory", None), is_mirrored)

    def _can_guard(self, owner: Any) -> bool:
        """Not where the user's own code would get to see the guard."""
        if isinstance(owner, ModuleType):
            return True
        is_instance = is_owner(owner)
        if not is_instance and (not isinstance(owner, type) or origins.is_library_code(owner)):
            return False
        cls: Any = type(self._side.owners[owner]) if is_instance else type(owner)
        hooks = (cls.__setattr__, cls.__getattribute__)
        has_hooks = any(isinstance(hook, FunctionType) for hook in hooks)
        return not has_hooks and (is_instance or not self._reach.introspects)

    def of_function(self, function: FunctionType) -> Reason | None:
        reason, facts = hazards.in_function(function), read(function)
        self.tests_identity |= facts.tests_identity
        if not reason and facts.tests_identity and _may_unmask_sets(facts):
            reason = Reason(Cause.WOULD_DIFFER, "compares a type to set with `is`")
            reason = reason.at_start_of(function)
        is_unseen = self._reach.mentions(_LXML) if self.is_marked else not forking.is_possible()
        if not reason and is_unseen:
            reason = hazards.without_a_seal(function)
        if reason:
            if not self.is_marked:
                return reason
            self.is_unrepeatable = True
        imports = (name for name, level in read(function).imports if not level)
        if reason := next(filter(None, map(self.of_library, imports)), None):
            return reason.at_start_of(function)
        home = origins.home_of(function)
        for name in sorted(facts.globals) if home and self.unsendable else ():
            unsendable = self.unsendable.get(key_of((home, name)))
            if unsendable and unsendable[0] is function.__globals__.get(name):
                return unsendable[1].at(self._reach.site_of(name))
        return None

    def of_class(self, cls: type) -> Reason | None:
        if self.is_marked or self._side.is_owners_class(cls):
            return None
        if members.has_hidden_state(cls):
            return Reason(
                Cause.WOULD_DIFFER, f"uses {cls.__name__}, which keeps state in its fields"
            )
        return next(filter(None, map(self.of_function, members.hidden_functions(cls))), None)

    def of_library(self, module: str) -> Reason | None:
        is_plain = type(sys.modules.get(module, sys)) is ModuleType
        if not is_plain and origins.is_user_module(module):
            return Reason(Cause.WOULD_DIFFER, f"uses {module}, which changes its own class")
        # Only a fork has every module loaded and guarded before the job begins.
        is_guarded = is_plain and forking.is_possible() and not self.is_marked
        reason = (compiled.objection_to if is_guarded else compiled.objection_to_package)(module)
        self.is_unrepeatable |= bool(reason) and self.is_marked
        return None if self.is_marked else reason


def _may_unmask_sets(facts: Facts) -> bool:
    """A worker's stand-in for a set has a type that is only equal to ``set``."""
    uses = (mention for mention in facts.mentions if mention.is_global and mention.use != Use.CALL)
    names = {mention.name for mention in uses}
    return "type" in names and not names.isdisjoint(("set", "frozenset"))


def _is_imported(owner: Any) -> bool:
    if isinstance(owner, type):
        return origins.is_found_by_name(owner) and origins.is_importable(owner.__module__)
    return isinstance(owner, ModuleType) and origins.is_importable(owner.__name__)
