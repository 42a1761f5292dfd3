"""Other crawlers on the documentation site. Each is installed apart from this project.

A peer is a program that takes JOB.json and RESULT.json, as benchmarks.crawl does.
"""

import shutil
import subprocess
from argparse import ArgumentParser, Namespace
from pathlib import Path

_HERE = Path(__file__).parent


class NotInstalled(Exception):
    pass


def add_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("other crawlers, for the docs workload")
    group.add_argument(
        "--crawlee", metavar="PYTHON", help="an interpreter that has 'crawlee[parsel]'"
    )
    group.add_argument(
        "--spider-rs",
        metavar="DIR",
        help="a folder where npm has installed @spider-rs/spider-rs and its build for this system",
    )


def program(name: str, options: Namespace) -> list[str]:
    """The command that runs a peer. Without arguments it only loads its library."""
    place = vars(options)[name.replace("-", "_")]
    if not place:
        raise NotInstalled(f"--{name} was not given")
    if name == "crawlee":
        command = [place, str(_HERE / "parsel_crawler.py")]
    else:
        command = ["node", str(_HERE / "spider_rs.js"), place]
    if not shutil.which(command[0]):
        raise NotInstalled(f"there is no program {command[0]}")
    loaded = subprocess.run(command, capture_output=True, text=True)
    if loaded.returncode:
        errors = [line for line in loaded.stderr.splitlines() if "Error" in line]
        raise NotInstalled(f"it doesn't load from {place}: {errors[-1] if errors else 'it failed'}")
    return command
