"""Which crawls a trial runs. Each gets a fresh process."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import IO, Any

from scrapy_offparse._stats import printable
from scrapy_offparse._trial import model
from scrapy_offparse._trial.model import AUTO, STOCK, THREAD, Crawled, CrawlSpec, TrialError
from scrapy_offparse._trial.verdict import Findings

# `python -m` would put the working directory first, where a spider's file can hide a real module.
_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.crawling import main; main()"
_LONGEST_REPLAY = 600


class _StoppedError(Exception):
    """A pipeline was about to act outside its process."""


def run(spec: CrawlSpec, log: IO[str] | None) -> dict[str, Any]:
    download = _crawl("Downloading", spec, log)
    while True:
        # All over again if so, since replays compare only if they ran the same pipelines.
        with suppress(_StoppedError):
            return _replay(spec._replace(tape=download.tape), log, download).as_json()


def _replay(spec: CrawlSpec, log: IO[str] | None, download: Crawled) -> Findings:
    def replay(label: str, mode: str, like: Crawled) -> Crawled:
        return _crawl(label, spec._replace(mode=mode, only=tuple(like.pages)), log)

    stock = replay("Replaying under stock Scrapy", STOCK, Crawled())
    pools = {name: replay(f"Trying the {name} pool", name, stock) for name in (THREAD, AUTO)}
    findings = Findings(spec.spider, {model.DOWNLOAD: download, STOCK: stock, **pools})
    if any(next(model.compare(stock, pool), None) for pool in pools.values()):
        # After the pools, so that a clock that ticked for one of them has ticked for this too.
        again = replay("Looking for fields that vary", STOCK, stock)
        findings.varying = {each.topic for each in model.compare(stock, again)}
    for name, pool in pools.items():
        if suspects := {each.url for each in findings.unexplained(stock, pool)}:
            # The output of a spider with state depends on the order of responses under stock
            # Scrapy too. A pool is wrong only if stock, given the same order, disagrees with it.
            found = findings.unexplained(replay("Checking a difference", STOCK, pool), pool)
            findings.differences[name] = [each for each in found if each.url in suspects]
    return findings


def _crawl(label: str, spec: CrawlSpec, log: IO[str] | None) -> Crawled:
    print(f"{label}...", file=sys.stderr, flush=True)
    # One seed for all crawls, so that a spider loops over a set in the same order in each.
    env = {"PYTHONHASHSEED": str(os.getpid()), **os.environ}
    command, pipe = [sys.executable, "-c", _BOOT, *sys.path], subprocess.PIPE
    with tempfile.TemporaryFile() as file:
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=file, env=env)
        try:
            sent, _ = child.communicate(pickle.dumps(spec), _LONGEST_REPLAY if spec.tape else None)
        except subprocess.TimeoutExpired:
            raise TrialError(
                "A replay hangs. It may wait for what only a live crawl has."
            ) from None
        finally:
            child.kill()  # its workers end with it
            child.wait()
        file.seek(0)
        output = printable(file.read().decode("utf-8", "replace"), keep="\n")
    if log:
        log.write(output)
    if not sent:
        tail = "\n".join(output.splitlines()[-15:])
        raise TrialError(f"The crawl ended early, with status {child.returncode}:\n{tail}")
    answer: Crawled | TrialError | dict[str, str] = pickle.loads(sent)
    if isinstance(answer, dict):
        spec.unsafe.update(answer)
        raise _StoppedError
    if isinstance(answer, TrialError):
        raise answer
    return answer
