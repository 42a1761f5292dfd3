"""The downloader middleware."""

from __future__ import annotations

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_offparse._assembly import Assembly


class OffloadMiddleware:
    """Builds each page's lxml tree in a thread pool, and lets callbacks move to the pools."""

    def __init__(self, crawler: Crawler) -> None:
        self._assembly = Assembly(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> OffloadMiddleware:
        return cls(crawler)

    async def process_request(self, request: Request) -> None:
        await self._assembly.downloads.before(request)

    async def process_response(self, request: Request, response: Response) -> Response:
        await self._assembly.downloads.after(request, response)
        return response
