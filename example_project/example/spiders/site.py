from urllib.parse import urlsplit

from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from example.items import Page
from scrapy_offparse import OffloadSpider


class SiteSpider(OffloadSpider, CrawlSpider):
    """The mixin in front of a CrawlSpider, which moves link extraction off the reactor too.

    scrapy crawl site -a url=https://your.site/
    """

    name = "site"
    rules = [Rule(LinkExtractor(), callback="parse_page", follow=True)]
    custom_settings = {
        "AUTOTHROTTLE_ENABLED": True,
        "AUTOTHROTTLE_START_DELAY": 1,
        "CLOSESPIDER_PAGECOUNT": 200,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 2,
        "DOWNLOAD_DELAY": 0.5,
    }

    def __init__(self, url="", **kwargs):
        super().__init__(**kwargs)
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError(
                "The site spider needs the http or https address to start from: "
                "scrapy crawl site -a url=https://your.site/"
            )
        self.start_urls = [url]
        self.allowed_domains = [address.hostname]

    async def start(self):
        async for request in super().start():
            # Otherwise a link back to the start page would fetch it a second time.
            yield request.replace(dont_filter=False)

    def parse_start_url(self, response):
        return self.parse_page(response)

    def parse_page(self, response):
        if b"html" not in response.headers.get("Content-Type", b""):
            return
        text = response.xpath("//body//text()[not(parent::script or parent::style)]").getall()
        yield Page(
            url=response.url,
            title=response.css("title::text").get("").strip(),
            headings=response.css("h1, h2").xpath("normalize-space()").getall(),
            words=sum(len(part.split()) for part in text),
        )
