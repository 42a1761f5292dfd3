import copy
import pickle

import scrapy
from lxml import etree
from scrapy import signals
from scrapy.http import HtmlResponse

from scrapy_offparse import OffloadSpider
from tests.exactness.spiders.base import Laps, told
from tests.spiders.common import is_prebuilt, item, number, title


class Translated(HtmlResponse):
    @property
    def text(self):
        return super().text.replace("Page", "Seite")


class Translate:
    def process_response(self, request, response):
        return response.replace(cls=Translated) if "own_text" in request.url else response


class Correct:
    def process_response(self, request, response):
        if "corrected_header" in request.url:
            response.headers["Content-Type"] = "text/html; charset=cp1251"
        return response


def with_tree(response, value):
    return {**told(response, value), "at": is_prebuilt(response)}


class Trees(Laps):
    custom_settings = {"METAREFRESH_ENABLED": False}

    def case_untouched(self, response):
        yield with_tree(response, title(response))

    def case_corrected_header(self, response):
        yield with_tree(response, response.css("p.filler::text").getall()[1])

    def case_own_text(self, response):
        yield with_tree(response, title(response))

    def case_deepcopy(self, response):
        response.request = None
        yield with_tree(response, title(copy.deepcopy(response)))

    def case_pickle(self, response):
        response.request = None
        yield with_tree(response, title(pickle.loads(pickle.dumps(response))))


class Tracked(scrapy.Request):
    pass


ASSIGNMENTS = {
    "fraction": ("priority", 1.5),
    "boolean": ("priority", True),
    "huge": ("priority", 1 << 70),
    "method": ("method", "POST"),
    "truthy": ("dont_filter", "yes"),
    "flags": ("flags", ["cached", 1]),
    "cookies": ("cookies", [{"name": "cart", "value": "7"}]),
}


class Unusual(Laps):
    custom_settings = {
        "SPIDER_MIDDLEWARES": {"scrapy.spidermiddlewares.depth.DepthMiddleware": None},
    }
    laps = 2

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.functions = etree.FunctionNamespace("urn:catalogue")
        self.functions["code"] = lambda context, text: text.upper()

    def change(self):
        self.functions["code"] = lambda context, text: text[::-1]

    def case_assigned(self, response):
        yield told(response)
        for label, (name, value) in ASSIGNMENTS.items():
            for index in range(2):
                request = response.follow(f"/page/{index}?{label}&lap=0&case_arrived", self.arrived)
                setattr(request, name, copy.deepcopy(value))
                yield request
        request = Tracked(response.urljoin("/page/0?tracked&lap=0&case_arrived"), self.arrived)
        request.origin = "listing"
        yield request

    def arrived(self, response):
        request = response.request
        fields = [repr(getattr(request, name)) for name, _ in ASSIGNMENTS.values()]
        extras = [type(request).__name__, getattr(request, "origin", None)]
        yield told(response, [response.url, *fields, *extras])

    def case_depth(self, response):
        yield told(response, response.meta.get("depth", "none"))

    def case_xpath_function(self, response):
        code = response.xpath("c:code(string(//h1))", namespaces={"c": "urn:catalogue"})
        yield told(response, code.get())

    def case_connection(self, response):
        yield told(response, [repr(response.certificate), str(response.ip_address)])


class EditedLate(Laps):
    """The receiver makes requests differ that were equal as they were yielded."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.edits = 0

    async def start(self):
        self.crawler.signals.connect(self.edit, signals.request_scheduled)
        async for request in super().start():
            yield request

    def edit(self, request):
        if request.callback == self.arrived:
            request.method = ("GET", "POST")[self.edits % 2]
            self.edits += 1

    def case_edited(self, response):
        yield told(response)
        for _ in range(12):
            yield response.follow("/page/0?kb=0&lap=0&case_edited_arrived", self.arrived)

    def arrived(self, response):
        yield told(response, response.request.method)


class Label:
    def process_spider_output(self, response, result):
        return ({**each, "label": "late"} for each in result)

    async def process_spider_output_async(self, response, result):
        async for each in result:
            yield {**each, "label": "late"}


class SetsLate(scrapy.Spider):
    name = "late"
    late = {"SPIDER_MIDDLEWARES": {Label: 500}}

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        if not crawler.settings.frozen:
            crawler.settings.setdict(cls.late, "spider")
        return spider

    def parse(self, response):
        yield item(response, case=f"case_{type(self).__name__}", value=number(response))


class MixinSetsLate(SetsLate, OffloadSpider):
    late = {**SetsLate.late, "OFFPARSE_POOL": "process"}


class SwitchesOff(SetsLate, OffloadSpider):
    late = {**SetsLate.late, "OFFPARSE_ENABLED": False}
