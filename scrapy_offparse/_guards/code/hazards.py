"""What a function can't do in a worker process, though no guard there would notice it."""

from __future__ import annotations

import dis
import signal
import sys
from collections.abc import Iterable
from functools import partial
from itertools import pairwise, takewhile
from types import FunctionType, ModuleType
from typing import Any

from scrapy_offparse._guards.code import compiled, origins
from scrapy_offparse._guards.code.sites import Facts, Mention, Use, read
from scrapy_offparse._marks import ON_REACTOR, mark_of
from scrapy_offparse._reasons import Cause, Reason, site_of

_effect, _crawler = partial(Reason, Cause.EFFECT), partial(Reason, Cause.NEEDS_CRAWLER)
_differs = partial(Reason, Cause.WOULD_DIFFER)

_WRITERS = ("write", "write_c14n", "write_output", "xmlfile", "htmlfile")
_SCHEMAS = ("XMLSchema", "DTD", "RelaxNG", "Schematron")
_PARSERS, _STREAMS = ("parse", "iterparse"), ("BytesIO", "StringIO", "open")
_OF_A_LOGGER = ("handlers", "hasHandlers", "propagate")
_NAMESPACES = {"vars", "__dict__", "getattr_static"}
_CLASSES = {"type", "cls", "__class__", "__mro__", "__bases__"}
_BY_NAME = {
    "inspect_response": _crawler("opens a shell"),
    "set_trace": _crawler("opens a debugger"),
    "warn_explicit": _differs("counts a warning in its own way"),
    "__subclasses__": _differs("finds code by name at run time"),
    **dict.fromkeys(("__globals__", "f_globals"), _differs("reads another function's globals")),
    **dict.fromkeys(("get_objects", "get_referrers"), _differs("searches the process's objects")),
}
_BY_BUILTIN = {
    "breakpoint": _crawler("opens a debugger"),
    "input": _crawler("reads from the terminal"),
    "exec": _differs("calls exec(), which can reach any global"),
    "globals": _differs("calls globals()"),
}
_BY_MODULE: dict[ModuleType, dict[str, Reason]] = {
    signal: dict.fromkeys(
        ("signal", "alarm", "setitimer", "raise_signal"), _crawler("handles signals")
    ),
    sys: {
        "modules": _differs("finds code by name at run time"),
        **dict.fromkeys(
            ("stdin", "__stdout__", "__stderr__"), _crawler("uses the process's own streams")
        ),
    },
}


def in_function(function: FunctionType) -> Reason | None:
    if mark_of(function) == ON_REACTOR:
        return Reason(Cause.CALLS_MARKED, f"calls {function.__name__}, which is marked @on_reactor")
    facts = read(function)
    for mention in facts.mentions:
        if reason := _in_mention(function, facts, mention):
            return reason.at(site_of(mention.code, mention.line))
    # A worker's stand-ins for the members of a class, and for a set, show to these alone.
    if facts.names & _NAMESPACES and {*facts.names, *function.__code__.co_varnames} & _CLASSES:
        return _differs("may read a class's namespace").at_start_of(function)
    named = {each.name for each in facts.mentions if each.is_global and each.use != Use.CALL}
    if facts.tests_identity and "type" in facts.globals and named & {"set", "frozenset"}:
        return _differs("compares a type to set with `is`").at_start_of(function)
    objections = (compiled.objection_to(name) for name, level in facts.imports if not level)
    return next((each.at_start_of(function) for each in objections if each), None)


def in_entry(function: FunctionType) -> Reason | None:
    """Also a need of the engine that comes before any branch, and so is no rare one."""
    code, steps = function.__code__, list(dis.get_instructions(function))
    for before, step in pairwise(takewhile(lambda each: not _branches(each), steps)):
        if (before.argval, step.argval) == ("crawler", "engine") and step.opname == "LOAD_ATTR":
            line = next(n for start, end, n in code.co_lines() if start <= step.offset < end)
            return _crawler("uses crawler.engine", site_of(code, line))
    return in_function(function)


def _branches(step: dis.Instruction) -> bool:
    return step.opcode in dis.hasjrel or step.opcode in dis.hasjabs


def _in_mention(function: FunctionType, facts: Facts, mention: Mention) -> Reason | None:
    name, namespace = mention.name, function.__globals__
    if name in _BY_NAME:
        return _BY_NAME[name]
    if name in _OF_A_LOGGER and not mention.on_self and not mention.is_global:
        return _differs("looks at the logging set-up")
    if name == "offload" and mention.on_self:
        return Reason(Cause.WAITS, "calls self.offload(), which waits")
    if mention.is_global and name not in namespace:
        # A worker puts guarded versions into the function's module.
        is_unguarded = name in ("id", "hash", "eval") and not origins.home_of(function)
        if is_unguarded and function.__name__ not in ("__hash__", "__repr__"):
            return _differs(f"calls {name}()")
        return _BY_BUILTIN.get(name)
    for module, reasons in _BY_MODULE.items():
        if mention.is_global:
            for member, reason in reasons.items():
                if namespace[name] is getattr(module, member, facts):
                    return reason
        elif name in reasons and _follows(module, function, facts, mention):
            return reasons[name]
    return None


def without_a_seal(function: FunctionType) -> Reason | None:
    """lxml opens a path itself, which only the kernel sees."""
    facts = read(function)
    for mention in facts.mentions:
        if mention.name in _WRITERS + _SCHEMAS or _parses_a_file(function, facts, mention):
            return _effect("may use a file through lxml", site_of(mention.code, mention.line))
    return None


def _parses_a_file(function: FunctionType, facts: Facts, mention: Mention) -> bool:
    if mention.on_self or not facts.names.isdisjoint(_STREAMS):
        return False
    if mention.is_global:
        value: Any = function.__globals__.get(mention.name)
        return compiled.package_of(value) == "lxml" and value.__name__ in _PARSERS
    beside = (m.name for m in facts.mentions if m.is_global and m.line == mention.line)
    return mention.name in _PARSERS and "lxml" in _packages_of(function, facts, beside)


def _packages_of(function: FunctionType, facts: Facts, names: Iterable[str]) -> set[str]:
    """Those of some of its globals, and those that it imports."""
    named = {compiled.package_of(function.__globals__.get(name)) for name in names}
    return named | {name.partition(".")[0] for name, level in facts.imports if not level}


def _follows(module: ModuleType, function: FunctionType, facts: Facts, mention: Mention) -> bool:
    """Whether an attribute may be the module's: it is named on the same line, or imported here."""
    before = (m for m in facts.mentions if m.is_global and m.line == mention.line)
    named = any(function.__globals__.get(m.name) is module for m in before)
    return named or (module.__name__, 0) in facts.imports
