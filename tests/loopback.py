"""The site that the tests crawl.

/page/N      a page titled "Page N". Options: kb (size), delay (seconds), of (the number of pages;
             page N then links to 2N+1 and 2N+2), status.
/raw/N       whatever was given to Site.serve().
"""

import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

FILLER = "<p class=filler>Some <b>text</b> to make the page heavier, caf\u00e9.</p>\n"


def page(number, kb=0, of=0, query=""):
    children = [n for n in (2 * number + 1, 2 * number + 2) if n < of]
    links = "".join(f"<a href='/page/{n}?{query}'>To {n}</a>" for n in children)
    return (
        f"<!doctype html><html><head><title>Page {number}</title></head><body>"
        f"<h1>Page {number}</h1><nav>{links}</nav><aside>Buy now</aside>"
        f"{FILLER * (kb * 1024 // len(FILLER))}</body></html>"
    ).encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.hits.append(self.path)
        url = urlsplit(self.path)
        options = dict(parse_qsl(url.query))
        kind, _, number = url.path[1:].partition("/")
        status, headers = int(options.get("status", 200)), {}
        if kind == "raw":
            headers, body = self.server.raw[int(number)]
        elif kind == "page":
            time.sleep(float(options.get("delay", 0)))
            headers = {"Content-Type": "text/html; charset=utf-8"}
            body = page(
                int(number), int(options.get("kb", 0)), int(options.get("of", 0)), url.query
            )
        else:
            status, body = 404, b""
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.raw, self.hits = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # some tests kill the client
            super().handle_error(request, client_address)

    def serve(self, body, content_type="text/html", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.raw.append(({"Content-Type": content_type, **headers}, body))
        return f"{self.url}/raw/{len(self.raw) - 1}"

    def pages(self, count, **options):
        query = "&".join(f"{name}={value}" for name, value in {"kb": 0, **options}.items())
        return [f"{self.url}/page/{number}?{query}" for number in range(count)]
