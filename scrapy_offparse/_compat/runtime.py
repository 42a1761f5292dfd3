"""State that Python and lxml keep to themselves, read through the garbage collector."""

from __future__ import annotations

import asyncio
import codecs
import encodings
import functools
import gc
import os
import sys
from typing import Any

from lxml import etree

CACHED_FUNCTION = type(functools.cache(len))
ELEMENT = type(etree.Element("a"))


def cache_of(function: Any) -> dict[Any, Any]:
    """The dict behind ``functools.lru_cache``. It changes whenever an entry comes or goes."""
    own = vars(function)
    return next(r for r in reversed(gc.get_referents(function)) if type(r) is dict and r is not own)


def cached_results(function: Any) -> dict[Any, Any]:
    """By argument tuple; or by the argument, where that is one str or int."""
    cache = cache_of(function)
    if function.cache_parameters()["maxsize"] is None:
        return dict(cache)
    # A bounded cache shows each key and then its result, with the link's type between entries.
    link = type(next(iter(cache.values()), None))
    inside = [r for r in gc.get_referents(function) if r is not type(function) and r is not link]
    pairs = inside[: 2 * len(cache)]
    return dict(zip(pairs[::2], pairs[1::2], strict=True))


@functools.cache
def _registries() -> list[Any]:
    """Found by one member each, in a single search of the heap."""
    members = etree.FunctionNamespace(None), codecs.strict_errors, encodings.search_function
    frozen = gc.get_freeze_count()
    gc.unfreeze()  # or the search would miss them
    try:
        return [each for each in gc.get_referrers(*members) if type(each) in (dict, list)]
    finally:
        if frozen:
            gc.freeze()


@functools.cache
def xpath_registries() -> dict[bytes | None, Any]:
    """lxml's live table of XPath function namespaces, by URI."""
    default = etree.FunctionNamespace(None)
    return next(h for h in _registries() if type(h) is dict and h.get(None) is default)


@functools.cache
def codec_registries() -> tuple[Any, ...]:
    """Python's live table of error handlers, and its list of functions that find a codec."""
    tables = [h for h in _registries() if type(h) is dict and "strict" in h]
    return (*tables, *(h for h in _registries() if type(h) is list))


def xpath_signature(xpath: etree.XPath) -> str:
    """Equal for two compiled expressions with the same text, namespaces and extensions."""
    contexts = [r for r in gc.get_referents(xpath) if type(r).__name__ == "_XPathContext"]
    namespaces = [r for r in gc.get_referents(*contexts) if type(r) is list][:1]
    return repr((type(xpath), xpath.path, [n for n in namespaces if n]))


def instances_of(cls: type) -> list[Any]:
    """Of a class and its subclasses, however well they are hidden."""
    classes, frozen = [cls], gc.get_freeze_count()
    for each in classes:
        classes += type.__subclasses__(each)
    gc.unfreeze()  # or the search would miss some
    try:
        return [each for each in gc.get_referrers(*classes) if issubclass(type(each), cls)]
    finally:
        if frozen:
            gc.freeze()


def dict_of(holder: object) -> dict[str, Any]:
    """The dict behind ``vars(holder)``, which for a class is only a view."""
    if issubclass(type(holder), type):
        return gc.get_referents(vars(holder))[0]  # type: ignore[no-any-return]
    return object.__getattribute__(holder, "__dict__")  # type: ignore[no-any-return]


def remove_reactor() -> object:
    """So that another can be installed."""
    return sys.modules.pop("twisted.internet.reactor", None)


def environment() -> dict[Any, Any]:
    """Compares equal for as long as ``os.environ`` is the same, and far faster."""
    return dict(getattr(os.environ, "_data", os.environ))


def set_running_loop(loop: Any) -> None:
    asyncio._set_running_loop(loop)


def self_test() -> bool:
    for size in (None, 4):
        cached = functools.lru_cache(size)(lambda *args: [*args])
        cached("a"), cached(1, 2)
        if cached_results(cached) != {"a": ["a"], (1, 2): [1, 2]}:
            return False
    paths = (etree.XPath("a:b", namespaces={"a": uri}) for uri in ("urn:a", "urn:b"))
    return len(set(map(xpath_signature, paths))) == 2 and None in xpath_registries()
