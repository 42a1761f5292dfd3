from scrapy import Request, Spider


class Alone(Spider):
    name = "alone"
    custom_settings = {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}

    async def start(self):
        yield Request(f"{self.site}/page/0")

    def parse(self, response):
        yield {"title": response.css("h1::text").get()}
        yield from response.follow_all(css="a")
