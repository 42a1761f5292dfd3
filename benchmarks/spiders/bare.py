"""The limit for our workers: a pool of forks with plain pickle and no guard at all."""

import asyncio
import gc
import os
import pickle
import socket
from collections import deque

from scrapy.http import HtmlResponse
from scrapy.utils.misc import load_object

from benchmarks.spiders import fast, plain

_WORKERS = 2
_STATELESS = ("benchmarks.project.pipelines.ExtractTextPipeline",)


class Bare:
    @classmethod
    def update_settings(cls, settings):
        super().update_settings(settings)
        listed = settings.getdict("ITEM_PIPELINES")
        cls.pipelines = [load_object(path)() for path in _STATELESS if path in listed]
        rest = {path: order for path, order in listed.items() if path not in _STATELESS}
        settings.set("ITEM_PIPELINES", rest, priority="cmdline")

    async def start(self):
        self.workers = [await self._fork() for _ in range(_WORKERS)]
        async for request in super().start():
            yield request.replace(callback=self.elsewhere)

    async def _fork(self):
        ours, theirs = socket.socketpair()
        if not os.fork():
            os.closerange(3, theirs.fileno())
            try:
                self._serve(theirs.makefile("rwb"))
            finally:
                os._exit(0)
        theirs.close()
        reader, writer = await asyncio.open_connection(sock=ours, limit=1 << 24)
        waiting = deque()
        return waiting, writer, asyncio.ensure_future(self._receive(reader, waiting))

    def _serve(self, stream):
        gc.freeze()
        while True:
            url, encoding, body = pickle.load(stream)
            items = list(self.parse(HtmlResponse(url, body=body, encoding=encoding)))
            for pipeline in self.pipelines:
                items = list(map(pipeline.process_item, items))
            data = pickle.dumps(items)
            stream.write(len(data).to_bytes(4, "big") + data)
            stream.flush()

    async def _receive(self, reader, waiting):
        while True:
            size = int.from_bytes(await reader.readexactly(4), "big")
            data = await reader.readexactly(size)
            waiting.popleft().set_result(pickle.loads(data))

    async def elsewhere(self, response):
        waiting, writer, _ = min(self.workers, key=lambda worker: len(worker[0]))
        waiting.append(items := asyncio.get_running_loop().create_future())
        writer.write(pickle.dumps((response.url, response.encoding, response.body)))
        return await items

    async def closed(self, reason):
        """Reaping the workers is what adds their CPU time to the crawl's."""
        for _, writer, receiver in self.workers:
            receiver.cancel()
            writer.close()
            await writer.wait_closed()
        for _ in self.workers:
            os.wait()


class News(Bare, fast.News):
    pass


class Listings(Bare, plain.Listings):
    pass


class Articles(Bare, plain.Articles):
    pass


class Texts(Bare, plain.Texts):
    pass


class Title(Bare, plain.Title):
    pass


class Busy(Bare, plain.Busy):
    pass


class Trafilatura(Bare, plain.Trafilatura):
    pass


class Soup(Bare, plain.Soup):
    pass


class Readability(Bare, plain.Readability):
    pass
