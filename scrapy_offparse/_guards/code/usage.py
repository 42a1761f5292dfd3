"""What a component on the reactor may touch, by whatever route its code or its state leads."""

from __future__ import annotations

import dis
import gc
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from types import FunctionType, MethodType, ModuleType
from typing import Any

from scrapy_offparse._guards.code import members, origins
from scrapy_offparse._guards.code.kinds import ATOMS, Kind, kind_of
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.code.sites import WRITES, Mention, Use, read

_FRAMEWORKS = ("scrapy", "logging")
_BY_NAME = frozenset({"getattr", "hasattr", "attrgetter", "format", "format_map"})
_WRITES_BY_COMPUTED_NAME = frozenset({"setattr", "delattr", "vars", "__dict__"})
# Spiders keep state under these names too, but ``item.items()`` doesn't read ``spider.items``.
_OF_CONTAINERS = frozenset({"count", "index", "items", "keys", "values"})
_EDITS = re.compile(
    r"(add|append|clear|discard|extend|insert|pop|remove|reverse|setattr|setdefault|shuffle|sort$|update"
    r"|delattr|__set|__del)"
)
_MOST_ENTRIES, _MOST_OBJECTS, _MOST_CONTAINERS = 200, 20_000, 500_000


@dataclass
class Touches:
    own: dict[str, Use] = field(default_factory=dict)
    """Attributes of the component itself."""
    others: dict[str, Use] = field(default_factory=dict)
    """Attributes of anything else, and globals."""
    objects: dict[int, Any] = field(default_factory=dict)
    """The mutable ones that it holds, which others may hold under another name."""
    holders: set[int] = field(default_factory=set)
    """The ids of the user's objects, classes and modules that it leads to."""
    computes_names: bool = False
    computes_written_names: bool = False
    edits: bool = False
    """Whether it may change something that it is given."""

    def use_of(self, name: str, *, is_its_own: bool) -> Use:
        use = self.others.get(name, Use.NONE)
        return use | self.own.get(name, Use.NONE) if is_its_own else use

    def may_write(self, name: str, *, is_its_own: bool, is_mutable: bool) -> bool:
        use = self.use_of(name, is_its_own=is_its_own)
        return bool(use & (WRITES | Use.OTHER if is_mutable else WRITES))


def touches_of(entry: Any, spider: object, skipped: Container[int]) -> Touches:
    """``skipped`` holds the ids of objects that lead everywhere, such as the crawler."""
    owner = getattr(entry, "__self__", None)
    is_scrapys = _package(type(owner).__module__) == "scrapy"
    own_code = {
        f.__code__
        for c in type(owner).__mro__
        for m in (() if is_scrapys else vars(c).values())
        for f in members.functions_of(m)
    }
    if type(entry) is FunctionType and entry.__code__.co_varnames[:1] == ("self",):
        own_code.add(entry.__code__)  # of a class whose instance Scrapy keeps to itself
    touches, names = Touches(), set[str]()
    holders, pending, seen = [spider, *filter(_is_some, [owner])], [entry], dict[int, Any]()
    while pending and len(seen) < _MOST_OBJECTS + min(len(touches.objects), _MOST_CONTAINERS):
        value = pending.pop()
        if type(value) not in ATOMS and id(value) not in seen and id(value) not in skipped:
            seen[id(value)] = value
            if type(value) is FunctionType:
                pending += _enter_function(value, touches, names, value.__code__ in own_code)
            elif _is_users_holder(value):
                holders.append(value)
            elif value is not spider and value is not owner:
                pending += _enter_object(value, touches)
        if not pending:  # the more code is known, the more attributes count
            found = (v for holder in holders for v in _members(holder, names, holder is spider))
            pending = [each for each in found if id(each) not in seen and id(each) not in skipped]
    touches.computes_names |= bool(pending)
    touches.computes_written_names |= bool(pending)
    touches.edits |= bool(pending)
    touches.holders.update(map(id, holders))
    return touches


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_some(value: object) -> bool:
    return value is not None


def _is_users_holder(value: Any) -> bool:
    cls: Any = type(value)
    if issubclass(type(value), ModuleType):
        return origins.is_user_module(str(namespace_of(value).get("__name__")))
    if issubclass(type(value), type):
        return not origins.is_library_code(value)
    return kind_of(cls) is Kind.OBJECT and not origins.is_library_code(cls)


