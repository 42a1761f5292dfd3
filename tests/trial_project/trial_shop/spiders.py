import json
import sys
import time
from urllib.request import urlopen

from scrapy import Request, Spider, signals
from scrapy.exceptions import CloseSpider
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_offparse import OffloadSpider
from trial_shop.pipelines import work


class OwnConnection:
    """Downloads by itself, as middlewares that drive a browser do."""

    def process_request(self, request):
        if request.url.endswith("/page/rendered"):
            with urlopen(request.url) as answer:
                return HtmlResponse(request.url, body=answer.read(), encoding="utf-8")
        return None


class Awkward(Spider):
    name = "awkward"
    custom_settings = {"DOWNLOADER_MIDDLEWARES": {OwnConnection: 600}}

    async def start(self):
        yield Request(f"{self.site}/page/0?at={time.time()}")

    def parse(self, response):
        for path in ("moved", "flaky", "gzip", "missing", "dropped", "private", "page/rendered"):
            yield response.follow(f"/{path}", self.parse_page, errback=self.on_error)
        for body in ("one", "two"):
            yield response.follow("/echo", self.parse_page, method="POST", body=body)
        yield response.follow(f"/page/1?at={time.time()}", self.parse_last)

    def parse_page(self, response):
        yield {"title": response.css("h1::text").get(), "scraped_at": time.time()}

    async def parse_last(self, response):
        inline = await self.crawler.engine.download_async(response.follow("/page/inline"))
        yield {"title": inline.css("h1::text").get()}

    def on_error(self, failure):
        yield {"title": failure.type.__name__}

    def closed(self, reason):
        print("TITLES", json.dumps(sorted(self.titles)))

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider.titles = set()
        crawler.signals.connect(spider.note_title, signals.item_scraped)
        return spider

    def note_title(self, item):
        self.titles.add(item["title"])


class Hoarder(CrawlSpider):
    name = "hoarder"
    rules = [Rule(LinkExtractor(), callback="parse_page", follow=True)]
    custom_settings = {
        "ADDONS": {"trial_shop.stores.Addon": 900},
        "DUPEFILTER_CLASS": "trial_shop.stores.SharedFilter",
        "EXTENSIONS": {"trial_shop.stores.Extension": 0},
        "FEEDS": {"items.jsonl": {"format": "jsonlines"}},
        "HTTPCACHE_ENABLED": True,
        "ITEM_PIPELINES": {"trial_shop.stores.Pipeline": 0},
        "LOG_FILE": "crawl.log",
        "OFFPARSE_ENABLED": False,
        "OFFPARSE_POOL": "thread",
        "SCHEDULER": "trial_shop.stores.SharedScheduler",
        "STATS_CLASS": "trial_shop.stores.Stats",
    }

    async def start(self):
        yield Request(f"{self.site}/page/0")

    def parse_page(self, response):
        yield {"title": response.css("h1::text").get(), "from": response.meta["link_text"]}


class Counter(OffloadSpider):
    """Its output depends on the order of responses, under stock Scrapy too."""

    name = "counter"
    custom_settings = {"ADDONS": {"scrapy_offparse.Addon": 500}}

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.start_urls = [f"{self.site}/page/0"]
        self.seen = set()
        self.count = 0

    def parse(self, response):
        self.count += 1
        yield {"url": response.url, "count": self.count}
        for link in response.css("a::attr(href)").getall():
            if link not in self.seen:
                self.seen.add(link)
                yield response.follow(link)
        if self.count == 10:
            raise CloseSpider("enough")


