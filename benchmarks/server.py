"""A loopback server of gzipped pages, in its own process, taking as little CPU as it can."""

import asyncio
import gzip
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks import tls
from benchmarks.generated import STAMP

_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"


@dataclass(frozen=True)
class Site:
    pages: dict[str, bytes]  # by path; the query string plays no part in the look-up
    content_type: str = "text/html; charset=utf-8"
    latency: float = 0.0  # seconds from a request to its response
    pace: float = 0.0  # least seconds between two responses
    stamped: bool = False  # write the query string over each STAMP in the page
    https: bool = False


@contextmanager
def serving(site: Site) -> Iterator[str]:
    """Serve the site on a free port, and give its base URL."""
    command = [sys.executable, "-m", "benchmarks.server"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        pickle.dump(site, server.stdin)
        server.stdin.flush()
        scheme = "https" if site.https else "http"
        yield f"{scheme}://127.0.0.1:{int(server.stdout.readline())}"


class _Responder:
    def __init__(self, site: Site):
        self._site = site
        self._loop = asyncio.get_running_loop()
        self._last_due = 0.0
        self._responses = {path.encode(): self._response(body) for path, body in site.pages.items()}

    def _response(self, page: bytes) -> bytes:
        body = gzip.compress(page, compresslevel=6, mtime=0)
        head = (
            f"HTTP/1.1 200 OK\r\nContent-Type: {self._site.content_type}\r\n"
            f"Content-Encoding: gzip\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        return head.encode() + body

    def answer(self, target: bytes, transport: asyncio.Transport) -> None:
        path, _, query = target.partition(b"?")
        response = self._responses.get(path, _NOT_FOUND)
        if self._site.stamped and path in self._responses:
            page = self._site.pages[path.decode()]
            response = self._response(page.replace(STAMP.encode(), query))
        due = max(self._loop.time() + self._site.latency, self._last_due + self._site.pace)
        self._last_due = due
        self._loop.call_at(due, transport.write, response)


class _Connection(asyncio.Protocol):
    def __init__(self, responder: _Responder):
        self._responder = responder
        self._unread = b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        *requests, self._unread = (self._unread + data).split(b"\r\n\r\n")
        for request in requests:
            self._responder.answer(request.split(b" ", 2)[1], self._transport)


async def _serve(site: Site) -> None:
    responder = _Responder(site)
    loop = asyncio.get_running_loop()
    context = tls.self_signed("127.0.0.1") if site.https else None
    server = await loop.create_server(lambda: _Connection(responder), "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    # Standard input closes however the parent ends, so the server never outlives it.
    await asyncio.to_thread(sys.stdin.buffer.read)
    server.close()


if __name__ == "__main__":
    asyncio.run(_serve(pickle.load(sys.stdin.buffer)))
