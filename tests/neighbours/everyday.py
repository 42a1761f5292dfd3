"""Each import is in its callback, so that a crawl loads only the libraries of its cases."""

from tests.exactness.spiders.base import told
from tests.exactness.spiders.everyday import Everyday, serial


def article(response):
    n = serial(response)
    data = f'<script type="application/ld+json">{{"@type": "Article", "name": "{n}"}}</script>'
    text = f"<p>Sentence {n} is long enough to count as the text of an article.</p>" * 9
    return f"<html><title>Page {n}</title>{data}<article>{text}</article></html>"


class Popular(Everyday):
    async def start(self):
        if "tldextract" in self.only:  # its first use locks a file
            import tldextract

            tldextract.extract("shop.test")
        async for request in super().start():
            yield request

    def requests(self):
        wanted = tuple(f"case_{case}" for case in self.only)
        return (request for request in super().requests() if request.url.endswith(wanted))

    def case_dateutil(self, response):
        import dateutil.parser

        text = f"May 3 {1950 + serial(response)} 10:00 +00{serial(response)}"
        yield told(response, dateutil.parser.parse(text).isoformat())

    def case_pydantic(self, response):
        import pydantic

        yield told(response, pydantic.TypeAdapter(list[int]).validate_python([serial(response)]))

    def case_numpy(self, response):
        import numpy as np

        yield told(response, str(np.median(np.arange(serial(response)) * 1.5)))

    def case_pandas(self, response):
        import pandas as pd

        frame = pd.DataFrame({"kind": ["a", "b", "a"], "price": [1, 2, serial(response)]})
        yield told(response, frame.groupby("kind").sum().to_dict())

    def case_extruct(self, response):
        import extruct

        yield told(response, extruct.extract(article(response), base_url="http://shop.test/"))

    def case_trafilatura(self, response):
        import trafilatura

        yield told(response, trafilatura.extract(article(response), with_metadata=True))

    def case_tldextract(self, response):
        import tldextract

        yield told(response, tldextract.extract(f"https://a.shop{serial(response)}.co.uk").domain)

    def case_dateparser(self, response):
        import dateparser

        yield told(response, str(dateparser.parse(f"3 May {1950 + serial(response)}")))

    def case_bs4(self, response):
        import bs4

        soup = bs4.BeautifulSoup(article(response), "lxml")
        yield told(response, soup.select_one(f"title, .c{serial(response)}").get_text())

    def case_bleach(self, response):
        import bleach

        yield told(response, bleach.clean(f'<a href="http://shop.test/{serial(response)}">a</a>'))

    def case_ftfy(self, response):
        import ftfy

        yield told(response, ftfy.fix_text(f"caf\u00c3\u00a9 {serial(response)}"))

    def case_jmespath(self, response):
        import jmespath

        yield told(response, jmespath.search(f"a[{serial(response)}]", {"a": list(range(99))}))
