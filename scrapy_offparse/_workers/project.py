"""The stages that follow a callback: the spider middlewares' output hooks, then the pipelines."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from itertools import takewhile
from types import FunctionType, MethodType
from typing import Any

from scrapy.crawler import Crawler
from scrapy.utils.asyncio import is_asyncio_available

from scrapy_offparse._callbacks.stages import Stage
from scrapy_offparse._compat import scraper
from scrapy_offparse._guards.code import compiled, hazards, origins
from scrapy_offparse._guards.output.observers import is_scrapys_hook
from scrapy_offparse._guards.state.places import SPIDER, is_owner
from scrapy_offparse._marks import ON_REACTOR, bare, mark_of
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.wire.messages import Role, Step

_ITEMS_REMEMBERED = 128


@dataclass(slots=True)
class Later(Stage):
    step: Step
    obstacle: Reason | None = None
    """What keeps it on the reactor for good."""
    seconds: float = 0.0
    """For an item on the reactor, on average."""
    samples: int = 0
    _latest: deque[float] = field(default_factory=lambda: deque(maxlen=_ITEMS_REMEMBERED))

    def note(self, seconds: float) -> None:
        """Leaves out the slowest, which may have loaded a table or met the collector."""
        latest, self.samples = self._latest, self.samples + 1
        latest.append(seconds)
        self.seconds = (
            (sum(latest) - max(latest)) / (len(latest) - 1) if len(latest) > 1 else seconds
        )


class Project:
    def __init__(self, crawler: Crawler, *, has_pipelines: bool) -> None:
        self.owners: dict[str, object] = {SPIDER: crawler.spider}
        """Of the stages that may go to a worker."""
        pairs = scraper.output_hooks(crawler)
        self.hooks = tuple(self._hook(crawler, pair) for pair in pairs)
        self.users_hooks = tuple(each for each in self.hooks if each.step.role is Role.HOOK)
        entries = scraper.item_hooks(crawler) if has_pipelines else []
        self.pipelines = tuple(self._pipeline(crawler, entry) for entry in entries)
        # The order in which Scrapy takes items is known only with asyncio.
        free = takewhile(
            lambda each: not each.obstacle, self.pipelines if is_asyncio_available() else ()
        )
        for stage in (
            *self.users_hooks,
            *free,
            *(each for each in self.pipelines if each.is_marked),
        ):
            if not stage.obstacle or (
                stage.is_marked
                and stage.step.role is Role.PIPELINE
                and isinstance(stage.entry, MethodType)
            ):
                self._add_owner(stage)

    def _hook(self, crawler: Crawler, pair: tuple[Any, ...]) -> Later:
        role = Role.SCRAPYS_HOOK if all(map(is_scrapys_hook, pair)) else Role.HOOK
        return _stage(Step(role, pair, scraper.hook_takes_spider(crawler, pair[-1])))

    def _pipeline(self, crawler: Crawler, entry: Any) -> Later:
        stage = _stage(Step(Role.PIPELINE, (entry,), scraper.pipeline_takes_spider(crawler, entry)))
        bases = type(getattr(entry, "__self__", None)).__mro__
        if any(base.__module__ == "scrapy.pipelines.media" for base in bases):
            stage.obstacle = Reason(Cause.WAITS, "downloads files")
        elif stage.is_marked:
            stage.obstacle = Reason(
                Cause.MARKED, "is marked @in_worker, and so gets a job for each item"
            )
        return stage

    def _add_owner(self, stage: Later) -> None:
        owner = stage.entry.__self__  # type: ignore[attr-defined]
        stage.owner = type(owner).__name__
        while self.owners.setdefault(stage.owner, owner) is not owner or not is_owner(stage.owner):
            stage.owner += "_"


def _stage(step: Step) -> Later:
    entry = step.functions[-1]
    owner = getattr(entry, "__self__", None)
    name = f"{type(owner).__name__}.{getattr(entry, '__name__', 'process_item')}"
    stage = Later("", entry, entry, name, name, step)
    if step.role is not Role.SCRAPYS_HOOK:
        stage.obstacle = next(
            filter(None, (_obstacle(each, owner) for each in step.functions)), None
        )
    return stage


def _obstacle(entry: Any, owner: object) -> Reason | None:
    if mark_of(entry) == ON_REACTOR:
        return Reason(Cause.MARKED)
    if (
        not isinstance(entry, MethodType)
        or not type(owner).__dictoffset__
        or isinstance(owner, type)
    ):
        return Reason(Cause.CANNOT_COPY, "is no method of an ordinary object")
    function = bare(entry)
    if isinstance(function, FunctionType) and origins.is_user_function(function):
        return hazards.in_entry(function)
    return compiled.objection_to(str(function.__module__))
