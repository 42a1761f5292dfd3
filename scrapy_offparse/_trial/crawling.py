"""The process in which one crawl of a trial runs."""

from __future__ import annotations

import os
import pickle
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcess
from scrapy.settings import Settings
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.misc import load_object
from scrapy.utils.project import get_project_settings
from scrapy.utils.spider import iter_spider_classes

from scrapy_offparse._config import Config, is_enabled
from scrapy_offparse._guards.code import origins
from scrapy_offparse._trial.drivers import LAST, Driver, Recorder, Replayer
from scrapy_offparse._trial.isolating import force, name_of, pin
from scrapy_offparse._trial.model import AUTO, THREAD, Crawled, CrawlSpec, TrialError
from scrapy_offparse.errors import OffparseError

_ADDON = "scrapy_offparse.Addon"
_NO_STDIN = "\nIf the spider reads standard input, which is empty in a trial, use -a instead."
_WAYS_OUT = {
    "EFFECT": "Do that in a later pipeline, or mark it @in_worker if workers may do it at once.",
    "MARKED": "Remove @on_reactor, if it can move.",
    "THREAD_POOL": 'Use the "auto" pool.',
    **dict.fromkeys(("CONFLICT", "PAUSED"), "Share less state between pages."),
}


def main() -> None:
    spec: CrawlSpec = pickle.loads(sys.stdin.buffer.read())
    with open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # what the project prints goes to the log
        answer: object
        try:
            answer = _crawl(spec, Replayer(spec, answers) if spec.tape else Recorder(spec))
        except (TrialError, OffparseError) as error:
            answer = TrialError(str(error))
        pickle.dump(answer, answers)


def _crawl(spec: CrawlSpec, driver: Driver) -> Crawled:
    project = get_project_settings()
    settings = project.copy()
    settings.setdict(spec.settings, priority="cmdline")
    asked = settings.copy()
    pin(settings, spec)
    # Choose as `scrapy crawl` does.
    is_async = not settings.getbool("TWISTED_REACTOR_ENABLED", True) or (
        str(settings["TWISTED_REACTOR"]).endswith(".AsyncioSelectorReactor")
        and not settings.getbool("FORCE_CRAWLER_PROCESS")
    )
    process = AsyncCrawlerProcess(settings) if is_async else CrawlerProcess(settings)
    spider = _load_spider(process.spider_loader, spec.spider)
    if not spec.tape:
        spider.update_settings(asked)
        spider.update_settings(project)
        # Refuse now what a pool would refuse only after the download.
        is_enabled(asked)
        Config.from_settings(asked)
        driver.result.paste = {pool: to_paste(pool, spider, project) for pool in (THREAD, AUTO)}

    origins.claim_packages([spider.__module__, *settings.getlist("SPIDER_MODULES")])
    crawler = process.create_crawler(spider)
    addons = {**crawler.settings.getdict("ADDONS"), Driver: LAST}
    if settings["OFFPARSE_ENABLED"] and not _has_addon(crawler.settings):
        addons[_ADDON] = 500
    force(crawler.settings, {"ADDONS": addons})
    failures: list[Any] = []
    deferred_from_coro(process.crawl(crawler, **spec.arguments)).addErrback(failures.append)
    if not failures:
        process.start()
    if failures or not (spec.tape or driver.result.calls):
        cause = repr(failures[0].value) if failures else driver.last_outcome
        hint = _NO_STDIN * (not cause or cause.startswith("EOFError"))
        raise TrialError(f"The crawl got no pages, so there is nothing to try. {cause}{hint}")
    driver.result.tape = b"" if spec.tape else pickle.dumps(driver.tape)
    if spec.mode in (THREAD, AUTO):
        _note_placement(crawler, driver.result)
    return driver.result


def _note_placement(crawler: Any, result: Crawled) -> None:
    ours = crawler.get_downloader_middleware(load_object("scrapy_offparse.OffloadMiddleware"))
    if not ours:
        raise TrialError("DOWNLOADER_MIDDLEWARES turns OffloadMiddleware off. Remove that entry.")
    reporter = ours._assembly.reporter
    result.workers = Config.from_settings(crawler.settings).workers
    result.stats = {k: v for k, v in crawler.stats.get_stats().items() if "offparse/" in k}
    result.placement = {row.pop("callback"): row for row in reporter.report()}
    pages = {name.partition(".")[0]: count for name, count in reporter.stages_moved.items()}
    pages |= {name: row["thread"] + row["process"] for name, row in result.placement.items()}
    reasons = {name.partition(".")[0]: why for name, why in reporter.stages_staying.items()}
    reasons |= reporter.reasons
    for name in pages | reasons:
        stay = result.stays[name] = {"pages_in_pool": pages.get(name, 0)}
        if (why := reasons.get(name)) and (why.needs_reactor or not pages.get(name)):
            way_out = _WAYS_OUT.get(why.cause.name, "Split that part off into a later pipeline.")
            stay.update(reason=str(why), way_out=way_out)


def _load_spider(loader: Any, name: str) -> type[Spider]:
    found: list[type[Spider]]
    if name.endswith(".py") and Path(name).is_file():
        sys.path.insert(0, str(Path(name).resolve().parent))
        if not (found := list(iter_spider_classes(import_module(Path(name).stem)))):
            raise TrialError(f"There is no spider in {name}.")
    elif name in loader.list():
        found = [loader.load(name)]
    else:
        names = ", ".join(sorted(loader.list())) or "none. Run this beside its scrapy.cfg"
        raise TrialError(f"There is no file or spider named {name!r}. The project has: {names}.")
    if "scrapy_redis.spiders.RedisMixin" in map(name_of, found[-1].__mro__):
        raise TrialError(
            f"{found[-1].__name__} takes its start URLs off a Redis queue, and a trial would "
            "use them up. Try a spider that has the same callbacks and its own start_urls."
        )
    return found[-1]


def _has_addon(settings: Settings) -> bool:
    addons = settings.getdict("ADDONS").items()
    return load_object(_ADDON) in [load_object(key) for key, order in addons if order is not None]


def to_paste(pool: str, spider: type[Spider], project: Settings) -> list[str]:
    values = {}
    if not _has_addon(project):
        merge = "  # beside the add-ons that you have" if project.getdict("ADDONS") else ""
        values["ADDONS"] = f'{{"{_ADDON}": 500}}{merge}'
    if str(project.get("OFFPARSE_ENABLED")).lower() in ("false", "0"):
        values["OFFPARSE_ENABLED"] = "True"
    if project.get("OFFPARSE_POOL", "thread") != pool:
        values["OFFPARSE_POOL"] = f'"{pool}"'
    own, there = spider.custom_settings or {}, f"  # in {spider.__name__}.custom_settings"
    lines = [f"{name} = {value}{there * (name in own)}" for name, value in values.items()]
    return ["# settings.py", *lines] if lines else []
