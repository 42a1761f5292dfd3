"""Decides whether a worker may keep a cache of its own for a ``functools.cache`` function."""

from __future__ import annotations

import linecache
import re
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

from scrapy_offparse._compat import runtime
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.kinds import is_constant
from scrapy_offparse._guards.code.sites import read

_PURE_LIBRARIES = frozenset(
    {"builtins", "re", "string", "textwrap", "unicodedata", "html", "json", "urllib"}
    | {"math", "decimal", "fractions", "statistics", "datetime", "calendar", "ipaddress", "typing"}
    | {"collections", "functools", "itertools", "operator", "_operator", "difflib", "posixpath"}
    | {
        "base64",
        "binascii",
        "codecs",
        "hashlib",
        "_hashlib",
        "zlib",
        "w3lib",
        "slugify",
        "unidecode",
    }
)
_IMPURE = frozenset({"print", "input", "open", "now", "utcnow", "today", "request", "exists"})
_BY_COMPUTED_NAME = r"\b(?:setattr|vars)\((?!self\b|cls\b|type\()|(?<!self)\.__dict__"


def results_to_send(cached: Any) -> dict[Any, Any] | None:
    """The cache's contents, or None if a worker would work out the very same."""
    results = runtime.cached_results(cached)
    if _is_pure(cached.__wrapped__, set()) and all(map(is_constant, results.values())):
        return None
    return results


def _is_pure(function: Any, seen: set[int]) -> bool:
    """Whether it depends on nothing but its arguments and constants."""
    if id(function) in seen:
        return True
    seen.add(id(function))
    if type(function) is runtime.CACHED_FUNCTION:
        return _is_pure(function.__wrapped__, seen)
    if not isinstance(function, FunctionType) or function.__closure__:
        return False
    facts, home = read(function), origins.home_of(function)
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    if not home or facts.names & _IMPURE or not all(map(is_constant, defaults)):
        return False
    if any(level or not _is_pure_library(name) for name, level in facts.imports):
        return False
    values = {name: vars(home)[name] for name in facts.globals if name in vars(home)}
    return all(_stays(home, name, value, seen) for name, value in values.items())


def _stays(home: ModuleType, name: str, value: Any, seen: set[int]) -> bool:
    if _may_be_rebound(home.__name__, name):
        return False
    if isinstance(value, ModuleType):
        return _is_pure_library(value.__name__)
    if callable(value) and hasattr(value, "__module__") and origins.is_library_code(value):
        return _is_pure_library(value.__module__ or "")
    if callable(value):
        return _is_pure(value, seen)
    return is_constant(value) and _is_pure_library(type(value).__module__)


def _is_pure_library(module: str) -> bool:
    return module.partition(".")[0] in _PURE_LIBRARIES and module != "urllib.request"


@lru_cache(maxsize=1024)
def _may_be_rebound(home: str, name: str) -> bool:
    inside = re.compile(rf"\bglobal\b.*\b{name}\b|\bglobals\(\)|\bsys\.modules\b")
    outside = re.compile(rf"\.{name}\s*(?:[-+*/|&:,]|=(?!=))|{_BY_COMPUTED_NAME}")
    for each, module in origins.user_modules().items():
        source = "".join(linecache.getlines(vars(module).get("__file__") or "", vars(module)))
        if each == home and (not source or inside.search(source)):
            return True
        if home.rpartition(".")[2] in source and outside.search(source):
            return True
    return False
