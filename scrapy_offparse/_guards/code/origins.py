"""Tells the user's code from libraries, and what a worker can import from what must be sent."""

from __future__ import annotations

import inspect
import os
import re
import site
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import distributions
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_NEVER_THE_USERS = frozenset({"scrapy", "scrapy_offparse", "builtins", "abc", "typing"})
_user_packages: set[str] = set()


def namespace_of(owner: Any) -> Mapping[str, Any]:
    """As ``vars()``, past any guard."""
    if issubclass(type(owner), type):  # isinstance() would ask a guard for __class__
        return vars(owner)  # type: ignore[no-any-return]
    namespace: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return namespace


def claim_packages(modules: Iterable[str]) -> frozenset[str]:
    """Count these modules' packages as the user's, even if they are installed like a library."""
    _user_packages.update({name.partition(".")[0] for name in modules} - _NEVER_THE_USERS)
    is_user_module.cache_clear()
    return frozenset(_user_packages)


@cache
def library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return tuple({os.path.join(f, "") for f in [*folders, *map(os.path.realpath, folders)]})


def is_user_file(path: str) -> bool:
    if not path.endswith((".py", ".pyc")) or path.startswith(library_folders()):
        return False
    return not os.path.realpath(path).startswith(library_folders())


@cache
def is_user_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package == "__main__" or package in _user_packages:
        return True
    if package in _NEVER_THE_USERS:
        return False
    module = sys.modules.get(name)
    if module is None:  # code that was loaded by hand
        return True
    if not issubclass(type(module), ModuleType):  # some only pose as one
        return False
    path = namespace_of(module).get("__file__")
    if path is None and (folders := list(namespace_of(module).get("__path__") or ())):
        path = os.path.join(folders[0], "__init__.py")  # a namespace package
    return isinstance(path, str) and is_user_code(name, path)


def is_user_code(module: str, path: str) -> bool:
    package = module.partition(".")[0]
    if package in _user_packages or not is_user_file(path):
        return package in _user_packages
    # "pip install --target" puts libraries in any folder.
    depth = module.count(".") + os.path.basename(path).startswith("__init__.")
    folders = Path(path).absolute().parents
    return depth >= len(folders) or package not in _installed_in(str(folders[depth]))


@cache
def _installed_in(folder: str) -> frozenset[str]:
    """A checkout's own metadata has no RECORD, and an editable install's lists no modules."""
    records = (each.read_text("RECORD") or "" for each in distributions(path=[folder]))
    lines = (line for record in records for line in record.splitlines())
    return frozenset(re.split(r"[/.,]", line)[0] for line in lines if ".py," in line)


def is_importable(name: str) -> bool:
    """Whether importing a module would only define things, and not run the crawl again."""
    if not is_user_module(name):
        return True
    spec = getattr(sys.modules.get(name), "__spec__", None)
    # A module that is still being imported has started this crawl from its top level.
    if name == "__main__" or spec is None or getattr(spec, "_initializing", False):
        return False
    return "." not in name or is_importable(name.rpartition(".")[0])


def user_modules() -> dict[str, ModuleType]:
    modules = list(sys.modules.items())
    return {n: m for n, m in modules if isinstance(m, ModuleType) and is_user_module(n)}


def home_of(function: FunctionType) -> ModuleType | None:
    """The module whose globals a function uses. Generated code may have a dict of its own."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    is_home = issubclass(type(module), ModuleType) and namespace_of(module) is function.__globals__
    return module if is_home else None


def is_user_function(function: FunctionType) -> bool:
    home = home_of(function)
    return is_user_module(home.__name__ if home else function.__module__ or "")


def is_written_by_user(function: FunctionType) -> bool:
    """And not generated for a class of the user's, as by ``dataclasses``."""
    return is_user_function(function) and function.__code__.co_filename[0] != "<"


def is_found_by_name(value: Any) -> bool:
    """Whether plain pickle would find this very class or function again."""
    found: Any = sys.modules.get(getattr(value, "__module__", None) or "")
    for part in getattr(value, "__qualname__", "<").split("."):
        found = getattr(found, part, None)
    return found is value


def is_library_code(value: Any) -> bool:
    """Whether a class or function is the same in every process, so its name is enough."""
    if isinstance(value, FunctionType) and is_user_function(value):
        return False
    return not is_user_module(value.__module__ or "") and is_found_by_name(value)


def imported_by(function: FunctionType, imports: Iterable[tuple[str, int]]) -> Iterator[ModuleType]:
    """The user's modules among those that a function imports, each given by name and level."""
    for name, level in imports:
        with suppress(ImportError, ValueError):
            name = resolve_name("." * level + name, function.__globals__.get("__package__"))
            if name in sys.modules and is_user_module(name):
                yield sys.modules[name]


def users_classes(owners: Iterable[object]) -> list[type]:
    """Those of some objects, with their bases."""
    return [cls for owner in owners for cls in type(owner).__mro__ if not is_library_code(cls)]


def defaults_of(cls: type) -> str:
    try:
        defaults = [parameter.default for parameter in inspect.signature(cls).parameters.values()]
    except (TypeError, ValueError):
        return ""
    return re.sub(r" at 0x\w+", "", repr(defaults))


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """A function's code, with that of every function, lambda and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def own_globals(function: FunctionType) -> dict[str, Any]:
    """The globals that a function without a home module may use."""
    names = {name for code in code_objects(function.__code__) for name in code.co_names}
    names.add("__name__")
    return {n: function.__globals__[n] for n in sorted(names) if n in function.__globals__}


def singleton(value: object) -> tuple[str, str] | None:
    """The module and name of a library's own object, such as a sentinel."""
    cls = type(value)
    found = _singletons(None if cls is object else cls.__module__, len(sys.modules)).get(id(value))
    return found[:2] if found else None


@lru_cache(maxsize=256)
def _singletons(module: str | None, _modules_loaded: int) -> dict[int, tuple[str, str, object]]:
    """The instances of its own classes that a library module keeps; for None, all plain objects."""
    found = {}
    for name in [module] if module else list(sys.modules):
        if name == "builtins" or is_user_module(name):
            continue
        for attribute, value in list(getattr(sys.modules.get(name), "__dict__", {}).items()):
            if type(value).__module__ == module if module else type(value) is object:
                found[id(value)] = (name, attribute, value)
    return found


def is_edited(path: str, since: float) -> bool:
    try:
        # A time in the future comes from another machine's clock.
        return since < os.stat(path).st_mtime <= time.time()
    except OSError:  # in an egg
        return False
