from urllib.parse import urlsplit

from itemadapter import ItemAdapter, is_item


class SiteMiddleware:
    """A spider middleware that notes on each item which site it came from."""

    def process_spider_output(self, response, result):
        for output in result:
            yield self.stamp(output, response)

    async def process_spider_output_async(self, response, result):
        async for output in result:
            yield self.stamp(output, response)

    def stamp(self, output, response):
        if is_item(output):
            ItemAdapter(output)["site"] = urlsplit(response.url).hostname
        return output
