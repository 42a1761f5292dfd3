import time

from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider

from example.spiders.catalog import CatalogSpider


class SharedSpider(CatalogSpider):
    """The catalog crawl, split among machines by scrapy-redis's queue and duplicate filter.

    On each machine: scrapy crawl shared -s REDIS_URL=redis://your.redis:6379
    """

    name = "shared"
    custom_settings = {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        # Or the first crawler to stop would empty the queue under the others.
        "SCHEDULER_PERSIST": True,
        "OFFPARSE_POOL": "process",
    }

    url = CatalogSpider.start_urls[0]
    patience = 3  # seconds without work before this crawler stops

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider.note_activity()
        crawler.signals.connect(spider.note_activity, signals.response_received)
        crawler.signals.connect(spider.wait_for_others, signals.spider_idle)
        return spider

    async def start(self):
        # Every crawler offers the start page, and the shared filter lets one through.
        yield Request(self.url)

    def note_activity(self):
        self.last_active = time.monotonic()

    def wait_for_others(self):
        # An empty queue isn't the end while another crawler holds a page full of links.
        if time.monotonic() - self.last_active < float(self.patience):
            raise DontCloseSpider
