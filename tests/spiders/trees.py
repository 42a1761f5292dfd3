"""Spiders that look at the tree itself."""

import gc
import hashlib
import sys
import weakref

import parsel
import scrapy
from lxml import etree
from scrapy.linkextractors import LinkExtractor
from scrapy.loader import ItemLoader

from scrapy_offparse import OffloadSpider
from tests.spiders.common import here, is_prebuilt, number


class Trees(OffloadSpider):
    name = "trees"

    def parse(self, response):
        facts = {"url": response.url, "cls": type(response).__name__, "at": here()}
        if isinstance(response, scrapy.http.TextResponse):
            selector = response.selector
            facts.update(type=selector.type, encoding=response.encoding, next=response.urljoin("n"))
            facts.update(own=selector.response is response, shown=repr(selector)[:40])
            content = repr(selector.root).encode()
            if selector.type in ("html", "xml"):
                tree = selector.root.getroottree()
                facts.update(base=tree.docinfo.URL, child=type(selector.xpath("/*")[0]).__module__)
                facts.update(element=type(selector.root).__name__, declared=tree.docinfo.encoding)
                lines = [
                    element.sourceline
                    for element in selector.xpath("(//*)[last()]/self::*")[0].root.iter()
                ]
                content = etree.tostring(tree) + repr(lines).encode()
                facts["at"] = [0, ""] if is_prebuilt(response) else here()
            facts["tree"] = hashlib.sha256(content).hexdigest()
        yield facts


class Editor(scrapy.Spider):
    """Adds names to its tree's dictionary while the pool parses on."""

    name = "editor"

    def parse(self, response):
        sys.setswitchinterval(0.0002)
        for link in response.selector.root.iter("a"):
            for name in link.keys():  # noqa: SIM118
                link.set(name.replace("data-v-", "v"), "1")
        yield {"attributes": len(response.xpath("//@*")), "at": is_prebuilt(response)}


class Consumers(scrapy.Spider):
    name = "consumers"

    def parse(self, response):
        root = response.selector.root
        response.css("aside").drop()
        links = [link.text for link in LinkExtractor().extract_links(response)]
        same = response.xpath("/html")[0].root is root and response.css("html")[0].root is root
        yield {"links": links, "same": same, "at": is_prebuilt(response)}
        yield response.follow(response.url + "&2", self.later, meta={"kept": response.selector})

    def later(self, response):
        kept = response.meta["kept"]
        page = kept.response  # which newer Scrapy has let go of
        found = page and [page.url, page.meta["depth"], page.css("aside").get()]
        yield {"found": found, "at": is_prebuilt(response)}


class NoTree(scrapy.Spider):
    """Has no use for ``response.selector`` until page ``uses_from``."""

    name = "no-tree"

    def parse(self, response):
        page = int(response.url.partition("?")[0].rpartition("/")[2])
        if page >= self.uses_from:
            yield {"page": number(response), "at": is_prebuilt(response)}
        else:
            yield {"title": ItemLoader({}, response=response).get_css("title::text"), "at": None}


class Lifetimes(OffloadSpider):
    """Counts the responses that only the cycle collector could free."""

    name = "lifetimes"

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.responses = weakref.WeakSet()

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider.received, scrapy.signals.response_received)
        crawler.signals.connect(spider.idle, scrapy.signals.spider_idle)
        gc.disable()
        return spider

    def received(self, response):
        self.responses.add(response)

    def parse(self, response):
        yield {"page": number(response) if self.selects else len(response.body), "at": here()}

    def idle(self):
        self.crawler.stats.set_value("alive", len(self.responses))


class Undecodable(scrapy.http.HtmlResponse):
    def _declared_encoding(self):
        raise ValueError("can't decode")


class Breaker:
    def process_response(self, request, response):
        return response.replace(cls=Undecodable)


class Mending(scrapy.Spider):
    """Patches parsel in the callback of page ``patches_at``, whose tree is built by then."""

    name = "mending"
    pages = 0

    def parse(self, response):
        self.pages += 1
        if self.pages == self.patches_at:
            create = parsel.selector.create_root_node
            parsel.selector.create_root_node = lambda text, *args, **kwargs: create(
                text.replace("Page", "Leaf"), *args, **kwargs
            )
        _ = response.text
        yield {"word": response.css("title::text").get().split()[0]}
