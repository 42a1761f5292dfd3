"""Crawls with many cases as one spider: first with us, then with stock Scrapy in the same order."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.crawling import MIDDLEWARE, OFFLINE, ROOT
from tests.fuzz import source, stages, turns
from tests.fuzz.cases import draw, is_checked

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
TIMEOUT_SECONDS = 300


class CrawlFailed(Exception):
    pass


def run(seeds, pool, site, edit=lambda code: code):
    """Stock Scrapy's result and ours. ``edit`` changes the source that we get."""
    cases = list(map(draw, seeds))
    sources = {name: code for case in cases for name, code in source.modules(case).items()}
    edited = {name: edit(code) for name, code in sources.items()}
    own = stages.settings_for(cases)
    settings = {**POOLS[pool], **own, "CHECKS": is_checked(seeds[0])}
    ours = _crawl({**edited, "merged": source.merged(cases, pool == "process")}, settings, site)
    replay = turns.settings_for({seed: case["order"] for seed, case in ours["cases"].items()})
    for name, components in own.items():
        replay[name].update(components)
    return _crawl({**sources, "merged": source.merged(cases, False)}, replay, site), ours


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
