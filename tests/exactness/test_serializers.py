"""A field's serializer sees the state of the moment at which its item is exported."""

import dataclasses

import attrs
import pytest
import scrapy
from pydantic import v1

from tests.crawling import beside_stock
from tests.spiders.common import here


def in_currency(amount):
    return f"{amount} {Prices.now['currency']}"


class AsItem(scrapy.Item):
    price, at = scrapy.Field(serializer=in_currency), scrapy.Field()


@dataclasses.dataclass
class AsDataclass:
    at: list
    price: int = dataclasses.field(metadata={"serializer": in_currency})


@attrs.define
class AsAttrs:
    at: list
    price: int = attrs.field(metadata={"serializer": in_currency})


class AsModel(v1.BaseModel):
    at: object
    price: int = v1.Field(serializer=in_currency)


class Rounded(scrapy.Item):
    price, at = scrapy.Field(serializer=lambda amount: round(amount)), scrapy.Field()


class Prices(scrapy.Spider):
    name, now = "prices", {"currency": None}

    def parse(self, response):
        for currency in ("EUR", "USD"):
            self.now["currency"] = currency
            yield from (self.made(price) for price in range(20))


class ItemPrices(Prices):
    def made(self, price):
        return AsItem(price=price, at=here())


class DataclassPrices(Prices):
    def made(self, price):
        return AsDataclass(price=price, at=here())


class AttrsPrices(Prices):
    def made(self, price):
        return AsAttrs(price=price, at=here())


class ModelPrices(Prices):
    def made(self, price):
        return AsModel(price=price, at=here())


class RoundedPrices(Prices):
    def made(self, price):
        return Rounded(price=price, at=here())


class Converts:
    def process_item(self, item):
        Prices.now["currency"] = "EUR" if item["price"] % 2 else "USD"
        return item


class ConvertedPrices(ItemPrices):
    custom_settings = {"ITEM_PIPELINES": {Converts: 1}}

    def parse(self, response):
        return [self.made(price) for price in range(20)]


def exported(site, spider):
    feeds = {"stdout:": {"format": "csv", "fields": ["price"]}}
    options = {"FEEDS": feeds, "CONCURRENT_ITEMS": 1, "WITNESS_REQUESTS": False}
    stock, ours = beside_stock(spider, "auto", start_urls=site.pages(1), **options)
    assert ours.stdout == stock.stdout
    return ours


@pytest.mark.parametrize("spider", [ItemPrices, DataclassPrices, AttrsPrices, ModelPrices])
def test_it_sees_what_the_callback_had_set_by_then(site, spider):
    ours = exported(site, spider)
    assert "0 EUR" in ours.stdout and ours.said("in_currency may read it in between")


def test_it_sees_what_a_pipeline_had_set_by_then(site):
    ours = exported(site, ConvertedPrices)
    assert "1 EUR" in ours.stdout and not ours.stats["offparse/pipelines/process"]


def test_one_that_reads_no_state_keeps_nothing_on_the_reactor(site):
    assert exported(site, RoundedPrices).stats["offparse/callbacks/process"] == 1
