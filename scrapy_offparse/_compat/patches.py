"""Tells whether the code that a shortcut bypasses is still the libraries' own."""

from __future__ import annotations

import gc
import importlib
import re
import sys
from collections.abc import Iterator
from functools import cache
from itertools import repeat
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lxml import etree

_LIBRARIES = frozenset({"scrapy", "parsel", "w3lib"}).union(
    sys.stdlib_module_names - {"unittest"},
    ("charset_normalizer", "frostwork", "itemadapter", "lxml", "pydispatch", "six", "twisted"),
    ("backports", "brotli", "_brotli", "brotlicffi", "zstandard"),
)
# The names under which these libraries import something that is called otherwise.
_ALIASES = {"unique_list": "unique", "_ParselSelector": "Selector", "sha1": "openssl_sha1"}
_ALIASES["match"] = "prefixmatch"  # from Python 3.15 on
_ALIASES["ref"] = "ReferenceType"
_ALIASES["text_type"] = "str"  # in six
_LARGEST_TABLE = 32
_CONSTANTS = (str, bytes, int, frozenset, tuple, re.Pattern)
_CACHED_FUNCTION = type(cache(len))


class Route:
    """The code that some entry points lead to, each given as "module[:Class] name ...".

    A class without names stands for all its methods. Calls are followed through the modules whose
    names start with one of ``through``, and each name on the way adds to the cost of a check.
    """

    def __init__(self, *entries: str, through: tuple[str, ...] = ()) -> None:
        self._entries, self._through = entries, through
        self._survey: _Survey | None = None
        self._first_seen: dict[tuple[Any, str], Any] = {}
        self._was_patched = False

    def is_stock(self) -> bool:
        return self._current().is_stock

    def was_always_stock(self) -> bool:
        """For a shortcut whose results are kept, and so would outlast a patch."""
        return self.is_stock() and not self._was_patched

    def strings(self) -> set[str]:
        """Every string that the code spells out or has a name for, as of the last check."""
        return (self._survey or self._current()).strings

    def _current(self) -> _Survey:
        survey = self._survey
        if survey is None or not survey.is_current():
            survey = self._survey = _Survey(self._entries, self._through, self._first_seen)
            self._was_patched |= not survey.is_stock
        return survey


class _Survey:
    """What each name on a route held at one time."""

    def __init__(
        self, entries: tuple[str, ...], through: tuple[str, ...], first_seen: dict[Any, Any]
    ) -> None:
        self.is_stock = True
        self.strings: set[str] = set()
        self._through, self._first_seen = through, first_seen
        self._found: dict[tuple[Any, str], Any] = {}
        self._functions: set[FunctionType] = set()
        self._classes: set[type] = set()
        self._attributes: set[str] = set()
        self._tables: list[Any] = []
        for entry in entries:
            self._enter(*entry.split())
        # Whose attribute a name is can't be read from the code, so it is tried on each class.
        done: set[tuple[type, str]] = set()
        while pairs := {(c, n) for c in self._classes for n in self._attributes & {*dir(c)}} - done:
            done |= pairs
            for cls, name in pairs:
                self._visit_member(cls, name)
        self._owners = [owner for owner, _ in self._found]
        self._names = [name for _, name in self._found]
        self._values = list(self._found.values())
        self._copies = list(map(_copy, self._tables))
        # Code and defaults, among others. Reading each by name would raise an audit event.
        self._insides = gc.get_referents(*self._functions)

    def is_current(self) -> bool:
        return (
            list(map(getattr, self._owners, self._names, repeat(None))) == self._values
            and self._tables == self._copies
            and gc.get_referents(*self._functions) == self._insides
        )

    def _enter(self, path: str, *names: str) -> None:
        module_name, _, class_name = path.partition(":")
        module = importlib.import_module(module_name)
        for name in [class_name] if class_name else names:
            self._visit(module, name)
        if isinstance(cls := getattr(module, class_name, None), type):
            self._classes.add(cls)
            for name in names or [n for n, v in vars(cls).items() if type(v) is FunctionType]:
                self._visit_member(cls, name)

    def _visit_member(self, cls: type, name: str) -> None:
        for base in cls.__mro__[:-1]:
            if base is cls or name in vars(base):
                self._visit(base, name)

    def _visit(self, owner: Any, name: str) -> None:
        if (owner, name) in self._found or name in ("__class__", "__dict__", "__name__"):
            return
        value = self._found[owner, name] = getattr(owner, name, None)
        is_cache = "cache" in name or _package(owner) == "urllib"
        if is_table := type(value) is dict and not is_cache and len(value) <= _LARGEST_TABLE:
            self._tables.append(value)
        if is_table or isinstance(value, _CONSTANTS):
            self._expect_as_before((owner, name), _copy(value))
        if isinstance(owner, ModuleType) and callable(value):
            called = str(getattr(value, "__name__", name))
            self.is_stock &= called.strip("_") in (name.strip("_"), _ALIASES.get(name))
        self._judge(value)

    def _expect_as_before(self, key: object, value: object) -> None:
        self.is_stock &= self._first_seen.setdefault(key, value) == value

    def _judge(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self.strings.add(value)
        elif kind in (tuple, frozenset, set, list, dict):
            for each in [*value, *value.values()] if kind is dict else [*value]:
                self._judge(each)
        elif kind is property:
            self._judge((value.fget, value.fset))
        elif kind is FunctionType:
            self._judge_function(value)
        elif kind is _CACHED_FUNCTION:
            self._judge(value.__wrapped__)
        elif isinstance(value, type):
            self.is_stock &= _package(value) in _LIBRARIES
        elif kind.__name__ == "method":
            self._judge(value.__func__)
        elif callable(value) and kind is not etree.XPath and kind.__module__ != "typing":
            # Compiled functions, descriptors and type hints pass. Mocks, partials and others don't.
            is_compiled = kind.__module__ == "builtins" or "cython" in kind.__name__
            home = getattr(value, "__module__", None) or "builtins"
            self.is_stock &= is_compiled and home.partition(".")[0] in _LIBRARIES

    def _judge_function(self, function: FunctionType) -> None:
        if function in self._functions:
            return
        # functools.wraps copies __module__, but neither the globals nor the code.
        names, code = function.__globals__, function.__code__
        module = sys.modules.get(names.get("__name__", ""))
        is_generated = code.co_filename.startswith("<")
        if is_generated and names.get("__name__", "").startswith("namedtuple_"):
            return
        is_at_home = is_generated or code.co_filename == names.get("__file__")
        if not module or _package(module) not in _LIBRARIES or not is_at_home:
            self.is_stock = False
            return
        self._judge(getattr(function, "__wrapped__", None))
        if not module.__name__.startswith(self._through):
            return
        self._functions.add(function)
        self._expect_as_before(function, (code, function.__defaults__))
        used = {name for each in _nested(code) for name in each.co_names}
        self._attributes |= used - {"__init__"}
        self._judge([each.co_consts for each in _nested(code)])
        self._judge([d for d in function.__defaults__ or () if type(d) is str])
        # A dotted name is a module that the function imports by itself.
        others = (sys.modules.get(name) if "." in name else names.get(name) for name in used)
        for owner in (module, *(other for other in others if isinstance(other, ModuleType))):
            self.is_stock &= _package(owner) in _LIBRARIES
            for name in used & vars(owner).keys() if _package(owner) != "sys" else ():
                self._visit(owner, name)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _package(owner: Any) -> str:
    return str(owner.__module__ if isinstance(owner, type) else owner.__name__).partition(".")[0]


def _copy(value: Any) -> Any:
    return {key: _copy(each) for key, each in value.items()} if type(value) is dict else value
