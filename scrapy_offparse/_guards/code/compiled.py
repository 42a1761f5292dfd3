"""Tells which installed packages may keep state, or act outside the process, unseen.

Compiled code is trusted only if it is known to do nothing but compute.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from lxml import etree

from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._reasons import Cause, Reason

# Whatever these do outside the process goes through Python's own files and sockets.
_HARMLESS = frozenset(
    {"scrapy", "scrapy_offparse", "twisted", "zope", "parsel", "w3lib", "itemloaders"}
    | {"itemadapter", "frostwork", "lxml", "selectolax", "html5_parser", "nh3", "regex", "_regex"}
    | {"re2", "markupsafe", "orjson", "ujson", "simplejson", "rapidjson", "msgspec", "msgpack"}
    | {"jiter", "chompjs", "_chompjs", "yaml", "_yaml", "tomli", "pydantic", "pydantic_core"}
    | {"rpds", "wrapt", "lazy_object_proxy", "pendulum", "ciso8601", "dateutil", "wcwidth"}
    | {"charset_normalizer", "chardet", "cchardet", "brotli", "_brotli", "zstandard", "backports"}
    | {"rapidfuzz", "Levenshtein", "xxhash", "mmh3", "numpy", "pandas", "scipy", "shapely", "PIL"}
    | {"cryptography", "OpenSSL", "cffi", "_cffi_backend", "bcrypt", "requests", "urllib3"}
    | {"httpx", "aiohttp", "multidict", "yarl", "frozenlist", "propcache", "attr", "attrs"}
)
# Compiled, or able to load a compiled driver that they haven't imported yet.
_DRIVERS = frozenset(
    {"sqlalchemy", "peewee", "django", "psycopg", "psycopg2", "MySQLdb", "mariadb", "pyodbc"}
    | {"pymssql", "oracledb", "cx_Oracle", "duckdb", "lmdb", "plyvel", "confluent_kafka", "grpc"}
    | {"pycurl", "curl_cffi", "zmq", "dbm", "_dbm", "_gdbm", "shelve", "psutil"}
)
_NAMED = (type, FunctionType, BuiltinFunctionType, type(etree.parse))


def objection_to(module: str) -> Reason | None:
    """To any use of a module. What its Python code leads to shows in its image."""
    package = module.partition(".")[0]
    is_unknown = package in _DRIVERS or _is_compiled(sys.modules.get(module))
    return _acts_unseen(package) if is_unknown and not is_harmless(package) else None


def objection_to_package(module: str) -> Reason | None:
    """To anything that its package has imported, used or not."""
    package = module.partition(".")[0]
    if is_harmless(package) or (package in sys.modules and origins.is_user_module(package)):
        return objection_to(module)
    found = _unknown_behind(package, len(sys.modules))
    return _acts_unseen(found) if found else None


def package_behind(value: object) -> str | None:
    """Of a compiled function or class that isn't known to be harmless, or an instance of one."""
    known = _compiled_objects(len(sys.modules))
    return known.get(id(value)) or known.get(id(type(value)))


def _acts_unseen(package: str) -> Reason:
    return Reason(Cause.EFFECT, f"uses {package}, whose compiled code may act unseen")


@lru_cache(maxsize=1)
def _compiled_objects(modules_loaded: int) -> dict[int, str]:
    """By id, with their package. What such an object says of its own module may be untrue."""
    return {
        id(value): package
        for package, modules in _packages(modules_loaded).items()
        if not is_harmless(package)
        for module in filter(_is_compiled, modules)
        for value in list(namespace_of(module).values())
        if callable(value) and not (is_harmless(package_of(value)) and _is_found(value))
    }


def _is_found(value: Any) -> bool:
    home = sys.modules.get(value.__module__)
    return home is not None and namespace_of(home).get(value.__name__) is value


def is_harmless(module: str) -> bool:
    package = module.partition(".")[0]
    is_stdlib = package in sys.stdlib_module_names and package not in _DRIVERS
    # mypyc gives a package's shared code a top-level name.
    return is_stdlib or package in _HARMLESS or package.endswith("__mypyc")


@lru_cache(maxsize=256)
def _unknown_behind(package: str, modules_loaded: int) -> str | None:
    """The package itself, or one that it has imported, if that has unknown compiled code."""
    packages = _packages(modules_loaded)
    unknown = (name for name in _behind(package, modules_loaded) if not is_harmless(name))
    return next((n for n in unknown if n in _DRIVERS or any(map(_is_compiled, packages[n]))), None)


@lru_cache(maxsize=256)
def _behind(package: str, modules_loaded: int) -> list[str]:
    """The package and those that it has imported. What harmless ones import is left out."""
    packages, found = _packages(modules_loaded), [package]
    for name in found:
        modules = () if is_harmless(name) else packages[name]
        used = {
            package_of(value) for module in modules for value in list(namespace_of(module).values())
        }
        found += sorted(used.difference(found, [""]))
    return found


@lru_cache(maxsize=1)
def _packages(_modules_loaded: int) -> defaultdict[str, list[ModuleType]]:
    packages = defaultdict(list)
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType):
            packages[name.partition(".")[0]].append(module)
    return packages


def _is_compiled(module: ModuleType | None) -> bool:
    file = issubclass(type(module), ModuleType) and namespace_of(module).get("__file__")
    return str(file).endswith(tuple(EXTENSION_SUFFIXES))


def package_of(value: object) -> str:
    if issubclass(type(value), ModuleType):
        return str(namespace_of(value).get("__name__")).partition(".")[0]
    if issubclass(type(value), _NAMED):
        return str(getattr(value, "__module__", None) or "").partition(".")[0]
    return ""
