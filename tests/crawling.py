"""Real crawls, each in a process of its own, and their comparison with stock Scrapy."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
import scrapy

ROOT = Path(__file__).parent.parent
OFFLINE = {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}
OFFLINE["EVENT_LOOP_LAG_THRESHOLD"] = 0  # Scrapy would warn or not, as the machine is busy
MIDDLEWARE = {"scrapy_offparse.OffloadMiddleware": 543}
ADDON = {"scrapy_offparse.Addon": 500}
GAIN = "The most to gain"
FORKS = sys.platform == "linux"
SHIPPED = {"OFFPARSE_MIN_SIZE": None, "OFFPARSE_WORKERS": None, "WITNESS_REQUESTS": False}
"""The default settings, with nothing that would switch sifting off."""
POOLS = ("thread", "process")
IS_NEWER = scrapy.version_info >= (2, 20)
"""It starts tasks on demand, frees a response at once, and parses UTF-8 from the bytes."""
_POLL = "SelectReactor" if sys.platform == "win32" else "PollReactor"
REACTORS = {
    "asyncio": {},
    "default": {"TWISTED_REACTOR": f"twisted.internet.{_POLL.lower()}.{_POLL}"},
}
if scrapy.version_info >= (2, 15):
    REACTORS["none"] = {"TWISTED_REACTOR_ENABLED": False}
# The rest depend on timing or memory, or count our own log lines.
STABLE_STATS = (
    *("user/", "finish_reason", "item_", "spider_exceptions/", "dupefilter/", "retry/"),
    *("httperror/", "request_depth", "downloader/response_status", "downloader/request_method"),
    *("scheduler/enqueued", "scheduler/unserializable", "log_count/WARNING", "log_count/ERROR"),
    *("offsite/", "urllength/", "depth/"),
)


def settings_for(pool, **settings):
    """``pool`` is "stock" for Scrapy without us. Otherwise all that can be offloaded is."""
    if pool == "stock":
        return {**OFFLINE, "OFFPARSE_ENABLED": False, **settings}
    ours = {"OFFPARSE_POOL": pool, "OFFPARSE_MIN_SIZE": 0, "OFFPARSE_WORKERS": 2}
    enabled = {"ADDONS": ADDON} if pool == "auto" else {"DOWNLOADER_MIDDLEWARES": MIDDLEWARE}
    merged = {**OFFLINE, **ours, **enabled, **settings}
    return {name: value for name, value in merged.items() if value is not None}


def as_options(settings):
    values = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in settings.items()}
    return [word for name, value in values.items() for word in ("-s", f"{name}={value}")]


def python(*arguments, cwd=ROOT, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=90, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Crawl:
    """A running crawl. Keyword arguments in capitals are settings, the others the spider's.

    Recording the requests switches sifting off. ``WITNESS_REQUESTS=False`` leaves it on.
    Where all is offloaded, checks are off, so that they can't cover for a guard; ``CHECKS=True``
    turns them on. ``FORKS=False`` gives the workers of Windows and macOS.
    """

    def __init__(self, spiders, pool, env=None, **keywords):
        spiders = spiders if isinstance(spiders, list) else [spiders]
        settings = {name: value for name, value in keywords.items() if name.isupper()}
        settings.setdefault("CHECKS", "OFFPARSE_MIN_SIZE" in settings)
        job = {
            "spiders": [f"{spider.__module__}.{spider.__name__}" for spider in spiders],
            "settings": settings_for(pool, **{"LOG_LEVEL": "INFO", **settings}),
            "arguments": {name: value for name, value in keywords.items() if name not in settings},
        }
        self._temporary = tempfile.TemporaryDirectory()
        self._folder = folder = Path(self._temporary.name)
        (folder / "job").write_text(json.dumps(job))
        (folder / "result").touch()
        with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
            self.process = psutil.Popen(
                [sys.executable, "-m", "tests.runner", folder / "job", folder / "result"],
                cwd=ROOT,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()
        self._temporary.cleanup()

    def so_far(self):
        return Result(self._folder)

    def result(self, status=0):
        returned = self.process.wait(90)
        result = self.so_far()
        assert status is None or returned == status, result.stderr
        return result


def crawl(spiders, pool, **keywords):
    with Crawl(spiders, pool, **keywords) as running:
        return running.result()


def beside_stock(spiders, pool, stock_only=None, **keywords):
    """Stock Scrapy's result and ours."""
    stock_keywords = {k: v for k, v in keywords.items() if not k.startswith("OFFPARSE_")}
    with (
        Crawl(spiders, "stock", **{**stock_keywords, **(stock_only or {})}) as stock,
        Crawl(spiders, pool, **keywords) as ours,
    ):
        return stock.result(), ours.result()


