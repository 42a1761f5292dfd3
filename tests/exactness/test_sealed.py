"""An unmarked job may only compute. Whatever else it tries sends its page to the reactor."""

import pytest

from tests.crawling import FORKS, beside_stock, crawl, like_stock
from tests.exactness import installed
from tests.exactness.cases import REACTOR, WORKER, places_of, posix_only
from tests.exactness.spiders import sealed


@pytest.fixture(scope="module", params=["forked"] * FORKS + ["fresh"])
def forks(request):
    return request.param == "forked"


@pytest.fixture(scope="module")
def looks(site, forks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sealed")
    (folder / "a.xml").write_text("<shop/>")
    options = {"env": installed.install(folder, {"gazetteer": sealed.GAZETTEER}), "FORKS": forks}
    return beside_stock(
        sealed.Looks, "auto", start_urls=site.pages(1), folder=str(folder), **options
    )


@pytest.mark.parametrize("case", sealed.Looks.cases())
def test_a_job_that_looks_outside_or_waits_runs_on_the_reactor(looks, case):
    assert places_of(looks, case) == REACTOR
    assert not looks[1].errors and not looks[1].stats["offparse/workers/crashed"]


def test_the_message_names_the_act_and_the_line(looks):
    (line,) = looks[1].said("Looks.case_exists looks at a file or folder")
    assert "spiders" in line and "sealed.py:" in line


@pytest.fixture(scope="module")
def computes(site, forks):
    return beside_stock(sealed.Computes, "auto", start_urls=site.pages(1), FORKS=forks)


@pytest.mark.parametrize("case", sealed.Computes.cases())
def test_what_only_computes_moves(computes, case):
    places_of(computes, case)
    assert places_of(computes, case, lap=3) == WORKER


def test_a_pipeline_sees_the_file_that_a_later_one_has_written(site, forks, tmp_path):
    for name in ("stock", "ours"):
        (tmp_path / name).mkdir()
    options = {"folder": str(tmp_path / "ours"), "stock_only": {"folder": str(tmp_path / "stock")}}
    ours = like_stock(sealed.Twice, "auto", start_urls=site.pages(6), FORKS=forks, **options)
    assert len(ours.items) == 6 and ours.places() == WORKER
    assert not ours.stats["offparse/pipelines/process"]


@posix_only("needs signals")
@pytest.mark.parametrize("how", ["SIGABRT", "SIGSEGV"])
def test_a_crash_is_still_a_crash(site, how):
    ours = crawl(sealed.Crashes, "auto", start_urls=site.pages(3), how=how)
    assert sorted(item["page"] for item in ours.items) == [0, 2]
    (error,) = ours.errors
    assert f"{how}, then {how}" in error["text"]


def test_looking_for_a_module_that_is_missing_raises_nothing(site, forks):
    ours = like_stock(sealed.SeeksAModule, "auto", start_urls=site.pages(2), FORKS=forks)
    assert [item["value"] for item in ours.items] == [False] * 2
    assert ours.places() == (REACTOR if forks else WORKER)
