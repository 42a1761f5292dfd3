"""The caches of web-poet. One that is renamed counts as state, and keeps its page at home."""

from __future__ import annotations

import sys
from typing import Any

from scrapy.http import Response

from scrapy_offparse._compat.http import fields_of

FIELD_METHODS = "_web_poet_field_methods"
"""A class attribute: each field with its processors, by the address of the field."""

_CACHES = (
    *("_SelectableMixin__cached_selector", "_cached_base_url", "_cached_text", "_cached_method_"),
    "_ItemPage__validating_input",
)


def built_from(response: Response, value: Any, depth: int = 8) -> list[Any]:
    """The value and the page objects in it, as far as they were made for this very response."""
    poet = sys.modules.get("web_poet")
    if not poet or not depth:
        return []
    cls: type = type(value)
    if cls is poet.HttpResponse:
        return [value] if str(value.url) == response.url and value.body == response.body else []
    parts = fields_of(value).values() if poet.Injectable in cls.__mro__ else ()
    inside = [each for part in parts for each in built_from(response, part, depth - 1)]
    return [value, *inside] if inside else []


def without_caches(page: object) -> dict[str, Any]:
    return {name: each for name, each in fields_of(page).items() if not name.startswith(_CACHES)}
