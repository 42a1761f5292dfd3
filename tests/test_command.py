"""`scrapy offparse`, run as a user runs it, in a copy of tests/trial_project."""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from scrapy_offparse._trial.model import Lap, ProjectState, Replayed
from scrapy_offparse._trial.verdict import decide, lines_to_paste

pytestmark = pytest.mark.slow

HOSTILE = "\x1b]0;title\x07\x1b[31m[bold]:smile:[/nothing]"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.hits[path] += 1
        if path == "/robots.txt":
            self.reply("User-agent: *\nDisallow: /private\n")
        elif path == "/moved":
            self.reply("", 302, Location="/page/target")
        elif path == "/flaky" and self.server.hits[path] % 2:
            self.reply("", 503)
        elif path == "/missing":
            self.reply("", 404)
        elif path == "/dropped":
            self.close_connection = True
        elif path == "/hostile":
            self.reply(HOSTILE)
        elif path.removeprefix("/page/").isdigit():
            self.server.crawling.set()
            number = int(path.removeprefix("/page/"))
            links = "".join(f'<a href="/page/{number + n}">{path}</a>' for n in range(1, 6))
            # Uneven sizes make the pools finish pages out of order.
            self.reply(f"<h1>{path}</h1>{links}" + "<p>filler</p>" * (number % 2 * 20_000))
        else:
            self.reply(f"<h1>{path}</h1>")

    def do_POST(self):
        self.server.hits[self.path] += 1
        self.reply(f"<h1>{self.rfile.read(int(self.headers['Content-Length'])).decode()}</h1>")

    def reply(self, text, status=200, **headers):
        body = text.encode()
        if self.path == "/gzip":
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        self.send_response(status)
        headers |= {"Content-Type": "text/html; charset=utf-8", "Content-Length": len(body)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format, *args):
        pass


class Project:
    """A copy of the project, with its own site and temporary folder."""

    def __init__(self, root, site):
        self.root, self.site = root, site
        shutil.copytree(Path(__file__).with_name("trial_project"), root / "project")
        (root / "tmp").mkdir()
        self.files_before = self.files()

    def files(self):
        return {path for path in self.root.rglob("*") if "__pycache__" not in path.parts}

    def start(self, *args):
        address = f"site=http://127.0.0.1:{self.site.server_port}"
        return subprocess.Popen(
            [sys.executable, "-m", "scrapy", *args, "-a", address, "-s", "OFFPARSE_MIN_SIZE=0"],
            cwd=self.root / "project",
            env={
                **os.environ,
                "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "",
                "TMPDIR": str(self.root / "tmp"),
                "no_proxy": "*",
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *args):
        with self.start(*args) as process:
            try:
                out, err = process.communicate(timeout=180)
            finally:
                process.terminate()
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def trial(self, *args):
        done = self.run("offparse", *args, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout), done.stderr


@pytest.fixture
def project(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.hits, site.crawling = Counter(), threading.Event()
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield Project(tmp_path, site)
        site.shutdown()


def callback(result, name):
    return next(row for row in result["callbacks"] if row["callback"] == name)


def test_replays_repeat_an_awkward_crawl_without_the_network(project):
    stock = project.run("crawl", "awkward")
    titles = re.findall("TITLES (.*)", stock.stdout)
    assert {"/page/target", "/flaky", "/gzip", "one", "two"} < set(json.loads(titles[0]))
    stock_hits = project.site.hits.copy()
    project.site.hits.clear()

    result, log = project.trial("awkward", "-L", "WARNING")

    assert project.site.hits == stock_hits
    assert re.findall("TITLES (.*)", log) == titles * 5
    assert not re.search(r"scrapy_offparse.*Warning|Warning.*scrapy_offparse", log)
    assert result["differences"] == []
    assert result["compared"] == {"items": len(json.loads(titles[0])), "requests": 10, "errors": 0}
    assert result["varying_fields"] == [
        {"callback": "Awkward.parse", "kind": "request", "field": "url"},
        {"callback": "Awkward.parse_page", "kind": "item", "field": "scraped_at"},
    ]
    assert callback(result, "Awkward.parse_page")["process_pool"]["process"] > 0
    assert callback(result, "Awkward.parse_last")["process_pool"]["reactor"] == 1
    assert result["verdict"]["outcome"] == "unclear"
    assert "too small" in result["verdict"]["message"]


def test_a_trial_keeps_to_its_pages_and_stores_nothing_whatever_the_spider_sets(project):
    result, _ = project.trial("hoarder", "--pages", "12", "-s", "TWISTED_REACTOR=")

    assert project.files() == project.files_before
    assert project.site.hits.pop("/robots.txt") == 1
    assert list(project.site.hits.values()) == [1] * 12
    assert result["pages"] == 12
    assert result["compared"] == {"items": 11, "requests": 60, "errors": 0}
    assert result["differences"] == result["varying_fields"] == []
    assert callback(result, "Hoarder.parse_page")["process_pool"]["process"] > 0
    assert result["runs"]["thread"]["stats"]["offparse/trees/built"] > 0
    assert "trial_shop.stores.Extension" in result["notes"][-1]


def test_output_that_depends_on_response_order_is_no_difference(project):
    result, _ = project.trial("counter", "--pages", "15")

    assert result["differences"] == result["varying_fields"] == result["varying_callbacks"] == []
    placement = callback(result, "Counter.parse")["process_pool"]
    assert placement["process"] == 0
    assert "self." in placement["reason"]


def test_a_real_difference_is_shown_as_plain_text_with_status_1(project):
    done = project.run("offparse", "hidden_state")

    assert done.returncode == 1, done.stdout + done.stderr
    assert "Output equals stock's in the thread pool" in done.stdout
    assert "Output differs in the process pool" in done.stdout
    assert re.search(r"stock: +'text/x-shop'\n +process: None", done.stdout)
    assert r"\x1b]0;title\x07\x1b[31m[bold]:smile:[/nothing]" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert "ADDONS" not in done.stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nobody"], "no spider named 'nobody'. The project has: awkward, counter"),
        (["missing"], "got no pages, so there is nothing to try. http"),
        (["missing", "--pages", "0"], "--pages: needs a whole number above 0"),
        (["missing", "-O", "items.json"], "Unknown option -O"),
    ],
)
def test_a_trial_that_cannot_run_says_why(project, args, message):
    done = project.run("offparse", *args, "--json")

    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert project.files() == project.files_before


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_trial_leaves_no_file_or_process(project, number):
    # A shell's background job ignores SIGINT, and its children would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = project.start("offparse", "hoarder", "-s", "DOWNLOAD_DELAY=0.3")
    signal.signal(signal.SIGINT, previous)
    with process:
        assert project.site.crawling.wait(60)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        process.communicate(timeout=60)

    assert process.returncode == 128 + number
    assert children
    assert not any(child.is_running() for child in children)
    assert project.files() == project.files_before


