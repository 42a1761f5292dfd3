"""The event loops whose turns and tasks are known."""

from __future__ import annotations

import asyncio

from scrapy_offparse._compat.patches import Route

_HOMES = ("asyncio.unix_events", "asyncio.windows_events", "uvloop")
_STEPS = frozenset({"call_soon", "create_task", "run_forever", "run_until_complete"})
_TASKS = Route(
    "asyncio Task create_task gather run wait",
    f"asyncio:BaseEventLoop {' '.join(_STEPS)}",
)


def is_known() -> bool:
    """Whether the running one is unpatched and makes plain tasks. That can change at any time."""
    loop = asyncio.get_running_loop()
    return (
        type(loop).__module__ in _HOMES
        and loop.get_task_factory() is None
        and _STEPS.isdisjoint(vars(type(loop)))
        and _STEPS.isdisjoint(vars(loop))
        and _TASKS.is_stock()
    )
