"""The ways to run a workload: ours, and what a user would pick instead."""

from dataclasses import dataclass, field

_MIDDLEWARE = {"DOWNLOADER_MIDDLEWARES": {"scrapy_offparse.OffloadMiddleware": 543}}
_THREADS = {**_MIDDLEWARE, "OFFPARSE_POOL": "thread"}
_PROCESSES = {**_MIDDLEWARE, "OFFPARSE_POOL": "process"}
_ADDON = {"ADDONS": {"scrapy_offparse.Addon": 500}}
_AUTO = {**_ADDON, "OFFPARSE_POOL": "auto"}
_ALL_SENT = {**_AUTO, "OFFPARSE_MIN_SIZE": 0}


@dataclass(frozen=True)
class Config:
    label: str
    module: str = "plain"  # in benchmarks.spiders
    settings: dict = field(default_factory=dict)
    processes: int = 1  # Scrapy processes that share the URLs
    parses: bool = True
    is_peer: bool = False  # another crawler, in benchmarks.peers
    same_state: bool = True  # whether its spider must end with the state that stock's has

    @property
    def offloads(self) -> bool:
        return bool(self.settings)

    @property
    def is_ours(self) -> bool:
        return self.offloads or self.module.endswith("fast")

    def spider_path(self, name: str) -> str:
        return f"benchmarks.spiders.{self.module}.{name if self.parses else 'Nothing'}"

    def settings_with(self, overrides: dict) -> dict:
        """The user's overrides tune our pools; what we are compared with stays as it is."""
        return {**self.settings, **overrides} if self.offloads else {}


CONFIGS = {
    "stock": Config("Stock Scrapy"),
    "auto": Config('OFFPARSE_POOL = "auto"', settings=_AUTO),
    "stateless": Config('"auto", without the state', "stateless", _AUTO, same_state=False),
    "all-sent": Config('"auto", every page sent to a worker', settings=_ALL_SENT),
    "small-table": Config(
        "The same, with a small table", "small_tables", _ALL_SENT, same_state=False
    ),
    "middleware": Config("Middleware alone", settings=_MIDDLEWARE),
    "addon": Config("Add-on alone", settings=_ADDON),
    "thread": Config("Thread pool", "offloaded", _THREADS),
    "in-worker": Config("@in_worker in threads", "marked", _THREADS),
    "process": Config("Process pool", "offloaded", _PROCESSES),
    "process-fast": Config("Process pool + FastLinkExtractor", "offloaded_fast", _PROCESSES),
    # With what the add-on saves on the reactor, and no tree from a thread.
    "bare": Config("A pool with no guards", "bare", {**_ADDON, "OFFPARSE_MIN_SIZE": 1 << 40}),
    "stock-fast": Config("Stock + FastLinkExtractor", "fast"),
    "run-in-thread": Config("Scrapy's run_in_thread", "threaded"),
    "split": Config("Two stock processes", processes=2),
    "crawlee": Config("Crawlee's ParselCrawler", is_peer=True),
    "spider-rs": Config("spider-rs, titles only", is_peer=True),
    "floor": Config("No parsing", parses=False),
}
