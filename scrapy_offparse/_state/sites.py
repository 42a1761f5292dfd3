"""Reads one function: which names it mentions, and what it visibly does with them."""

from __future__ import annotations

import ast
import dis
import enum
import inspect
import linecache
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from types import CodeType, FunctionType

from scrapy_offparse._state.origins import code_objects

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_MUTATORS = {
    *("add", "append", "appendleft", "clear", "difference_update", "discard", "extend"),
    *("extendleft", "insert", "move_to_end", "pop", "popitem", "popleft", "remove", "reverse"),
    *("rotate", "setdefault", "sort", "subtract", "update"),
}
_READERS = {"copy", "count", "get", "index", "items", "keys", "values"}
_READING_BUILTINS = {"all", "any", "dict", "len", "list", "max", "min", "set", "sorted", "tuple"}
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class How(enum.Enum):
    STORE = enum.auto()
    MUTATE = enum.auto()
    """Calls a method with a name like ``append``, or ``next()``."""
    PEEK = enum.auto()
    """Looks at the elements of a container, and lets go of the container."""
    CALL = enum.auto()
    CALLBACK = enum.auto()
    """Passes it to a request, to be called some other time."""
    OTHER = enum.auto()


@dataclass(frozen=True)
class Use:
    """One chain such as ``self.seen[key].add(...)``, starting at a name from outside."""

    root: str
    attributes: tuple[str, ...]
    """Up to the first subscript. A called method's name is the last."""
    how: How
    subscripted: bool = False

    def path(self) -> tuple[str, ...]:
        """The attributes that lead to the object which is used."""
        names_method = self.how in (How.MUTATE, How.PEEK) and not self.subscripted
        if names_method and self.attributes and self.attributes[-1] in _MUTATORS | _READERS:
            return self.attributes[:-1]
        return self.attributes

    def __str__(self) -> str:
        return ".".join((self.root, *self.path()))


@dataclass(frozen=True)
class Facts:
    names: frozenset[str]
    """Every global, attribute and imported name."""
    globals: frozenset[str]
    imports: frozenset[tuple[str, int]]
    """Module and level of each import inside the function."""
    is_async: bool
    uses: tuple[Use, ...] | None
    """None without source code."""
    rebound: frozenset[str] = frozenset()
    carries_objects: bool = False
    """Whether it gives a request meta, cb_kwargs or a callback that is not a plain method."""


def read(function: FunctionType) -> Facts:
    code = function.__code__
    linecache.getlines(code.co_filename, function.__globals__)  # asks an egg's loader if need be
    return _read(code, code.co_filename)


@lru_cache(maxsize=4096)
def _read(code: CodeType, filename: str) -> Facts:
    codes = list(code_objects(code))
    outside, imports = set(), set()
    for inner in codes:
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            if step.opname.endswith(("_GLOBAL", "_GLOBALS", "LOAD_NAME")):
                outside.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                level = steps[index - 2].argval
                imports.add((step.argval, level if isinstance(level, int) else 0))
    names = frozenset(name for inner in codes for name in inner.co_names)
    is_async = any(inner.co_flags & _ASYNC for inner in codes)
    facts = Facts(names, frozenset(outside), frozenset(imports), is_async, None)
    source = "".join(linecache.getlines(filename))
    nodes = [
        node
        for node in _functions_by_line(source).get(code.co_firstlineno, ())
        if getattr(node, "name", "<lambda>") == code.co_name
    ]
    return _Reader(nodes, code, facts).facts() if nodes else facts


