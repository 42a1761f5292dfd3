"""Crawls with many cases as one spider: first with us, then with stock Scrapy in the same order."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.crawling import MIDDLEWARE, OFFLINE, ROOT
from tests.fuzz import source, turns
from tests.fuzz.cases import draw

COMMON = {
    **OFFLINE,
    "LOG_LEVEL": "INFO",
    "CONCURRENT_REQUESTS": 16,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 16,
    "HTTPPROXY_ENABLED": False,
}
OFFLOAD_ALL = {"OFFPARSE_MIN_SIZE": 0, "OFFPARSE_WORKERS": 2}
POOLS = {
    "auto": {**OFFLOAD_ALL, "OFFPARSE_POOL": "auto", "ADDONS": {"scrapy_offparse.Addon": 500}},
    "process": {**OFFLOAD_ALL, "OFFPARSE_POOL": "process", "DOWNLOADER_MIDDLEWARES": MIDDLEWARE},
    "stock": {},
}
TIMEOUT_SECONDS = 180


class CrawlFailed(Exception):
    pass


def run(seeds, pool, site, edit=lambda code: code):
    """Stock Scrapy's result and ours. ``edit`` changes the source that we get."""
    sources = {name: code for seed in seeds for name, code in source.modules(draw(seed)).items()}
    edited = {name: edit(code) for name, code in sources.items()}
    ours = _crawl({**edited, "merged": source.merged(seeds, pool == "process")}, POOLS[pool], site)
    orders = {seed: case["order"] for seed, case in ours["cases"].items()}
    replay = turns.settings_for(orders)
    return _crawl({**sources, "merged": source.merged(seeds, False)}, replay, site), ours


def _crawl(sources, settings, site):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        for name, code in sources.items():
            (folder / f"{name}.py").write_text(code, "utf-8")
        job, result, log = folder / "job.json", folder / "result.json", folder / "log"
        details = {"spider": "merged.Merged", "settings": {**COMMON, **settings}, "site": site.url}
        job.write_text(json.dumps(details), "utf-8")
        try:
            with log.open("wb") as output:
                subprocess.run(
                    [sys.executable, "-m", "tests.fuzz.runner", str(job), str(result)],
                    cwd=ROOT,
                    env={**os.environ, "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": ""},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=TIMEOUT_SECONDS,
                    check=True,
                )
        except subprocess.SubprocessError as error:
            tail = log.read_text("ascii", "backslashreplace")[-4000:]
            who = settings.get("OFFPARSE_POOL", "stock")
            raise CrawlFailed(f"The {who} crawl failed. {error}\n{tail}") from None
        return json.loads(result.read_text("utf-8"))
