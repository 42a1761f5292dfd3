"""What stands in a worker's modules and classes, so that no route leads to something unchecked."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, ClassVar, NoReturn

from scrapy_offparse._guards.code.kinds import Fixture
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.code.sites import BY_ENTRY, Use, use_of_attribute
from scrapy_offparse._guards.state.places import Place, of_module
from scrapy_offparse._guards.state.proxies import CounterProxy, TableProxy
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._workers.wire.messages import Unsendable

_GUARDING = ("scrapy_offparse._workers.inside.guards", "scrapy_offparse._workers.inside.owners")
_SET_BY_IMPORT = frozenset(
    f"__{name}__"
    for name in ("name", "spec", "loader", "path", "file", "cached", "builtins", "package", "doc")
)
_LOADERS = ("scrapy_offparse", "importlib", "_frozen_importlib", "pickle", "cloudpickle")
# They search a module's namespace for files and classes.
_SEARCHERS = (*_LOADERS, "inspect", "typing", "dataclasses", "warnings", "linecache", "pydantic")


def caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in _GUARDING:
        frame = frame.f_back
    return frame


def for_the_caller(value: Any, name: str, holder: object) -> Any:
    """What the line that asks for an attribute gets. A sum stores ``holder`` back, if any."""
    if type(value) is Unsendable:
        refuse(*value.reason, about=name)
    if type(value) not in (CounterProxy, TableProxy):
        return value
    use = use_of_attribute(caller(), name)
    if type(value) is CounterProxy:
        return value.start_sum(holder) if use is Use.ADD and holder is not None else value.read()
    return value.give_up() if use & ~(BY_ENTRY | Use.STORE) else value


class Member(Fixture):
    """Stands for a member of an owner's class, and tells of each use."""

    def __init__(self, cls: type, place: Place, need: Callable[[Place, Any], Any]) -> None:
        self._cls, self._place, self._need, self._own = cls, place, need, vars(cls)[place[1]]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        # A sum that starts at a subclass or an instance is stored there, and not here.
        holder = self if instance is None and owner is self._cls else None
        member = for_the_caller(self._need(self._place, self._own), self._place[1], holder)
        get = getattr(type(member), "__get__", None)
        return get(member, instance, owner) if get else member

    def _seen(self, *_: object) -> NoReturn:
        refuse(Cause.WOULD_DIFFER, f"reads the namespace of {self._cls.__name__}")

    __repr__ = __eq__ = __call__ = _seen


class DataMember(Member):
    def __set__(self, instance: object, value: object) -> None:
        self._need(self._place, self._own).__set__(instance, value)

    def __delete__(self, instance: object) -> None:
        self._need(self._place, self._own).__delete__(instance)


class GuardedModule(ModuleType):
    """One of the user's. Its functions read their globals directly, and those are known."""

    need: ClassVar[Callable[[Place], None]]
    is_watching: ClassVar[Callable[[], bool]]

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return ModuleType
        _note(self, name)
        if name not in namespace_of(self) and "__getattr__" in namespace_of(self):
            _note(self, "__getattr__")
        return ModuleType.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _note(self, name)
        ModuleType.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        _note(self, name)
        ModuleType.__delattr__(self, name)


class Script(GuardedModule):
    """Importing it would run the crawl again, so it is filled name by name."""

    define: ClassVar[Callable[[str, str], None]]

    def __getattribute__(self, name: str) -> Any:
        if name[:2] != "__":
            Script.define(namespace_of(self)["__name__"], name)
        return super().__getattribute__(name)


GuardedModule.__name__ = Script.__name__ = ModuleType.__name__  # as error messages name it


def _note(module: ModuleType, name: str) -> None:
    if name not in _SET_BY_IMPORT and GuardedModule.is_watching():
        package = str(caller().f_globals.get("__name__")).partition(".")[0]
        if package not in (_SEARCHERS if name == "__dict__" else _LOADERS):
            GuardedModule.need((of_module(namespace_of(module)["__name__"]), name))
