"""Spiders whose work is in scrapy-poet page objects."""

import attrs
from scrapy import signals
from web_poet import HttpResponse, ItemPage, WebPage, field

from tests.spiders.common import Cases, case_item


class Article(WebPage):
    @field(out=[str.upper])
    def title(self):
        return self.css("title::text").get()

    @field(cached=True)
    def link(self):
        return self.urljoin("next")

    @field
    async def size(self):
        return len(self.html)


@attrs.define
class Teaser(ItemPage):
    article: Article
    response: HttpResponse

    @field
    def text(self):
        return f"{self.article.title} {self.response.css('title::text').get()}"


class Noting(Article):
    def validate_input(self):
        self.note = "validated"


class PageObjects(Cases):
    async def case_fields(self, response, page: Article):
        yield case_item(response, value=await page.to_item())

    async def case_nested(self, response, page: Teaser):
        yield case_item(response, value=await page.to_item())

    async def case_changed(self, response, page: Noting):
        yield case_item(response, value=await page.to_item())

    def case_passed_on(self, response, page: Article):
        page.css("title").drop()
        yield case_item(response)
        yield response.follow(response.url, self.second, meta={"earlier": page}, dont_filter=True)

    def second(self, response):
        yield case_item(response, value=response.meta["earlier"].css("title").getall())


class ReadLater(Cases):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.scraped, signals.item_scraped)
        return spider

    def scraped(self, response):
        self.logger.info("Titles: %s", response.cb_kwargs["page"].css("title").getall())

    def case_read_later(self, response, page: Article):
        page.css("title").drop()
        yield case_item(response)
