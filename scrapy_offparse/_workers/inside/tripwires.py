"""Notices that something is asked of a library module, before the answer is given."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar

# They search all modules for a class or a file.
_SEARCHERS = ("pickle", "inspect", "warnings", "linecache")
_set_class: Any = vars(object)["__class__"].__set__


class Tripwire(ModuleType):
    on_use: ClassVar[Callable[[ModuleType, str, str], None]]
    """Takes the module, the attribute and the name of the module that asks."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return ModuleType
        if name[:2] != "__" or name == "__dict__":
            asker = str(sys._getframe(1).f_globals.get("__name__"))
            if asker not in _SEARCHERS:
                Tripwire.on_use(self, name, asker)
        return ModuleType.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        Tripwire.on_use(self, "", "")
        ModuleType.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        Tripwire.on_use(self, "", "")
        ModuleType.__delattr__(self, name)


Tripwire.__name__ = ModuleType.__name__  # as error messages name it


def arm(module: ModuleType) -> None:
    if type(module) is ModuleType:
        _set_class(module, Tripwire)


def disarm(module: ModuleType) -> None:
    """From then on it costs nothing."""
    _set_class(module, ModuleType)
