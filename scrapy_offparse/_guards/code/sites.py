"""Reads code: which names a function mentions, on which lines, and what it does with them there.

Without the source, or where it doesn't match, every use counts as `Use.OTHER`.
"""

from __future__ import annotations

import ast
import dis
import enum
import linecache
from collections import defaultdict
from functools import lru_cache
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from scrapy_offparse._guards.code.kinds import has_identity
from scrapy_offparse._guards.code.origins import code_objects


class Use(enum.Flag):
    NONE = 0
    STORE = enum.auto()
    ADD = enum.auto()
    """``x += 1`` or ``x = x + 1``: the sum goes nowhere else."""
    ADD_AT = enum.auto()
    """The same for one entry, also as ``x[key] = x.get(key, 0) + 1``."""
    LOOK = enum.auto()
    """Reads one entry, or the length."""
    PUT = enum.auto()
    """Adds, replaces or removes entries."""
    CALL = enum.auto()
    OTHER = enum.auto()
    """The value may go anywhere."""


BY_ENTRY = Use.ADD_AT | Use.LOOK | Use.PUT
WRITES = Use.STORE | Use.ADD | Use.ADD_AT | Use.PUT
_METHODS = {
    "get": Use.LOOK,
    **dict.fromkeys(("add", "append", "discard", "extend", "update"), Use.PUT),
    **dict.fromkeys(("pop", "remove", "setdefault"), Use.LOOK | Use.PUT),
}
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD")
_SELVES = ("self", "cls", "spider")


class Mention(NamedTuple):
    name: str
    code: CodeType
    line: int | None
    is_global: bool
    on_self: bool
    """Whether it may be an attribute of the spider, going by the name of what has it."""
    use: Use
    is_own: bool
    """Whether only ``self`` has it."""
    is_of_output: bool
    """Whether only an item or request on its way through the function has it."""


class Facts(NamedTuple):
    mentions: list[Mention]
    names: frozenset[str]
    """Every global, attribute and imported name."""
    globals: frozenset[str]
    strings: frozenset[str]
    imports: frozenset[tuple[str, int]]
    """Module and level of each import inside the function."""
    tests_identity: bool
    """Whether it may tell an object from an equal one."""
    cleans_up: bool
    """Whether it is a generator that runs code if it is closed at a yield."""


class _File(NamedTuple):
    uses: dict[tuple[int | None, str, bool], Use]
    """By line, name, and whether that is a variable's and not an attribute's."""
    on_self: set[tuple[int | None, str]]
    on_others: set[tuple[int | None, str]]
    beside_outputs: set[tuple[int | None, str]]
    guarded_yields: set[int]
    """The lines of those at which closing the generator runs code."""


def read(function: FunctionType) -> Facts:
    code = function.__code__
    linecache.getlines(code.co_filename, function.__globals__)  # asks an egg's loader if need be
    return _read(code, code.co_filename)


@lru_cache(maxsize=4096)
def _read(code: CodeType, filename: str) -> Facts:
    source, codes = _source(filename), list(code_objects(code))
    mentions, imports, tests_identity = [], set(), False
    for inner in codes:
        lines = {at: line for start, end, line in inner.co_lines() for at in range(start, end, 2)}
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            is_global = step.opname.endswith(("_GLOBAL", "_GLOBALS", "LOAD_NAME"))
            if is_global or step.opname.endswith(("_ATTR", "LOAD_METHOD")):
                key = line, name = lines.get(step.offset), step.argval
                use = source.uses.get((line, name, is_global), Use.OTHER)
                on_self = key in source.on_self
                is_own = on_self and key not in source.on_others
                is_of_output = key in source.on_others and key not in source.beside_outputs
                mentions.append(
                    Mention(name, inner, line, is_global, on_self, use, is_own, is_of_output)
                )
                tests_identity |= name == "id" if is_global else name in ("is_", "is_not")
            elif step.opname == "IS_OP":
                other = steps[index - 1]
                tests_identity |= other.opname != "LOAD_CONST" or has_identity(other.argval)
            elif step.opname == "IMPORT_NAME":
                level = steps[index - 2].argval
                imports.add((step.argval, level if isinstance(level, int) else 0))
    return Facts(
        mentions,
        frozenset(name for inner in codes for name in inner.co_names),
        frozenset(mention.name for mention in mentions if mention.is_global),
        frozenset(c for inner in codes for c in inner.co_consts if type(c) is str),
        frozenset(imports),
        tests_identity,
        any(line in source.guarded_yields for inner in codes for *_, line in inner.co_lines()),
    )


def use_on_line(frame: FrameType, name: str) -> Use:
    """What the running line does with attributes of that name."""
    return _source(frame.f_code.co_filename).uses.get((frame.f_lineno, name, False), Use.OTHER)


_MOST_SITES_KEPT = 10_000
_uses_at: dict[tuple[int, int, str], tuple[CodeType, Use]] = {}


def use_of_attribute(frame: FrameType, name: str) -> Use:
    """What a frame will do with the attribute that it is reading. ``getattr()`` doesn't tell."""
    code = frame.f_code
    key = id(code), frame.f_lasti, name  # hashing code takes long
    if not (found := _uses_at.get(key)):
        if len(_uses_at) >= _MOST_SITES_KEPT:
            _uses_at.clear()
        is_read = _attribute_reads(code).get(frame.f_lasti) == name
        found = _uses_at[key] = code, use_on_line(frame, name) if is_read else Use.OTHER
    return found[1]


