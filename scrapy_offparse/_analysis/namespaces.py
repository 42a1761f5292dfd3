"""Reads a namespace without running any code of its holder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def namespace_of(owner: Any) -> Mapping[str, Any]:
    """As ``vars()``, past any guard."""
    if issubclass(type(owner), type):  # isinstance() would ask a guard for __class__
        return vars(owner)  # type: ignore[no-any-return]
    namespace: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return namespace
