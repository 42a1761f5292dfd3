from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule


class RatingsSpider(CrawlSpider):
    """A spider written for stock Scrapy. The two lines in settings.py run it in worker processes.

    Its counter and its seen-set end as they do under stock Scrapy.
    """

    name = "ratings"
    start_urls = ["http://shop.example/"]
    rules = [
        Rule(LinkExtractor(allow="/product/"), callback="parse_product", follow=True),
        Rule(LinkExtractor(deny="/account/")),
    ]

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.reviews = 0
        self.seen = set()

    def parse_product(self, response):
        sku = response.css("[itemprop=sku]::text").get()
        if sku in self.seen:
            return
        self.seen.add(sku)

        reviews = response.css("#reviews .review")
        self.reviews += len(reviews)
        stars = [int(review.css(".stars::attr(data-stars)").get()) for review in reviews]
        yield {
            "sku": sku,
            "name": response.css("h1::text").get(),
            "rating": round(sum(stars) / len(stars), 2),
            "reviews": len(reviews),
        }

    def closed(self, reason):
        self.logger.info("Read %d reviews of %d products", self.reviews, len(self.seen))
