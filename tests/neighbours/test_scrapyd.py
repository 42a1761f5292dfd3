"""The example, deployed as an egg."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import requests

from tests.crawling import POOLS, is_gone, python, wait_until
from tests.neighbours.test_redis import running


@pytest.mark.parametrize("pool", [*POOLS, "auto"])
def test_a_cancelled_job_leaves_no_worker(example, tmp_path, port, pool):
    assert python("setup.py", "bdist_egg", cwd=example).returncode == 0
    (egg,) = example.glob("dist/*.egg")
    home = tmp_path / "scrapyd"
    home.mkdir()
    config = f"[scrapyd]\nbind_address = 127.0.0.1\nhttp_port = {port}\npoll_interval = 0.2\n"
    (home / "scrapyd.conf").write_text(config)
    session = requests.Session()
    session.trust_env = False

    def call(method, name, **options):
        with suppress(requests.ConnectionError):
            answer = session.request(method, f"http://127.0.0.1:{port}/{name}.json", **options)
            assert answer.json()["status"] == "ok", answer.text
            return answer.json()

    command = [Path(sys.executable).with_name("scrapyd"), "--pidfile="]
    with running(command, cwd=home, stdout=subprocess.DEVNULL) as scrapyd:
        wait_until(lambda: call("GET", "daemonstatus"))
        project = {"project": "example"}
        call("POST", "addversion", data={**project, "version": 1}, files={"egg": egg.read_bytes()})
        settings = [f"OFFPARSE_POOL={pool}", "OFFPARSE_WORKERS=2", "OFFPARSE_MIN_SIZE=0"]
        settings += ["DOWNLOAD_DELAY=0.1", "LOG_LEVEL=DEBUG"]
        spider = "ratings" if pool == "auto" else "catalog"
        job = call("POST", "schedule", data={**project, "spider": spider, "setting": settings})
        log = home / "logs" / "example" / spider / f"{job['jobid']}.log"
        wait_until(lambda: log.exists() and log.read_text().count("Scraped from") > 9)
        family = psutil.Process(scrapyd.pid).children(recursive=True)
        assert len(family) == (2 if pool == "thread" else 4)  # with the crawl and its shop
        call("POST", "cancel", data={**project, "job": job["jobid"]})
        wait_until(lambda: call("GET", "listjobs", params=project)["finished"])
        wait_until(lambda: all(map(is_gone, family)), seconds=2)

    text = log.read_text()
    assert "'finish_reason': 'shutdown'" in text and "ERROR" not in text
    stat = "trees/built" if pool == "thread" else "callbacks/process|checks/made"
    assert sum(map(int, re.findall(rf"'offparse/(?:{stat})': (\d+)", text))) >= 9
