"""The examples in the docs run, and the reference is complete."""

import json
import re

import pytest
from scrapy.settings import Settings

import scrapy_offparse
from scrapy_offparse._config import SETTINGS, Config
from scrapy_offparse._reasons import Cause, Reason
from tests.crawling import POOLS, ROOT, as_options, python, settings_for, unordered

PAGES = [*ROOT.glob("*.md"), ROOT / "example_project" / "README.md", *ROOT.glob("docs/*.md")]
MODULES = [path.read_text() for path in (ROOT / "scrapy_offparse").rglob("*.py")]
SOURCE = "\n".join(MODULES)
EXAMPLES = {
    f"{page.name}-{index}": code
    for page in sorted(PAGES)
    if page.name != "recipes.md"  # which has tests of its own
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
SPIDERS = [name for name, code in EXAMPLES.items() if "class " in code]


def reference(name):
    return (ROOT / "docs" / name).read_text()


@pytest.mark.parametrize("name", SPIDERS)
def test_an_example_spider_gives_stocks_items_in_each_pool(site, tmp_path, name):
    (start,) = site.pages(1, of=7)
    (tmp_path / "spider.py").write_text(EXAMPLES[name].replace("https://books.example/", start))
    outputs = {}
    for pool in ("stock", *POOLS, "auto"):
        options = as_options(settings_for(pool))
        done = python("-m", "scrapy", "runspider", "spider.py", "-o-:jl", *options, cwd=tmp_path)
        outputs[pool] = unordered(map(json.loads, done.stdout.splitlines()))
        work = {"stock": "finish_reason", "thread": "trees/built"}
        assert re.search(work.get(pool, "(callbacks|functions)/process"), done.stderr)
        assert "ERROR" not in done.stderr and "checks/mismatches" not in done.stderr
    assert outputs["thread"] == outputs["process"] == outputs["auto"] == outputs["stock"] != []


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in SPIDERS])
def test_example_settings_are_valid_and_enable_us(name):
    namespace = {}
    exec(EXAMPLES[name], namespace)
    settings = Settings({key: value for key, value in namespace.items() if key.isupper()})
    Config.from_settings(settings)
    paths = [*settings["ADDONS"], *settings["DOWNLOADER_MIDDLEWARES"]]
    assert paths
    assert all(hasattr(scrapy_offparse, path.removeprefix("scrapy_offparse.")) for path in paths)


def test_the_reference_has_every_setting_and_no_page_invents_one():
    assert set(re.findall(r"^\| `(OFFPARSE_\w+)`", reference("settings.md"), re.M)) == set(SETTINGS)
    everything = SOURCE + "".join(page.read_text() for page in PAGES)
    assert set(re.findall(r"\bOFFPARSE_[A-Z]\w+", everything)) == set(SETTINGS)


def test_the_reference_gives_the_real_defaults():
    config, text = Config.from_settings(Settings()), reference("settings.md")
    rows = dict(re.findall(r"^\| `OFFPARSE_(\w+)` \| (.*?) \|", text, re.M))
    assert re.findall(r"\d+", rows["MIN_SIZE"]) == [
        f"{config.min_tree_size}",
        f"{config.min_job_size}",
    ]
    assert rows["MAX_PENDING_BYTES"].startswith(f"{config.max_pending_bytes} ")
    assert rows["TIMEOUT"] == f"`{config.timeout:g}`"
    assert rows["WORKER_MAX_MEMORY_MB"] == f"`{config.worker_max_memory_mb}`"


def test_the_reference_has_exactly_the_stats_that_the_source_writes():
    keys = set(re.findall(r'(?:count|peak)[(,] ?"([\w/]+)"', SOURCE))
    keys |= set(re.findall(r'"(trees/\w+)"', SOURCE))
    keys |= {f"callbacks/{where}" for where in ("reactor", *POOLS)}
    keys |= {f"callbacks/reactor/{Reason(cause).stat_key}" for cause in Cause}
    skips = "".join(text for text in MODULES if "trees/skipped/" in text)
    keys |= {f"trees/skipped/{why}" for why in re.findall(r'(?:reason =|return) "(\w+)"', skips)}
    choices = re.findall(r'why = "recycled".*|def why_it_died(?:.+\n)+', SOURCE)
    keys |= {f"workers/{why}" for why in re.findall(r'"(\w+)"', "".join(choices))}
    assert set(re.findall(r"`offparse/([\w/]+)`", reference("stats.md"))) == keys


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in scrapy_offparse.__all__ if name not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
