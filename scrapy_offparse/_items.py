"""Scrapy's item types. itemadapter loads pydantic, which would slow every worker's start."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any


def is_item_class(cls: type) -> bool:
    if cls.__module__ in ("builtins", "lxml.etree"):
        return cls is dict
    from itemadapter import ItemAdapter

    return ItemAdapter.is_item_class(cls)


def fields_in(item: Any) -> MutableMapping[str, Any]:
    if isinstance(item, dict):
        return item
    from itemadapter import ItemAdapter

    return ItemAdapter(item)
