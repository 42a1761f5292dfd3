"""What stands in a worker's modules and classes, so that no route leads to a value not sent."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType, FunctionType, ModuleType
from typing import Any, ClassVar, NoReturn

from scrapy_offparse._guards.code.kinds import Fixture
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.code.sites import BY_ENTRY, Use, use_of_attribute
from scrapy_offparse._guards.state.places import ABSENT
from scrapy_offparse._guards.state.proxies import CounterProxy, TableProxy

_GUARDING = ("scrapy_offparse._workers.inside.guards", "scrapy_offparse._workers.inside.owners")


def caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in _GUARDING:
        frame = frame.f_back
    return frame


class Guard(Fixture):
    """Stands for a counter, a table or a value that can't travel, and sees who asks for it."""

    def __init__(self, name: str, content: Any, give_up: Callable[[], NoReturn]) -> None:
        self.name = name
        self.content = content
        self.owner: Any = None
        self._give_up = give_up

    def fetch(self, *, from_owner: bool = True) -> Any:
        """What the calling line gets."""
        content, use = self.content, use_of_attribute(caller(), self.name)
        if type(content) is CounterProxy:
            holder = content if isinstance(self.owner, ModuleType) else self
            return content.start_sum(holder) if use is Use.ADD and from_owner else content.read()
        if type(content) is TableProxy and not use & ~(BY_ENTRY | Use.STORE):
            return content
        self._give_up()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        # A sum that starts at a subclass or an instance is stored there, and not here.
        return self.fetch(from_owner=instance is None and owner is self.owner)


class Unsent(Fixture):
    """Stands for a member of a class until the job needs it."""

    def __init__(self, cls: type, name: str, need: Callable[[type, str], Any]) -> None:
        self._cls, self._name, self._need = cls, name, need
        self.__name__ = function_name(vars(cls).get(name), name)

    def member(self) -> Any:
        member = self._need(self._cls, self._name)
        if member is ABSENT:
            raise AttributeError(self._name)
        return member

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        member = self.member()
        get = getattr(type(member), "__get__", None)
        return get(member, instance, owner) if get else member

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.member()(*args, **kwargs)


def function_name(member: Any, attribute: str) -> str:
    """An alias or a decorator's wrapper is not named as its attribute is."""
    return str(member.__name__) if type(member) in (FunctionType, Unsent) else attribute


class UnsentDescriptor(Unsent):
    def __set__(self, instance: object, value: object) -> None:
        self.member().__set__(instance, value)

    def __delete__(self, instance: object) -> None:
        self.member().__delete__(instance)


class GuardedModule(ModuleType):
    """One of the user's modules. Its functions read their globals directly, and those are sent."""

    need: ClassVar[Callable[[ModuleType, str], Any]]
    """Returns the global's guard, if it has one."""
    need_all: ClassVar[Callable[[ModuleType], None]]
    is_watching: ClassVar[Callable[[], bool]]

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return ModuleType
        if _is_guarded(name):
            if name == "__dict__":
                GuardedModule.need_all(self)
            elif guard := GuardedModule.need(self, name):
                return guard.fetch()
            elif name not in namespace_of(self) and "__getattr__" in namespace_of(self):
                GuardedModule.need(self, "__getattr__")
        return ModuleType.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_guarded(name):
            GuardedModule.need(self, name)
        ModuleType.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if _is_guarded(name):
            GuardedModule.need(self, name)
        ModuleType.__delattr__(self, name)


GuardedModule.__name__ = ModuleType.__name__  # as error messages name it
_SET_BY_IMPORT = frozenset(
    f"__{name}__"
    for name in ("name", "spec", "loader", "path", "file", "cached", "builtins", "package", "doc")
)
_LOADERS = ("scrapy_offparse", "importlib", "_frozen_importlib", "pickle", "cloudpickle")
# They search a module's namespace for files and classes.
_SEARCHERS = (*_LOADERS, "inspect", "typing", "dataclasses", "warnings", "linecache", "pydantic")


def _is_guarded(name: str) -> bool:
    if name in _SET_BY_IMPORT or not GuardedModule.is_watching():
        return False
    package = str(caller().f_globals.get("__name__")).partition(".")[0]
    return package not in (_SEARCHERS if name == "__dict__" else _LOADERS)