def _members(holder: Any, names: set[str], code_only: bool) -> Iterator[Any]:
    """The spider's own data counts by name, and not as something that the component holds."""
    is_class = issubclass(type(holder), type)
    spaces = [vars(cls) for cls in (holder if is_class else type(holder)).__mro__[:-1]]
    if not is_class and type(holder).__dictoffset__:
        spaces.append(namespace_of(holder))
    for space in spaces:
        for name, value in list(space.items()):
            is_code = bool(members.functions_of(value))
            is_wanted = name in names or (
                is_code and not code_only and name in ("__call__", "__getattr__", "__getitem__")
            )
            if is_wanted and type(value) not in ATOMS and (is_code or not code_only):
                yield value


def _enter_object(value: Any, touches: Touches) -> list[Any]:
    cls: type = type(value)
    kind = kind_of(cls)
    if kind is Kind.CONTAINER:
        touches.objects[id(value)] = value
        return gc.get_referents(value)[:_MOST_ENTRIES]
    if cls is MethodType:
        return [value.__func__, value.__self__]
    return gc.get_referents(value)[:_MOST_ENTRIES] if kind in (Kind.FROZEN, Kind.FUNCTION) else []


def _enter_function(
    function: FunctionType, touches: Touches, names: set[str], is_method: bool
) -> list[Any]:
    closure = [part for cell in function.__closure__ or () for part in gc.get_referents(cell)]
    behind = [*closure, vars(function).get("__wrapped__")]
    home = _package(function.__globals__.get("__name__"))
    is_users = origins.is_user_function(function)
    if home in _FRAMEWORKS and is_method:  # an inherited one, which calls the subclass's own
        names.update(*(code.co_names for code in origins.code_objects(function.__code__)))
    if home in (*_FRAMEWORKS, "scrapy_offparse") or not (is_users or is_method):
        return [each for each in behind if callable(each)]
    facts = read(function)
    for mention in facts.mentions:
        if _counts(mention):
            # An item or request may read a class attribute, but is no owner of a stage.
            is_own = (mention.is_own and is_method) or mention.is_of_output
            uses = touches.own if is_own else touches.others
            if mention.is_of_output:
                touches.others.setdefault(mention.name, Use.NONE)
            use = mention.use & ~Use.STORE if mention.is_of_output else mention.use
            uses[mention.name] = uses.get(mention.name, Use.NONE) | use
    touches.computes_names |= _computes_names(function)
    touches.edits = touches.edits or _edits(function)
    for text in facts.strings if facts.names & _BY_NAME else ():
        for word in re.findall(r"\w+", text):
            touches.others.setdefault(word, Use.OTHER)
    touches.computes_written_names |= not facts.names.isdisjoint(_WRITES_BY_COMPUTED_NAME)
    names |= facts.names - (members.only_of_libraries(function) - facts.strings)
    named = (function.__globals__.get(name) for name in facts.globals) if is_users else ()
    return [*behind, function.__defaults__, *named, *origins.imported_by(function, facts.imports)]


def _counts(mention: Mention) -> bool:
    is_plain_call = mention.use is Use.CALL and not mention.on_self and not mention.is_global
    return not (is_plain_call and mention.name in _OF_CONTAINERS)


def _edits(function: FunctionType) -> bool:
    """Anything but the attributes of ``self``."""
    for code in origins.code_objects(function.__code__):
        steps = list(dis.get_instructions(code))
        for step, then in pairwise(steps):
            is_in_place = step.opname.startswith("INPLACE_") or (
                step.opname == "BINARY_OP" and step.argrepr.endswith("=")
            )
            if step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE") or (
                is_in_place and then.opname.startswith("STORE_FAST")
            ):
                return True
    return any(
        _EDITS.match(each.name) or (each.use & WRITES and not each.is_own and not each.is_global)
        for each in read(function).mentions
    )


def _computes_names(function: FunctionType) -> bool:
    """Whether it may look an attribute up by a name that its code doesn't spell out."""
    names = read(function).names
    if names & {"vars", "__dict__", "globals", "eval"}:
        return True
    for code in origins.code_objects(function.__code__) if "getattr" in names else ():
        steps = [step for step in dis.get_instructions(code) if step.opname != "PUSH_NULL"]
        for index in (i for i, step in enumerate(steps) if step.argval == "getattr"):
            rest = (step for step in steps[index + 2 :] if step.opname != "LOAD_ATTR")
            name, after = next(rest), next(rest)
            if name.opname != "LOAD_CONST" or not after.opname.startswith(
                ("LOAD_", "BUILD_", "CALL", "PRECALL")
            ):
                return True
    return False
