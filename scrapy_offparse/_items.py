"""Scrapy's item types. itemadapter loads pydantic, which would slow every worker's start."""

from __future__ import annotations

import sys
from collections.abc import MutableMapping
from dataclasses import is_dataclass
from typing import Any

from scrapy import Item

_WITHOUT_ITEMS = sys.stdlib_module_names | {"lxml", "parsel", "scrapy"}


def is_item_class(cls: type) -> bool:
    # Asking itemadapter would count as the job's own use of attrs and pydantic.
    if all(str(base.__module__).partition(".")[0] in _WITHOUT_ITEMS for base in cls.__mro__):
        return issubclass(cls, dict | Item) or is_dataclass(cls)
    from itemadapter import ItemAdapter

    if hasattr(ItemAdapter, "is_item_class"):  # the oldest versions judge only instances
        return ItemAdapter.is_item_class(cls)
    return issubclass(cls, dict | Item) or is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")


def fields_in(item: Any) -> MutableMapping[str, Any]:
    if isinstance(item, dict | Item):
        return item
    from itemadapter import ItemAdapter

    return ItemAdapter(item)


def serializers_of(cls: type) -> list[Any]:
    """Those that exporters find in the metadata of its fields."""
    own = vars(cls)
    tables: list[Any] = list(cls.fields.values()) if issubclass(cls, Item) else []
    tables += (field.metadata for field in own.get("__dataclass_fields__", {}).values())
    tables += (field.metadata for field in own.get("__attrs_attrs__", ()))
    if "__config__" in own and "__fields__" in own:  # a model of pydantic 1
        tables += (field.field_info.extra for field in own["__fields__"].values())
    return [table["serializer"] for table in tables if "serializer" in table]