def laps(*speeds, other_load=0):
    return Replayed(laps=[Lap(60, 60, 60 / speed, 0, 0) for speed in speeds], other_load=other_load)


@pytest.mark.parametrize(
    ("thread", "process", "pace", "outcome", "pool"),
    [
        (laps(99, 101, 103), laps(170, 180, 190), 90, "helps", "process"),
        (laps(139, 140, 141), laps(144, 145, 146), 90, "helps", "thread"),
        (laps(99, 101, 103), laps(104, 105, 106), 90, "no_gain", None),
        (laps(99, 101, 103), laps(170, 180, 190), 2, "no_gain", None),
        (laps(99, 101, 103), laps(80, 130, 190), 90, "unclear", None),
        (laps(99, 101, 103), laps(70, 71, 72, other_load=0.5), 90, "unclear", None),
    ],
    ids=["processes win", "threads suffice", "small gain", "slow site", "noisy", "crowded"],
)
def test_a_pool_is_recommended_only_for_a_clear_gain(thread, process, pace, outcome, pool):
    runs = {"stock": laps(98, 100, 102), "thread": thread, "process": process}
    assert decide(runs, pace, differing=set(), compared=True)[:2] == (outcome, pool)


def test_the_lines_to_paste_leave_out_what_the_project_has():
    new = ProjectState("Shop", ["CrawlSpider"], False, False, False, True, "thread", set())
    assert lines_to_paste("process", new, {}) == [
        "# settings.py",
        'ADDONS = {"scrapy_offparse.Addon": 500}',
        'OFFPARSE_POOL = "process"',
        "",
        "# the spider",
        "from scrapy_offparse import OffloadSpider",
        "",
        "class Shop(OffloadSpider, CrawlSpider):",
    ]
    ready = replace(new, has_mixin=True, has_middleware=True, custom_settings={"OFFPARSE_POOL"})
    assert lines_to_paste("thread", ready, {}) == []
    assert lines_to_paste("process", ready, {}) == [
        "# Shop.custom_settings",
        '"OFFPARSE_POOL": "process",',
    ]
