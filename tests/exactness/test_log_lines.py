"""A line is finished with the state of the moment at which it was logged, or its job stays."""

import pytest

from tests.crawling import beside_stock, like_stock
from tests.exactness import installed
from tests.exactness.cases import REACTOR, WORKER, places_of
from tests.exactness.spiders import log_lines


@pytest.fixture(scope="module", params=[True, False], ids=["forked", "fresh"])
def crawls(site, request, tmp_path_factory):
    env = installed.install(tmp_path_factory.mktemp("logs"), {"bindings": log_lines.BINDINGS})
    options = {"start_urls": site.pages(2), "env": env, "FORKS": request.param}
    return beside_stock(log_lines.Stamped, "auto", **options)


def test_the_lines_are_stocks(crawls):
    assert crawls[1].output() == crawls[0].output()
    assert crawls[1].stderr.splitlines().count("[toys] has no price") == 4


@pytest.mark.parametrize("case", log_lines.Stamped.cases())
def test_only_a_job_that_a_formatter_could_tell_stays(crawls, case):
    assert places_of(crawls, case) == (WORKER if case == "unrelated" else REACTOR)


@pytest.mark.parametrize("where", ["logger", "handler", "factory"])
def test_an_error_in_a_filter_reaches_the_callbacks_own_handler(site, where):
    ours = like_stock(log_lines.Filtered, "auto", start_urls=site.pages(3), where=where)
    assert [item["caught"] for item in ours.items] == [True] * 3
    assert ours.places() == {"reactor"}


@pytest.mark.parametrize(
    ("spider", "place"), [(log_lines.Tagged, REACTOR), (log_lines.MarkedTagged, WORKER)]
)
@pytest.mark.parametrize("forks", [True, False])
def test_a_loggers_own_class_handles_a_record_once(site, spider, place, forks):
    ours = like_stock(spider, "auto", start_urls=site.pages(2), FORKS=forks)
    assert ours.stderr.count("WARNING: [shop] is open") == 2 and ours.places() == place


@pytest.fixture(scope="module")
def handled(site, tmp_path_factory):
    env = installed.install(tmp_path_factory.mktemp("logs"), {"bindings": log_lines.BINDINGS})
    return beside_stock(log_lines.Handled, "auto", start_urls=site.pages(1), env=env)


@pytest.mark.parametrize("case", log_lines.Handled.cases())
def test_a_job_that_could_tell_when_its_line_is_handled_stays(handled, case):
    assert places_of(handled, case, lap=3) == REACTOR


def test_an_objects_text_is_of_the_moment_at_which_it_was_logged(handled):
    assert handled[1].stdout.count("toys!") == 3
    assert handled[1].said("case_bound logs an object whose text is made only later")
