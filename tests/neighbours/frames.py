"""Plain spiders that keep a pandas data frame."""

import pandas as pd
import scrapy

from tests.spiders.common import compute, item, number


class Priced(scrapy.Spider):
    name = "priced"
    rows = 1000
    pause = 0

    def __init__(self, **arguments):
        super().__init__(**arguments)
        names = [f"sku-{n}" for n in range(self.rows)]
        self.prices = pd.DataFrame({"price": range(self.rows), "seen": 0}, index=names)

    def parse(self, response):
        compute(self.pause)
        yield item(response, price=int(self.prices.loc[f"sku-{number(response)}", "price"]))

    def closed(self, reason):
        self.crawler.stats.set_value("user/sums", self.prices.sum().tolist())


class Ticking(Priced):
    def parse(self, response):
        compute(self.pause)
        self.prices.loc[f"sku-{number(response)}", "seen"] += 1
        yield item(response)
