from example.items import Product
from scrapy_offparse import OffloadSpider


class CatalogSpider(OffloadSpider):
    """An ordinary spider with a different base class.

    With OFFPARSE_POOL=process, only spiders that have this base class use worker processes.
    """

    name = "catalog"
    start_urls = ["http://shop.example/"]

    def parse(self, response):
        yield from response.follow_all(css="main .card h3 a", callback=self.parse_product)
        yield from response.follow_all(css="main .departments a, main a[rel=next]")

    def parse_product(self, response):
        reviews = response.css("#reviews .review")
        stars = [int(review.css(".stars::attr(data-stars)").get()) for review in reviews]
        yield Product(
            sku=response.css("[itemprop=sku]::text").get(),
            name=response.css("h1::text").get(),
            price=float(response.css("[itemprop=price]::attr(content)").get()),
            in_stock=response.css(".availability::text").get() == "In stock",
            category=response.css(".breadcrumb a::text").getall()[-1],
            rating=round(sum(stars) / len(stars), 2),
            reviews=len(reviews),
            verified_reviews=len(reviews.css(".verified")),
            specs={
                row.css("th::text").get(): row.css("td::text").get()
                for row in response.css("#specs tr")
            },
            url=response.url,
        )
