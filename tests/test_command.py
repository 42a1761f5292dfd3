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
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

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

    def start(self, *args, **options):
        address = f"site=http://127.0.0.1:{self.site.server_port}"
        return subprocess.Popen(
            [sys.executable, "-m", "scrapy", *args, "-a", address, "-s", "OFFPARSE_MIN_SIZE=0"],
            cwd=self.root / "project",
            env={
                **os.environ,
                "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "",
                "TMPDIR": str(self.root / "tmp"),
                "no_proxy": "*",
                "COLUMNS": "80",
                # Under a limit on file size, Python would leave cut-off bytecode behind.
                "PYTHONDONTWRITEBYTECODE": "1",
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, *args, **options):
        with self.start(*args, **options) as process:
            try:
                out, err = process.communicate(timeout=600)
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


def left_out(result):
    return {each["name"]: each["reason"].partition(" (")[0] for each in result["left_out"]}


def reactor_time(result, mode):
    return {row["name"]: row for row in result["runs"][mode]["reactor_time"]}


def assert_only_checks_kept_it(result, name, calls):
    """Workers ran the callback, but for pages that the stats put down to a check."""
    checked = result["runs"]["auto"]["stats"].get("offparse/callbacks/reactor/checked", 0)
    for pool in ("process_pool", "auto_pool"):
        row = callback(result, name)[pool]
        assert row["process"] + row["reactor"] == calls
        assert row["process"] >= max(1, calls - checked), row


def test_replays_repeat_an_awkward_crawl_without_the_network(project):
    stock = project.run("crawl", "awkward")
    titles = re.findall("TITLES (.*)", stock.stdout)
    assert {"/page/target", "/flaky", "/gzip", "one", "two"} < set(json.loads(titles[0]))
    stock_hits = project.site.hits.copy()
    project.site.hits.clear()

    result, log = project.trial("awkward", "-L", "WARNING")

    assert project.site.hits == stock_hits
    assert re.findall("TITLES (.*)", log) == titles * 5
    assert "closed() is called several times, with trial data" in log.splitlines()[0]
    assert not re.search(r"scrapy_offparse.*Warning|Warning.*scrapy_offparse", log)
    assert result["differences"] == []
    assert result["compared"] == {"items": len(json.loads(titles[0])), "requests": 10, "errors": 0}
    assert result["varying_fields"] == [
        {"callback": "Awkward.parse", "kind": "request", "field": "url"},
        {"callback": "Awkward.parse_page", "kind": "item", "field": "scraped_at"},
    ]
    assert_only_checks_kept_it(result, "Awkward.parse_page", 6)
    assert callback(result, "Awkward.parse_last")["auto_pool"]["reactor"] == 1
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
    assert_only_checks_kept_it(result, "Hoarder.parse_page", 11)
    assert list(result["runs"]) == ["stock", "thread", "process", "auto"]
    assert result["runs"]["thread"]["stats"]["offparse/trees/built"] > 0
    assert "-s EXTENSIONS" in left_out(result)["trial_shop.stores.Extension"]
    assert list(left_out(result)) == ["trial_shop.stores.Pipeline", "trial_shop.stores.Extension"]
    # The project's own duplicate filter would see every request.
    assert result["runs"]["process"]["sifted_per_page"] == 0


def test_harmless_stages_run_and_the_projects_stores_stay_as_they_were(project):
    stores = [project.root / "project" / name for name in ("items.sqlite", "items.csv", "copy.own")]
    assert project.run("crawl", "stocked", "-s", "DEPTH_LIMIT=1").returncode == 0
    before, files = [path.read_bytes() for path in stores], project.files()
    assert all(b"/PAGE/0" in content for content in before[:2])

    result, _ = project.trial("stocked", "--pages", "8")

    assert ([path.read_bytes() for path in stores], project.files()) == (before, files)
    assert left_out(result) == {
        "trial_shop.pipelines.Database": "opens a database",
        "feed 2 (own)": "uses code that isn't Scrapy's",
    }
    assert result["verdict"]["upper_bound"]
    assert "upper bound" in result["verdict"]["message"]
    assert result["differences"] == result["varying_fields"] == result["varying_callbacks"] == []
    assert result["compared"] == {"items": 16, "requests": 40, "errors": 0}
    process = result["runs"]["process"]
    assert process["stats"]["offparse/requests/sifted"] > 0 < process["sifted_per_page"]
    assert process["stats"]["offparse/middlewares/process"] > 0
    rows = reactor_time(result, "process")
    assert all(rows[name]["pages_in_pool"] for name in ("Stocked.parse", "Stamp", "Clean"))
    assert rows["Last"]["pages_in_pool"] == 0


def test_a_pipeline_is_stopped_however_late_and_by_whatever_route_it_writes(project):
    kept = project.root / "project" / "kept.txt"
    kept.write_text("kept")

    result, _ = project.trial("sly", "--pages", "3")

    assert kept.read_text() == "kept"
    assert kept.with_name("journal.txt").read_text() == ""
    assert left_out(result) == {
        "trial_shop.pipelines.Rare": "writes a file",
        "trial_shop.pipelines.AtClose": "calls os.remove",
        "trial_shop.pipelines.ThroughTheSpider": "can reach a FileIO that other code has opened",
        "trial_shop.pipelines.ByName": "uses dbm, whose compiled code may act unseen",
        "trial_shop.at_import.Pipeline": "writes a file when it is imported",
    }
    assert result["compared"]["items"] == 6


def test_a_crawl_that_a_pipeline_holds_up_is_not_called_faster(project, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = project.run("offparse", "held", "--pages", "20", "-O", "items.jsonl")

    assert done.returncode == 0, done.stdout + done.stderr
    assert project.files() == project.files_before
    assert "OFFPARSE_POOL" not in done.stdout
    assert int(re.match(r"held: (\d+)% of the reactor's CPU time can move", done.stdout)[1]) < 33
    assert "default pool" in done.stdout.rpartition("Little of this crawl can move")[2]
    assert "upper bound" not in done.stdout
    costs = dict(re.findall(r"^(\S.*?) +([\d.]+) +[\d.]+$", done.stdout, re.MULTILINE))
    assert max(costs, key=lambda name: float(costs[name])) == "Slow"
    assert "Stays: it is marked @on_reactor. Remove @on_reactor" in done.stdout
    assert done.stdout.count("Stays") == 1
    assert "Held.parse" not in costs


PAGINATES = """
import scrapy

class Paginates(scrapy.Spider):
    name = "paginates"

    async def start(self):
        yield scrapy.Request(f"{self.site}/page/0")

    def parse(self, response):
        yield {"sum": sum(n * n for n in range(500_000))}
        yield response.follow(response.css("a")[1])
"""


def test_plain_pagination_is_promised_no_gain_from_workers(project):
    (project.root / "paginates.py").write_text(PAGINATES)
    result, _ = project.trial(str(project.root / "paginates.py"), "--pages", "25")
    assert result["verdict"]["pool"] != "auto"
    assert "few pages at a time" in result["verdict"]["message"]
    assert result["runs"]["auto"]["speedup"] == result["runs"]["thread"]["speedup"]


def test_output_that_depends_on_response_order_is_no_difference(project):
    result, _ = project.trial("counter", "--pages", "15")

    assert result["differences"] == result["varying_fields"] == result["varying_callbacks"] == []
    assert callback(result, "Counter.parse")["calls"] == result["pages"] >= 10


def test_callbacks_on_the_reactor_are_listed_by_the_time_that_they_cost(project):
    result, log = project.trial("anchored", "-L", "ERROR")

    often, rare, free = result["callbacks"]
    assert [often["callback"], rare["callback"]] == ["Anchored.parse_often", "Anchored.parse_rare"]
    assert often["auto_pool"]["reactor_cpu_ms"] > rare["auto_pool"]["reactor_cpu_ms"] > 0
    assert "engine" in often["auto_pool"]["reason"]
    assert free["thread_pool"]["reactor"] == 8
    assert_only_checks_kept_it(result, "Anchored.parse_free", 8)
    assert (result["compared"]["items"], result["differences"]) == (17, [])
    assert set(re.findall(r"MIXIN \w+ (\w+)", log)) == {"False"}


def test_a_spiders_file_is_tried_outside_any_project(project):
    (project.root / "project" / "scrapy.cfg").unlink()

    result, _ = project.trial("alone.py", "--pages", "8")

    assert (result["pages"], result["compared"]["items"], result["differences"]) == (8, 8, [])
    assert_only_checks_kept_it(result, "Alone.parse", 8)


def test_a_crawl_whose_media_downloads_were_left_out_gets_no_verdict(project):
    result, _ = project.trial("gallery", "--pages", "20")

    assert left_out(result) == {"scrapy.pipelines.files.FilesPipeline": "makes requests of its own"}
    assert (result["verdict"]["outcome"], result["paste"]) == ("unclear", [])
    assert "seen too little" in result["verdict"]["message"]
    assert project.files() == project.files_before


def test_a_costly_crawl_is_cut_short_at_the_same_pages_in_every_pool(project):
    result, _ = project.trial("costly", "--pages", "40")

    assert (result["pages"], result["compared"]["items"], result["differences"]) == (40, 28, [])
    assert result["notes"] == ["Only 28 of the pages were replayed to save time."]
    assert_only_checks_kept_it(result, "Costly.parse", 28)
    assert result["movable_share"] > 0.5


def test_a_real_difference_is_shown_as_plain_text_with_status_1(project):
    done = project.run("offparse", "hidden_state")

    assert done.returncode == 1, done.stdout + done.stderr
    assert re.findall(r"Output differs in the (\w+) pool on 6 pages", done.stdout) == ["auto"]
    assert re.search(r"stock: +'text/x-shop'\n +offloaded: None", done.stdout)
    assert r"\x1b]0;title\x07\x1b[31m[bold]:smile:[/nothing]" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert "ADDONS" not in done.stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nobody"], "no file or spider named 'nobody'. The project has: anchored, awkward"),
        (["missing"], "got no pages, so there is nothing to try. http"),
        (["piped"], "reads standard input, which is empty in a trial"),
        (["prompting"], "reads standard input, which is empty in a trial"),
        (["missing", "--pages", "0"], "--pages: needs a whole number above 0"),
        (["missing", "-X", "items.json"], "Unknown option -X"),
    ],
)
def test_a_trial_that_cannot_run_says_why(project, args, message):
    done = project.run("offparse", *args, "--json")

    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert project.files() == project.files_before


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["misconfigured"], "OFFPARSE_WORKERS is 'many'"),
        (["hoarder", "-s", "OFFPARSE_POOL=fibre"], "OFFPARSE_POOL is 'fibre'"),
        (["hoarder", "-s", "OFFPARSE_ENABLED=maybe"], "OFFPARSE_ENABLED is 'maybe'"),
    ],
)
def test_a_bad_setting_is_refused_before_any_download(project, args, message):
    done = project.run("offparse", *args)

    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines()[-1].startswith(f"scrapy offparse: {message}")
    assert not project.site.hits


@pytest.mark.skipif(sys.platform == "win32", reason="sets a POSIX resource limit")
def test_an_unusable_temporary_folder_gets_one_line_and_status_2(project):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    done = project.run("offparse", "hoarder", "--pages", "3", preexec_fn=limit_file_size)

    assert (done.returncode, done.stdout) == (2, "")
    assert re.match("scrapy offparse: .*No usable temporary", done.stderr.splitlines()[-1])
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
