"""Things that a function can't do in a worker process, whatever it is lent."""

from __future__ import annotations

import itertools
import linecache
import os
import random
from types import FunctionType, ModuleType

from scrapy_offparse._state import origins
from scrapy_offparse._state.facts import Facts, Use

_BY_NAME = {
    "inspect_response": "opens a shell",
    "set_trace": "opens a debugger",
    "setitimer": "sets a signal timer",
    **dict.fromkeys(
        ("__subclasses__", "__import__", "import_module", "load_object"),
        "finds code by name at run time",
    ),
}
_BY_BUILTIN = {
    "breakpoint": "opens a debugger",
    "input": "reads from the terminal",
    "eval": "calls eval(), which can reach any global",
    "exec": "calls exec(), which can reach any global",
    "globals": "calls globals()",
}
_EVENT_LOOP = ("asyncio", "_asyncio", "twisted.internet")
_STATS_READS = frozenset({"get_value", "get_stats", "set_stats", "clear_stats"})
_FILE_READS = frozenset({"load", "read", "readline", "readlines", "read_text", "read_bytes"})
_FILE_REWRITES = frozenset({"dump", "write", "writelines", "write_text", "write_bytes"})
_IMPURE = frozenset(
    {"print", "debug", "info", "warn", "warning", "error", "inc_value"}
    | {"uuid1", "uuid4", "random", "secrets", "now", "utcnow", "today", "time"}
)
FILE_WRITES = frozenset({"open", "write", "write_text", "write_bytes", "writerow", "writerows"})


def in_function(function: FunctionType, facts: Facts) -> str | None:
    namespace = function.__globals__
    for name in facts.names & _BY_NAME.keys():
        return _BY_NAME[name]
    builtins = facts.globals - namespace.keys()
    for name in builtins & _BY_BUILTIN.keys():
        return _BY_BUILTIN[name]
    seeded_hashes = os.environ.get("PYTHONHASHSEED", "").isdigit()
    if "hash" in builtins and function.__name__ != "__hash__" and not seeded_hashes:
        return "calls hash(), which differs between processes"
    values = [namespace.get(name) for name in facts.globals]
    modules = {name for name, _ in facts.imports} | set(map(_module_of, values))
    if any(f"{name}.".startswith(f"{loop}.") for name in modules for loop in _EVENT_LOOP):
        return "uses the event loop"
    if ("random" in modules or any(map(_is_random, values))) and _random_is_seeded():
        return "draws from the random module, which the project seeds"
    return None


def in_cached_function(function: FunctionType, facts: Facts) -> str | None:
    if facts.names & _IMPURE:
        return f"calls {function.__name__}, which is cached to do something only once"
    return None


def in_names(names: set[str]) -> str | None:
    """Judges all the names that a callback and its helpers mention."""
    opens = names & {"open", "read_text", "read_bytes"}
    if opens and names & _FILE_READS and names & _FILE_REWRITES:
        return "reads and writes files, which two workers might do at once"
    return None


def in_use(use: Use, *, on_stats: bool = False) -> str | None:
    path = (use.root, *use.attributes)
    if path[-2:] in (("signal", "signal"), ("signal", "alarm")):
        return "sets a signal handler"
    if (on_stats or "stats" in path[:-1]) and path[-1] in _STATS_READS:
        return "reads the stats"
    if path[:2] == ("sys", "modules"):
        return "finds code by name at run time"
    if ("crawler", "engine") in itertools.pairwise(path):
        return f"uses {use.root}.crawler.engine"
    if path[:2] == ("response", "certificate"):
        return "uses response.certificate"
    return None


def _module_of(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    owner = value if isinstance(value, type | FunctionType) else type(value)
    return owner.__module__ or ""


def _is_random(value: object) -> bool:
    return any(value is getattr(random, name) for name in random.__all__ if name.islower())


def _random_is_seeded() -> bool:
    """An unseeded generator is as good in one process as in another."""
    return any(
        "seed(" in line
        for module in origins.user_modules().values()
        for line in linecache.getlines(vars(module).get("__file__") or "", vars(module))
    )
