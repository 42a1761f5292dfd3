import scrapy

from scrapy_offparse import on_reactor
from tests.spiders.common import compute, number


class Product(scrapy.Item):
    name = scrapy.Field()
    tags = scrapy.Field()
    price = scrapy.Field()


class Rounded(Product):
    price = scrapy.Field(serializer=round)


class Secret(Product):
    def __repr__(self):
        return "hidden"


class EditsSome:
    @on_reactor
    def process_item(self, item):
        if item["name"].endswith("1"):
            item["price"] = True  # equal to what it was
        if item["name"].endswith("2"):
            item["tags"].append("late")
        return item


class Catalogue(scrapy.Spider):
    name = "catalogue"

    def parse(self, response):
        page = number(response)
        for cls in (Product, dict, Rounded, Secret):
            for n in range(3):
                tags = ['"ä", b\n' * (n + 1) * 9, "\u20ac"]
                yield cls(name=f"{page} {cls.__name__} {n}", price=1.25 if n != 1 else 1, tags=tags)
        yield {"name": f"{page} nested", "tags": [{"a": 1}], "more": float("nan")}
        yield {"name": f"{page} wider", "tags": [], "more": None}
        if page < 5:
            yield response.follow(f"/page/{page + 1}")


class Trims:
    def process_item(self, item):
        item["0"] = item["0"].strip()
        return item


class Listing(scrapy.Spider):
    """A heavy callback with a light pipeline."""

    name = "listing"
    custom_settings = {"ITEM_PIPELINES": {Trims: 1}, "CONCURRENT_REQUESTS": 2}

    def parse(self, response):
        compute(0.06)
        text = f" {number(response)} of the listing "
        for n in range(self.items):
            yield {str(field): f"{text}{n}" for field in range(self.fields)}
