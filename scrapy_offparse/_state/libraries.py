"""Tells which installed packages may act outside the process unseen.

Compiled code raises no audit event, so it is trusted only if it is known to do nothing but compute.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import FunctionType, ModuleType

from lxml import etree

from scrapy_offparse._state import origins
from scrapy_offparse._state.refusal import OUTSIDE

# Whatever these do outside the process goes through Python's own files and sockets.
_HARMLESS = frozenset(
    {"scrapy", "scrapy_offparse", "twisted", "zope", "parsel", "w3lib", "itemloaders"}
    | {"itemadapter", "frostwork", "lxml", "selectolax", "html5_parser", "nh3", "regex", "_regex"}
    | {"re2", "markupsafe", "orjson", "ujson", "simplejson", "rapidjson", "msgspec", "msgpack"}
    | {"jiter", "chompjs", "_chompjs", "yaml", "_yaml", "tomli", "pydantic", "pydantic_core"}
    | {"rpds", "wrapt", "lazy_object_proxy", "pendulum", "ciso8601", "dateutil"}
    | {"charset_normalizer", "chardet", "cchardet", "brotli", "_brotli", "zstandard", "backports"}
    | {"rapidfuzz", "Levenshtein", "xxhash", "mmh3", "numpy", "pandas", "scipy", "shapely", "PIL"}
    | {"cryptography", "OpenSSL", "cffi", "_cffi_backend", "bcrypt", "requests", "urllib3"}
    | {"httpx", "aiohttp", "multidict", "yarl", "frozenlist", "propcache"}
)
# Compiled, or able to load a compiled driver that they haven't imported yet.
_DRIVERS = frozenset(
    {"sqlalchemy", "peewee", "django", "psycopg", "psycopg2", "MySQLdb", "mariadb", "pyodbc"}
    | {"pymssql", "oracledb", "cx_Oracle", "duckdb", "lmdb", "plyvel", "confluent_kafka", "grpc"}
    | {"pycurl", "curl_cffi", "zmq", "dbm", "_dbm", "_gdbm", "shelve"}
)


def objection_to(module: str) -> str | None:
    package = module.partition(".")[0]
    is_users = package in sys.modules and origins.is_user_module(package)
    if is_harmless(package) or (is_users and not _is_compiled(sys.modules.get(module))):
        return None
    found = _unknown_behind(package, len(sys.modules))
    return found and f"uses {found}, whose compiled code may act {OUTSIDE}"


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


def leads_to_lxml(package: str) -> bool:
    """Scrapy and parsel don't count: they hand out elements only."""
    if not package or is_harmless(package) or origins.is_user_module(package):
        return package == "lxml"
    return "lxml" in _behind(package, len(sys.modules))


@lru_cache(maxsize=256)
def _behind(package: str, modules_loaded: int) -> list[str]:
    """The package and those that it has imported. What harmless ones import is left out."""
    packages, found = _packages(modules_loaded), [package]
    for name in found:
        modules = () if is_harmless(name) else packages[name]
        used = {package_of(value) for module in modules for value in list(vars(module).values())}
        found += sorted(used.difference(found, [""]))
    return found


@lru_cache(maxsize=1)
def _packages(_modules_loaded: int) -> defaultdict[str, list[ModuleType]]:
    packages = defaultdict(list)
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType:
            packages[name.partition(".")[0]].append(module)
    return packages


def _is_compiled(module: ModuleType | None) -> bool:
    return str(getattr(module, "__dict__", {}).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))


def package_of(value: object) -> str:
    if type(value) is ModuleType:
        return value.__name__.partition(".")[0]
    if issubclass(type(value), type | FunctionType) or type(value) is type(etree.parse):
        return str(value.__module__).partition(".")[0]
    return ""