def like_stock(spiders, pool, **keywords):
    """Our result, once it has proved to equal stock Scrapy's."""
    stock, ours = beside_stock(spiders, pool, **keywords)
    assert stock.items or stock.errors, stock.stderr
    assert ours.output() == stock.output()
    return ours


def unordered(values):
    texts = (json.dumps(value, sort_keys=True) for value in values)
    return sorted(re.sub(r" at 0x\w+", "", text) for text in texts)


def without_place(items):
    return [{name: value for name, value in item.items() if name != "at"} for item in items]


# They list components, or tell of time and memory.
UNSTEADY_LOGGERS = (
    *("scrapy_offparse", "asyncio", "twisted", "filelock", "tldextract", "scrapy.addons"),
    *("scrapy.middleware", "scrapy.crawler", "scrapy.statscollectors", "scrapy.utils.log"),
    *("scrapy.extensions.logstats", "scrapy.extensions.memusage", "scrapy.core.downloader"),
)


def _is_comparable(log):
    # The collector decides when a resource is warned of.
    return not log[0].startswith(UNSTEADY_LOGGERS) and "ResourceWarning" not in log[2]


def _steady(log):
    """Scrapy's lines quote items, which say where they were made, and whichever request won."""
    if not log[0].startswith("scrapy"):
        return log
    first_line = log[2].partition("\n")[0]
    return [*log[:2], re.split(r"[{<(]", first_line)[0]]


class Result:
    def __init__(self, folder):
        self.stdout = (folder / "stdout").read_text()
        self.stderr = (folder / "stderr").read_text()
        events = defaultdict(list)
        for line in (folder / "result").read_text().split("\n")[:-1]:
            kind, value = json.loads(line)
            events[kind].append(value)
        self.items, self.requests = events["items"], events["requests"]
        self.errors, self.logs = events["errors"], events["logs"]
        self.all_stats = events["stats"]
        self.stats = defaultdict(int, *self.all_stats[:1])
        self.pid = next(iter(events["pid"]), None)
        self.left_frozen = next(iter(events["frozen"]), None)
        self.threads = [name for names in events["threads"] for name in names]
        self.report = {
            row["callback"].partition(".")[2]: row for rows in events["report"] for row in rows
        }

    def output(self):
        """All that must equal stock Scrapy's."""
        return {
            "items": unordered(without_place(self.items)),
            "requests": unordered(self.requests),
            "errors": unordered(self.errors),
            "logs": unordered(map(_steady, filter(_is_comparable, self.logs))),
            "stats": {k: v for k, v in self.stats.items() if k.startswith(STABLE_STATS) and v != 0},
            "stdout": sorted(self.stdout.splitlines()),
        }

    def places(self, items=None):
        """Where the items were made, going by the process and thread that each reports."""
        return {self.place(item["at"]) for item in (self.items if items is None else items)}

    def place(self, at):
        pid, thread = at[:2]
        return "process" if pid != self.pid else "reactor" if thread == "MainThread" else "thread"

    def said(self, text="", level=None):
        """Our own log lines that contain some text. Those at DEBUG only if asked for."""
        levels = [level] if level else ["INFO", "WARNING", "ERROR"]
        lines = (log for log in self.logs if log[0] == "scrapy_offparse")
        # Which callback the closing line goes on to name, if any, depends on timing.
        texts = (log[2] for log in lines if log[1] in levels)
        texts = texts if text == GAIN else (each.partition(f" {GAIN}")[0] for each in texts)
        return [each for each in texts if text in each]
