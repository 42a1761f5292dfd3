"""Tells the user why a stage stays on the reactor, and the way out."""

from __future__ import annotations

import logging

from scrapy_offparse._callbacks.stages import Stage
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._stats import Reporter, printable


def explain(
    reporter: Reporter, stage: Stage, reason: Reason, *, what: str = "it", can_mark: bool = True
) -> None:
    if reason.cause is Cause.CALLS_MARKED:
        return
    advice = "Mark it @on_reactor to silence this."
    if stage.target is None:
        advice = "Its links are still extracted as fast."
    elif reason.cause is Cause.EFFECT and can_mark:
        advice = "Mark it @in_worker if several processes may do that at once, or @on_reactor."
    message = "%s %s, so %s runs on the reactor. %s"
    details = stage.name, printable(str(reason)), what, advice
    reporter.say_once(stage.key, logging.INFO, message, *details)
