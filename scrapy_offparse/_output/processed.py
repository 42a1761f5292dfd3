"""An item that the leading pipelines have had in a worker."""

from __future__ import annotations

from typing import Any, NamedTuple

from scrapy_offparse._output.recording import Effect


class Processed(NamedTuple):
    item: Any
    """What Scrapy is given. It passes that very object on if a pipeline drops it."""
    result: Any
    dropped: Any
    """The ``DropItem``, if there was one."""
    effects: list[Effect]