class Anchored(Spider):
    """Two callbacks need the engine. The dearer call is made once, and costs less in all."""

    name = "anchored"

    async def start(self):
        for number in range(8):
            yield Request(f"{self.site}/page/often{number}", self.parse_often)
            yield Request(f"{self.site}/page/free{number}", self.parse_free)
            if number == 4:
                yield Request(f"{self.site}/page/rare", self.parse_rare)

    def parse_rare(self, response):
        yield {"running": self.crawler.engine.running, "sum": sum(range(2_000_000))}

    def parse_often(self, response):
        yield {"running": self.crawler.engine.running, "sum": sum(range(1_000_000))}

    def parse_free(self, response):
        yield {"title": response.css("h1::text").get()}

    def closed(self, reason):
        print("MIXIN", self.settings.get("OFFPARSE_POOL"), isinstance(self, OffloadSpider))


class Stocked(Spider):
    name = "stocked"
    custom_settings = {
        "FEEDS": {
            "items.csv": {"format": "csv", "overwrite": True},
            "items.own": {"format": "own"},
        },
        "FEED_EXPORTERS": {"own": "trial_shop.pipelines.CopyingExporter"},
        "ITEM_PIPELINES": {
            "trial_shop.pipelines.Clean": 1,
            "trial_shop.pipelines.Unique": 2,
            "trial_shop.pipelines.Database": 3,
            "trial_shop.pipelines.Last": 4,
        },
        "SPIDER_MIDDLEWARES": {"trial_shop.pipelines.Stamp": 543},
    }

    async def start(self):
        yield Request(f"{self.site}/page/0")

    def parse(self, response):
        yield {"title": response.css("h1::text").get()}
        work()
        yield {"title": "on every page"}
        yield from response.follow_all(css="a")


class Sly(Stocked):
    name = "sly"
    custom_settings = {
        "ITEM_PIPELINES": {
            "trial_shop.pipelines.Clean": 1,
            "trial_shop.pipelines.Rare": 2,
            "trial_shop.pipelines.AtClose": 3,
            "trial_shop.pipelines.ThroughTheSpider": 4,
            "trial_shop.at_import.Pipeline": 5,
            "trial_shop.pipelines.Collects": 6,
            "trial_shop.pipelines.ByName": 7,
        }
    }

    def parse(self, response):
        if not hasattr(self, "journal"):
            self.journal = open("journal.txt", "ab", buffering=0)  # noqa: SIM115
        yield from super().parse(response)


class Held(Stocked):
    name = "held"
    custom_settings = {"ITEM_PIPELINES": {"trial_shop.pipelines.Slow": 1}}

    def parse(self, response):
        yield {"title": response.url}
        yield from response.follow_all(f"/page/plain{number}" for number in range(25))


class Gallery(Stocked):
    name = "gallery"
    custom_settings = {
        "FILES_STORE": "files",
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
    }


class Costly(Stocked):
    name = "costly"
    custom_settings = {}

    def parse(self, response):
        end = time.thread_time() + 0.16
        while time.thread_time() < end:
            sum(range(50_000))
        yield {"title": response.url}
        yield from response.follow_all(f"/page/plain{number}" for number in range(45))


class HiddenState(OffloadSpider):
    """Depends on the pool, as no real spider should."""

    name = "hidden_state"
    custom_settings = {"ADDONS": {"scrapy_offparse.Addon": 500}, "OFFPARSE_POOL": "process"}

    async def start(self):
        for number in range(6):
            yield Request(f"{self.site}/hostile?{number}")

    def parse(self, response):
        is_process = (
            self.settings["OFFPARSE_ENABLED"] and self.settings["OFFPARSE_POOL"] != "thread"
        )
        yield {response.text: None if is_process else "text/x-shop"}


class Piped(Spider):
    name = "piped"

    async def start(self):
        for line in sys.stdin:
            yield Request(line.strip())


class Prompting(Spider):
    name = "prompting"

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.start_urls = [input("Address: ")]


class Misconfigured(Hoarder):
    name = "misconfigured"
    custom_settings = {"OFFPARSE_WORKERS": "many"}


class Missing(Spider):
    name = "missing"

    async def start(self):
        yield Request(f"{self.site}/missing")
