from types import SimpleNamespace

import pytest
from scrapy.http import HtmlResponse
from scrapy.settings import Settings

from scrapy_offparse._config import Config
from scrapy_offparse._trees import prebuilding


@pytest.mark.parametrize(("pages", "gets_tree"), [(10, True), (100, False)])
def test_the_cost_of_opening_a_crawl_is_no_reason_to_skip_trees(monkeypatch, pages, gets_tree):
    monkeypatch.setattr(prebuilding, "Threads", lambda *_: None)
    monkeypatch.setattr(prebuilding, "usable_cpus", lambda: 2)
    load, counted = SimpleNamespace(is_busy=True, seconds_per_page=0.05, pages=pages), []
    reporter = SimpleNamespace(count=counted.append)
    trees = prebuilding.Trees(Config.from_settings(Settings()), reporter, load)
    trees.count(0.005, 100_000)
    page = HtmlResponse("http://a.test/", body=b"<p>" + b"a" * 100_000)
    assert bool(trees.builder("parse", None, page)) is gets_tree
    assert ("trees/skipped/no_gain" in counted) is not gets_tree
