"""The process in which one crawl of a trial runs."""

from __future__ import annotations

import pickle
import sys
import types
from asyncio import Task
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcess
from scrapy.settings import Settings
from scrapy.utils.misc import load_object
from scrapy.utils.project import get_project_settings, inside_project
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from scrapy_offparse._config import Config, is_enabled
from scrapy_offparse._trial.hooks import LastAddon, path_of
from scrapy_offparse._trial.model import (
    AUTO,
    CANNOT_WRITE,
    POOLS,
    CrawlSpec,
    FolderError,
    ProjectState,
    Recorded,
    TrialError,
)
from scrapy_offparse._trial.record import Recorder
from scrapy_offparse._trial.replay import Replayer
from scrapy_offparse._trial.settings import force, pin
from scrapy_offparse._trial.stdin import NO_STDIN, EmptyStdin
from scrapy_offparse.addon import Addon
from scrapy_offparse.errors import OffparseError
from scrapy_offparse.middleware import OffloadMiddleware
from scrapy_offparse.spider import OffloadSpider

_ASYNCIO_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"


def main(spec_file: str) -> None:
    spec: CrawlSpec = pickle.loads(Path(spec_file).read_bytes())
    answer: object
    try:
        answer = _crawl(spec) if spec.mode else _download(spec)
    except TrialError as error:
        answer = error
    try:
        spec.answer.write_bytes(pickle.dumps(answer))
    except OSError:
        sys.exit(CANNOT_WRITE)


def _download(spec: CrawlSpec) -> tuple[Recorded, ProjectState]:
    stdin = EmptyStdin()
    stdin.install()
    try:
        recorded, project = _crawl(spec)
    except FolderError:
        raise
    except Exception as error:  # a spider's module may fail in any way on empty input
        if not stdin.was_read:
            raise
        cause = error if isinstance(error, TrialError) else f"{type(error).__name__}: {error}"
        raise TrialError(f"{NO_STDIN} {cause}") from None
    recorded.read_stdin = stdin.was_read
    return recorded, project


def _crawl(spec: CrawlSpec) -> Any:
    project = get_project_settings()
    asked = project.copy()
    asked.setdict(spec.options.settings, priority="cmdline")
    settings = asked.copy()
    pin(settings, spec)
    process = _crawler_process(settings)
    spider_class = _load_spider(process, spec.options.spider)
    if not spec.mode:
        _check(_for_spider(spider_class, asked))
    offloading = spec.mode in POOLS

    needs_mixin = offloading and spec.mode != AUTO
    crawler = process.create_crawler(_with_mixin(spider_class) if needs_mixin else spider_class)
    addons = {**crawler.settings.getdict("ADDONS"), path_of(LastAddon): LastAddon.ORDER}
    if offloading and not _lists(crawler.settings, "ADDONS", Addon):
        addons["scrapy_offparse.Addon"] = 500
    force(crawler.settings, {"ADDONS": addons})
    driver = Replayer(crawler, spec) if spec.mode else Recorder(crawler, spec)

    if error := _run(process, process.crawl(crawler, **spec.options.arguments)):
        if isinstance(driver, Replayer):
            driver.guard.blame(error)
        where = f" with the {spec.mode} pool" if offloading else ""
        raise TrialError(f"The crawl could not start{where}. {type(error).__name__}: {error}")
    driver.check()
    if spec.mode:
        return driver.result()
    return driver.result(), _state(spider_class, _for_spider(spider_class, project))


def _for_spider(spider_class: type[Spider], settings: Settings) -> Settings:
    settings = settings.copy()
    spider_class.update_settings(settings)
    return settings


def _check(settings: Settings) -> None:
    """Refuse now what a pool would refuse only after the download."""
    try:
        is_enabled(settings)
        Config.from_settings(settings)
    except OffparseError as error:
        raise TrialError(str(error)) from None


def _run(
    process: AsyncCrawlerProcess | CrawlerProcess, crawl: Task[None] | Deferred[None]
) -> BaseException | None:
    """Run the crawl to its end, and return the error that kept it from starting, if any."""
    if isinstance(crawl, Task):
        process.start()
        return crawl.exception() if crawl.done() and not crawl.cancelled() else None
    failures: list[Failure] = []
    crawl.addErrback(failures.append)
    if not failures:
        process.start()
    return failures[0].value if failures else None


def _crawler_process(settings: Settings) -> AsyncCrawlerProcess | CrawlerProcess:
    """Choose as `scrapy crawl` does."""
    if not settings.getbool("TWISTED_REACTOR_ENABLED", True) or (
        settings["TWISTED_REACTOR"] == _ASYNCIO_REACTOR
        and not settings.getbool("FORCE_CRAWLER_PROCESS")
    ):
        return AsyncCrawlerProcess(settings)
    return CrawlerProcess(settings)


def _load_spider(process: AsyncCrawlerProcess | CrawlerProcess, name: str) -> type[Spider]:
    names = sorted(process.spider_loader.list())
    if name not in names:
        if not inside_project():
            raise TrialError("There is no Scrapy project here. Run this beside its scrapy.cfg.")
        raise TrialError(
            f"There is no spider named {name!r}. The project has: {', '.join(names) or 'none'}."
        )
    spider_class = process.spider_loader.load(name)
    if "scrapy_redis.spiders.RedisMixin" in map(path_of, spider_class.__mro__):
        raise TrialError(
            f"{spider_class.__name__} takes its start URLs off a Redis queue, and a trial would "
            "use them up. Try a spider that has the same callbacks and its own start_urls."
        )
    return spider_class


def _with_mixin(spider_class: type[Spider]) -> type[Spider]:
    if issubclass(spider_class, OffloadSpider):
        return spider_class
    # The same name, because spiders put theirs in items and log lines.
    names = {"__module__": spider_class.__module__, "__qualname__": spider_class.__qualname__}
    return types.new_class(
        spider_class.__name__,
        (OffloadSpider, spider_class),
        exec_body=lambda namespace: namespace.update(names),
    )


def _state(spider_class: type[Spider], settings: Settings) -> ProjectState:
    try:
        enabled = is_enabled(settings)
    except OffparseError:  # -s hid the bad value from the check
        enabled = False
    has_addon = _lists(settings, "ADDONS", Addon)
    return ProjectState(
        class_name=spider_class.__name__,
        bases=[base.__name__ for base in spider_class.__bases__ if base is not Spider],
        has_mixin=issubclass(spider_class, OffloadSpider),
        has_addon=has_addon,
        has_middleware=has_addon or _lists(settings, "DOWNLOADER_MIDDLEWARES", OffloadMiddleware),
        has_other_addons=bool(settings.getdict("ADDONS")),
        enabled=enabled,
        pool=settings.get("OFFPARSE_POOL", "thread"),
        custom_settings=set(spider_class.custom_settings or ()),
    )


def _lists(settings: Settings, name: str, component: type) -> bool:
    return any(
        order is not None and load_object(key) is component
        for key, order in settings.getdict(name).items()
    )