@lru_cache(maxsize=1024)
def _attribute_reads(code: CodeType) -> dict[int, str]:
    steps = dis.get_instructions(code)
    return {step.offset: step.argval for step in steps if step.opname in _ATTRIBUTE_READS}


@lru_cache(maxsize=256)
def _source(filename: str) -> _File:
    source = _File(defaultdict(lambda: Use.NONE), set(), set(), set(), set())
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError, RecursionError):  # edited since it was imported
        return source
    parents: dict[ast.AST, Any] = {c: n for n in ast.walk(tree) for c in ast.iter_child_nodes(n)}
    sums = {part: use for node in parents for part, use in _parts_of_sum(node)}
    outputs = {name for node in parents for name in _outputs_in(node)}
    for node, parent in parents.items():
        if _runs_on_closing(node):
            inside = (
                each for each in ast.walk(node) if isinstance(each, ast.Yield | ast.YieldFrom)
            )
            source.guarded_yields.update(each.lineno for each in inside)
        if isinstance(node, ast.Name | ast.Attribute):
            name = node.id if isinstance(node, ast.Name) else node.attr
            use, extent = _use(node, parent, parents)
            for line in range(extent.lineno, (extent.end_lineno or extent.lineno) + 1):
                source.uses[line, name, isinstance(node, ast.Name)] |= sums.get(node, use)
                if isinstance(node, ast.Attribute) and _is_self(node.value):
                    source.on_self.add((line, name))
                if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self":
                    source.on_others.add((line, name))
                if getattr(node, "value", None) not in outputs:
                    source.beside_outputs.add((line, name))
    return source


def _runs_on_closing(node: ast.AST) -> bool:
    """Whether the statement runs code when a generator is closed inside it."""
    caught = [ast.unparse(each.type) if each.type else "" for each in getattr(node, "handlers", ())]
    catches = any(not each or "BaseException" in each or "GeneratorExit" in each for each in caught)
    has_finally = bool(getattr(node, "finalbody", None))
    return catches or has_finally or isinstance(node, ast.With | ast.AsyncWith)


def _outputs_in(node: ast.AST) -> list[ast.Name]:
    """In a pipeline's or an output hook's method, the uses of the variable that holds each."""
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return []
    bound: list[Any] = []
    if node.name == "process_item":
        bound = node.args.args[1:2]
    elif node.name.startswith("process_spider_output"):
        loops = (each for each in ast.walk(node) if isinstance(each, ast.For | ast.AsyncFor))
        bound = [each.target for each in loops if getattr(each.iter, "id", "") == "result"]
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name | ast.arg)]
    others = (each for each in names if each not in bound)
    rebound = {_name(each) for each in others if type(getattr(each, "ctx", 0)) is not ast.Load}
    variables = set(map(_name, bound)) - rebound
    return [each for each in names if isinstance(each, ast.Name) and each.id in variables]


def _name(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "arg", "")


def _use(node: ast.Name | ast.Attribute, parent: Any, parents: Any) -> tuple[Use, ast.expr]:
    """What is done with a value, and the expression that does it."""
    outer = parents.get(parent)
    if not isinstance(node.ctx, ast.Load):
        return (Use.OTHER if isinstance(parent, ast.AugAssign) else Use.STORE), node
    match parent:
        case ast.Subscript(value, index, context) if value is node:
            if isinstance(index, ast.Slice):
                return Use.OTHER, node
            is_blind = isinstance(context, ast.Store) and not isinstance(outer, ast.AugAssign)
            use = Use.PUT if is_blind else Use.LOOK
            return (use | Use.PUT if _is_changed(parent, parents) else use), parent
        case ast.Compare(_, [ast.In() | ast.NotIn()], [container]) if container is node:
            return Use.LOOK, parent
        case ast.Call(ast.Name("len"), [argument], []) if argument is node:
            return Use.LOOK, parent
        case ast.Call(function) if function is node:
            return Use.CALL, node
        case ast.Attribute(_, method) if getattr(outer, "func", None) is parent:
            return _METHODS.get(method, Use.OTHER), outer
    return Use.OTHER, node


def _is_changed(entry: ast.Subscript, parents: Any) -> bool:
    """Whether an entry, or something inside it, is plainly written to."""
    match parents.get(entry):
        case _ if not isinstance(entry.ctx, ast.Load):
            return True
        case ast.Subscript(value) as inner if value is entry:
            return _is_changed(inner, parents)
        case ast.Attribute(_, method):
            return Use.PUT in _METHODS.get(method, Use.NONE)
    return False


def _parts_of_sum(node: ast.AST) -> list[tuple[ast.AST, Use]]:
    """If the statement only adds to something, the mentions of that thing."""
    match node:
        case ast.AugAssign(target, ast.Add() | ast.Sub()):
            old: ast.expr = target
        case ast.Assign([target], ast.BinOp(old, ast.Add() | ast.Sub())):
            pass
        case _:
            return []
    text = ast.unparse
    if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Slice):
        match old:
            case ast.Subscript(table, key) | ast.Call(ast.Attribute(table, "get"), [key, _], []):
                if (text(table), text(key)) == (text(target.value), text(target.slice)):
                    return [(table, Use.ADD_AT), (target.value, Use.ADD_AT)]
    elif text(old) == text(target):
        has_call = any(isinstance(part, ast.Call) for part in ast.walk(target))
        if old is target or not has_call:
            return [(old, Use.ADD), (target, Use.ADD)]
    return []


def _is_self(node: ast.expr) -> bool:
    match node:
        case ast.Name(name):
            return name in _SELVES
        case ast.Call(ast.Name("super" | "type")) | ast.Attribute(_, "__class__"):
            return True
    return False
