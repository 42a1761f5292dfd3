"""A shop to crawl offline. Nothing here is needed to use scrapy-offparse."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from example.demo_pages import render

HOST = "shop.example"


class DemoSiteMiddleware:
    """Sends requests for http://shop.example/ to a server that lives as long as the crawl.

    The server acts as a proxy, so its port appears in no URL. Two crawls then give the same
    items, and crawlers that share a queue can each answer any request in it.
    """

    def __init__(self):
        self.site = None

    @classmethod
    def from_crawler(cls, crawler):
        from scrapy import signals  # not at the top, which the server's process runs too

        middleware = cls()
        crawler.signals.connect(middleware.close, signals.spider_closed)
        return middleware

    def process_request(self, request):
        if urlsplit(request.url).hostname == HOST:
            self.site = self.site or DemoSite()
            request.meta["proxy"] = self.site.url

    def close(self):
        if self.site:
            self.site.close()


class DemoSite:
    """Serves the shop at `url`, from a process of its own, as a real site would."""

    def __init__(self):
        # The path is passed on, since under scrapyd this module is in an egg.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # A session of its own, so that it outlasts Ctrl-C for a graceful stop.
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__], env=environment, start_new_session=True, **pipes
        )
        self.url = f"http://127.0.0.1:{int(self.process.stdout.readline())}"

    def close(self):
        self.process.communicate()


class Server(ThreadingHTTPServer):
    request_queue_size = 128


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def do_GET(self):
        path = urlsplit(self.path).path
        if path == "/robots.txt":
            self.reply(200, "text/plain", "User-agent: *\nDisallow: /account/\n")
        elif page := render(path):
            self.reply(200, "text/html", page)
        else:
            self.reply(404, "text/plain", "No such page\n")

    def reply(self, status, content_type, text):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format, *args):
        pass


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()  # which ends with the crawl, however that ends