@lru_cache(maxsize=16)
def _functions_by_line(source: str) -> dict[int, list[_Function]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # edited since it was imported
        return {}
    found: dict[int, list[_Function]] = {}
    for node in ast.walk(tree):
        if isinstance(node, _Function):
            line = min(n.lineno for n in [node, *getattr(node, "decorator_list", ())])
            found.setdefault(line, []).append(node)
    return found


class _Reader:
    def __init__(self, functions: list[_Function], code: CodeType, facts: Facts) -> None:
        self._facts = facts
        bodies = [f.body if isinstance(f.body, list) else [f.body] for f in functions]
        nodes = [node for body in bodies for top in body for node in ast.walk(top)]
        # What a lambda given as a callback does is the business of its own response.
        later = {inner for node in nodes if _is_lambda_callback(node) for inner in ast.walk(node)}
        self._nodes = [node for node in nodes if node not in later or isinstance(node, ast.keyword)]
        self._parents = {c: node for node in self._nodes for c in ast.iter_child_nodes(node)}
        self._shared = facts.globals | set(code.co_freevars)
        self._outside = self._shared | set(parameters(code))
        self._bindings = Counter(
            node.id if isinstance(node, ast.Name) else node.arg
            for node in self._nodes
            if isinstance(node, ast.arg)
            or (isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load))
        )
        self._aliases: dict[str, Use] = {}

    def facts(self) -> Facts:
        names = [node for node in self._nodes if isinstance(node, ast.Name)]
        names.sort(key=lambda node: (node.lineno, node.col_offset))
        uses = [use for node in names if (use := self._use(node))]
        carries = any(
            node.arg in ("meta", "cb_kwargs")
            or (node.arg in ("callback", "errback") and not isinstance(node.value, ast.Attribute))
            for node in self._nodes
            if isinstance(node, ast.keyword)
        )
        rebound = frozenset(self._bindings)
        return replace(self._facts, uses=tuple(uses), rebound=rebound, carries_objects=carries)

    def _use(self, name: ast.Name) -> Use | None:
        if not isinstance(name.ctx, ast.Load):
            return Use(name.id, (), How.STORE) if name.id in self._shared else None
        if name.id not in self._outside and name.id not in self._aliases:
            return None
        use = self._aliases.get(name.id) or Use(name.id, (), How.OTHER)
        node: ast.expr = name
        last = ""
        while True:
            parent = self._parents.get(node)
            if isinstance(parent, ast.Attribute):
                last = parent.attr
                if not use.subscripted:
                    use = replace(use, attributes=(*use.attributes, last))
            elif isinstance(parent, ast.Subscript) and parent.value is node:
                if isinstance(parent.slice, ast.Slice) and isinstance(parent.ctx, ast.Load):
                    return replace(use, how=How.PEEK)  # a copy
                last, use = "", replace(use, subscripted=True)
            elif attribute := _literal_getattr(parent, node):
                assert isinstance(parent, ast.Call)
                node, last = parent, attribute
                use = use if use.subscripted else replace(use, attributes=(*use.attributes, last))
                continue
            else:
                break
            node = parent
            if not isinstance(parent.ctx, ast.Load):
                return replace(use, how=How.STORE)
        self._note_alias(parent, node, use)
        return replace(use, how=self._how(parent, node, last, use))

    def _note_alias(self, parent: ast.AST | None, node: ast.expr, use: Use) -> None:
        if isinstance(parent, ast.Assign) and parent.value is node:
            for target in parent.targets:
                name = getattr(target, "id", "")
                if self._bindings[name] == 1 and name not in self._outside:
                    self._aliases[name] = use

    @staticmethod
    def _how(parent: ast.AST | None, node: ast.expr, last: str, use: Use) -> How:
        if isinstance(parent, ast.Call):
            if parent.func is node:
                return (
                    How.MUTATE if last in _MUTATORS else How.PEEK if last in _READERS else How.CALL
                )
            callee = getattr(parent.func, "id", None) or getattr(parent.func, "attr", "")
            if callee == "next":
                return How.MUTATE
            if callee in _READING_BUILTINS:
                return How.PEEK
            if callee.endswith(("Request", "follow", "follow_all")):
                return How.CALLBACK
        if isinstance(parent, ast.keyword) and parent.arg in ("callback", "errback"):
            return How.CALLBACK
        looks = ast.Compare | ast.For | ast.comprehension | ast.FormattedValue | ast.Starred
        return How.PEEK if use.subscripted or isinstance(parent, looks) else How.OTHER


def _is_lambda_callback(node: ast.AST) -> bool:
    is_callback = isinstance(node, ast.keyword) and node.arg in ("callback", "errback")
    return is_callback and isinstance(getattr(node, "value", None), ast.Lambda)


def _literal_getattr(parent: ast.AST | None, node: ast.expr) -> str | None:
    match parent:
        case ast.Call(ast.Name("getattr" | "hasattr"), [first, ast.Constant(str(name)), *_]):
            return name if first is node else None
    return None


def parameters(code: CodeType) -> tuple[str, ...]:
    """The named parameters: ``*args`` and ``**kwargs`` are the function's own to change."""
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
