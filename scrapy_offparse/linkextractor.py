"""A link extractor that finds the same links as Scrapy's, with less work."""

from __future__ import annotations

from scrapy.http import TextResponse
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor

from scrapy_offparse._links.extraction import extract_links

__all__ = ["FastLinkExtractor"]


class FastLinkExtractor(LinkExtractor):
    """Scrapy's ``LinkExtractor`` with the same arguments and the same links, only faster.

    Scrapy's own code still handles unusual URLs and pages, and all the work of a subclass that
    overrides one of its private methods. Extracting never changes the extractor, so threads can
    share one.
    """

    def extract_links(self, response: TextResponse) -> list[Link]:
        return extract_links(self, response, super().extract_links)
