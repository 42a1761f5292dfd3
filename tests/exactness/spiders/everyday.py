"""Callbacks that use libraries in the usual ways, with other input on each page."""

import datetime
import decimal
import hashlib
import json
import logging
import os
import re
import urllib.parse
import uuid

import attrs
from itemloaders.processors import MapCompose, TakeFirst
from scrapy.linkextractors import LinkExtractor
from scrapy.loader import ItemLoader

from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import number


def serial(response):
    return number(response) + 10 * int(response.url.split("&")[-2][-1])


@attrs.define
class Product:
    name: str = ""


class Everyday(Laps):
    laps = 5

    def final(self):
        return self.second_runs

    def change(self):
        stats = self.crawler.stats
        self.second_runs = [*getattr(self, "second_runs", ())]
        self.second_runs.append(stats.get_value("offparse/state/second_runs", 0))


class Standard(Everyday):
    async def start(self):
        repr(Product()), os.path.expandvars("$HOME")  # each leaves a trace in its library
        async for request in super().start():
            yield request

    def case_paths(self, response):
        yield told(response, os.path.basename(response.url))

    def case_selectors(self, response):
        n = serial(response)
        yield told(response, [response.css(f"a.c{n}::text").get(), response.xpath("//a").re(r"\w")])

    def case_links(self, response):
        links = LinkExtractor(deny=f"x{serial(response)}").extract_links(response)
        yield told(response, [link.url for link in links])

    def case_follow(self, response):
        yield told(response, response.follow(f"/é {serial(response)}?a=b").url)

    def case_loader(self, response):
        loader = ItemLoader(Product(), response=response)
        loader.default_output_processor = TakeFirst()
        loader.add_css("name", "title::text", MapCompose(str.upper))
        yield told(response, loader.load_item().name)

    def case_json_and_re(self, response):
        n = serial(response)
        yield told(
            response, re.sub(f"{n}+", r"<\g<0>>", json.dumps(json.loads(f"[{n}]")), flags=n & 2)
        )

    def case_strptime(self, response):
        n = serial(response)
        yield told(response, str(datetime.datetime.strptime(f"{n} May 2020", f"{n} %B %Y")))

    def case_urls(self, response):
        text = urllib.parse.quote(chr(200 + serial(response)), safe=str(serial(response)))
        yield told(response, urllib.parse.parse_qs(urllib.parse.urlsplit(f"/?a={text}").query))

    def case_decimal(self, response):
        yield told(response, str(decimal.Decimal(serial(response)) / 7))

    def case_digests(self, response):
        digest = hashlib.sha1(response.body).hexdigest()
        yield told(response, [str(uuid.uuid5(uuid.NAMESPACE_URL, digest)), uuid.uuid4().version])

    def case_logging(self, response):
        logging.getLogger(f"shop.{serial(response)}").info("seen")
        self.logger.info("page %d", serial(response))
        yield told(response)
