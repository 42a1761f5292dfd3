"""Each recipe in the manual runs as it stands, gives stock's output, and moves what it says."""

import json
import re

import pytest

from tests.crawling import OFFLINE, ROOT, as_options, like_stock, python, unordered
from tests.spiders.costs import Paced

TEXT = (ROOT / "docs" / "recipes.md").read_text("utf-8")
RECIPES = dict(re.findall(r"^## (.*?)\n.*?```python\n(.*?)```", TEXT, re.DOTALL | re.MULTILINE))
SPIDERS = {
    "Heavy extraction, then one write or POST": "callbacks/process",
    "A heavy pipeline before a database": "pipelines/process",
    "A spider or pipeline that you can't edit": "functions/process",
}
SCRIPT = "A crawl started from a script"
SETTINGS = ("Many cores", "A container with a memory limit")
# A crawl this short would start no worker by itself.
ALL_SENT = {**OFFLINE, "OFFPARSE_MIN_SIZE": 0, "OFFPARSE_WORKERS": 2}


def test_every_recipe_is_run():
    assert list(RECIPES) == [*SPIDERS, SCRIPT, *SETTINGS]


def source(title, site):
    return RECIPES[title].replace("https://books.example/", site.pages(1, of=12)[0])


def count(stat, done):
    assert done.returncode == 0 and "ERROR" not in done.stderr, done.stderr
    return sum(map(int, re.findall(rf"'offparse/{stat}': (\d+)", done.stderr)))


@pytest.mark.parametrize("title", SPIDERS)
def test_a_spider(site, tmp_path, title):
    outputs, moved = [], []
    for is_enabled in (False, True):
        (folder := tmp_path / str(is_enabled)).mkdir()
        (folder / "recipe.py").write_text(source(title, site))
        options = as_options({**ALL_SENT, "OFFPARSE_ENABLED": is_enabled})
        done = python("-m", "scrapy", "runspider", "recipe.py", "-o-:jl", *options, cwd=folder)
        files = {path.name: path.read_bytes() for path in folder.glob("*.txt")}
        outputs.append((unordered(map(json.loads, done.stdout.splitlines())), files))
        moved.append(count(SPIDERS[title], done))
    assert outputs[0] == outputs[1]
    assert moved[0] == 0 and moved[1] > len(outputs[0][0]) / 2


def test_the_script(site, tmp_path):
    outputs, moved = [], []
    for is_enabled in (False, True):
        more = {**ALL_SENT, "OFFPARSE_ENABLED": is_enabled}
        script = source(SCRIPT, site).replace("Process(settings)", f"Process(settings | {more})")
        (tmp_path / "recipe.py").write_text(script)
        moved.append(count("callbacks/process", python("recipe.py", cwd=tmp_path)))
        outputs.append(sorted((tmp_path / "headings.jsonl").read_text().splitlines()))
    assert outputs[0] == outputs[1]
    assert moved[0] == 0 and moved[1] > len(outputs[0]) / 2


@pytest.mark.parametrize("title", SETTINGS)
def test_settings(site, title):
    settings = {}
    exec(RECIPES[title], {}, settings)
    options = {"start_urls": site.pages(150), "pause": 0.02, "OFFPARSE_MIN_SIZE": None}
    ours = like_stock(Paced, "auto", **options, **settings)
    assert "process" in ours.places()
    assert 0 < ours.stats["offparse/workers/started"] <= settings["OFFPARSE_WORKERS"]
