from dataclasses import replace
from types import SimpleNamespace

import pytest
from scrapy import Request
from scrapy.settings import Settings

from scrapy_offparse._callbacks.plan import Where
from scrapy_offparse._callbacks.stages import describe
from scrapy_offparse._config import Config
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.policy import Placement

SOURCE = """
    import scrapy
    from scrapy_offparse import in_worker, on_reactor

    class Shop(scrapy.Spider):
        name = "shop"

        def plain(self, response):
            yield {}

        @in_worker
        def marked(self, response):
            yield exec(response.text)

        @on_reactor
        def pinned(self, response):
            yield {}

        def executes(self, response):
            yield exec(response.text)

        def crawls(self, response):
            self.crawler.engine.crawl(response.request)

        async def waits(self, response):
            return await self.offload(len, response.body)

        def walks(self, response):
            yield {"total": sum(self.prices)}

        def looks(self, response):
            yield {"price": self.prices[len(response.body)]}
"""
SIZE, HUGE = 50_000, 1_000_000
LIGHT, WORTHWHILE, HEAVY, STALLING = 0.0001, 0.01, 0.2, 1
WORKERS = ["impossible", "unstarted", "starting", "ready"]


class Situation:
    """A callback that has taken ``took`` seconds on earlier pages, and the crawl around it."""

    def __init__(
        self, spider, name="plain", *, pool="auto", workers="ready", took=(), size=SIZE, **rest
    ):
        settings = {"OFFPARSE_POOL": pool}
        if "min_size" in rest:
            settings["OFFPARSE_MIN_SIZE"] = rest.pop("min_size")
        config = Config.from_settings(Settings(settings))
        config = replace(config, is_debugging=rest.pop("pdb", False))
        level = WORKERS.index(workers)
        state = SimpleNamespace(are_possible=level > 0, are_started=level > 1, are_ready=level > 2)
        load = SimpleNamespace(is_busy=rest.pop("busy", False))
        self.placement = Placement(config, state, load, has_threads=rest.pop("threads", True))
        self.callback, self.size = describe(spider, getattr(spider, name)), size
        self.request = Request("http://127.0.0.1/", meta=rest.pop("meta", None))
        self.history = self.placement.histories[self.callback.key]
        for seconds in took:
            self.history.costs.note(size, seconds, 0, 0)
        if cause := rest.pop("paused_for", None):
            self.history.backoff.pause(Reason(cause))
        self.history.backoff.accepted = rest.pop("accepted", 0)
        self.history.checks.is_trusted = rest.pop("trusted", False)
        assert not rest

    def plan(self):
        return self.placement.decide(self.callback, self.request, self.size)


@pytest.fixture
def situation(user_module, clock):
    spider = user_module(SOURCE).Shop(prices=list(range(200_000)))
    return lambda **facts: Situation(spider, **facts)


def outcome(plan):
    """Where the callback goes, or why it stays."""
    stays = plan.where is Where.REACTOR
    assert plan.moved == (() if stays else (plan.callback,))
    return plan.cause if stays else plan.where


def when(expected, **facts):
    label = " ".join(f"{name}={value!s:.24}" for name, value in facts.items())
    return pytest.param(facts, expected, id=label)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        # What the user has said.
        when(Cause.OPTED_OUT, name="marked", meta={"offparse": False}),
        when(Cause.DEBUGGING, name="marked", pdb=True),
        when(Cause.MARKED, name="pinned", min_size=0),
        when(Where.PROCESS, name="marked", workers="unstarted", took=[LIGHT], size=1),
        when(Where.PROCESS, min_size=0, workers="unstarted", took=[LIGHT]),
        when(Cause.SMALL, min_size=SIZE + 1, took=[HEAVY]),
        when(Where.PROCESS, min_size=SIZE, took=[HEAVY]),
        # No workers.
        when(Cause.THREAD_POOL, pool="thread", workers="impossible"),
        when(Cause.ASYNC, name="waits", pool="thread", workers="impossible"),
        when(Where.THREAD, name="marked", pool="thread", workers="impossible"),
        when(Where.THREAD, name="marked", workers="impossible"),
        when(Cause.STARTING, name="marked", workers="impossible", threads=False),
        when(Cause.STARTING, workers="impossible", took=[HEAVY]),
        # "auto" waits for no worker, unless the page would hold downloads up.
        when(Cause.FIRST_RUN, workers="unstarted"),
        when(Cause.FIRST_RUN, workers="starting"),
        when(Where.PROCESS, workers="ready"),
        when(Cause.FIRST_RUN, workers="unstarted", size=HUGE),
        when(Where.PROCESS, workers="starting", size=HUGE),
        when(Cause.CHEAP, took=[LIGHT]),
        when(Cause.STARTING, workers="starting", took=[WORTHWHILE]),
        when(Where.PROCESS, took=[WORTHWHILE]),
        when(Cause.STARTING, workers="unstarted", took=[HEAVY]),
        when(Where.PROCESS, workers="starting", took=[HEAVY]),
        when(Where.PROCESS, workers="unstarted", took=[STALLING]),
        when(Where.PROCESS, took=[STALLING] + [LIGHT] * 40),
        # "process" keeps only cheap pages of a busy crawl.
        when(Where.PROCESS, pool="process", workers="unstarted"),
        when(Where.PROCESS, pool="process", took=[LIGHT]),
        when(Cause.CHEAP, pool="process", took=[LIGHT], busy=True),
        when(Where.PROCESS, pool="process", took=[WORTHWHILE], busy=True),
        when(Cause.SMALL, pool="process", size=100),
        # What its code and earlier jobs show.
        when(Cause.WOULD_DIFFER, name="executes", min_size=0),
        when(Cause.NEEDS_CRAWLER, name="crawls", took=[HEAVY]),
        when(Cause.ASYNC, name="waits", took=[HEAVY]),
        when(Cause.CHEAP, name="executes", took=[LIGHT]),
        when(Cause.EFFECT, took=[HEAVY], paused_for=Cause.EFFECT),
        when(Cause.PAUSED, name="marked", paused_for=Cause.PAUSED),
        when(Cause.PAUSED, name="marked", workers="impossible", paused_for=Cause.PAUSED),
        # What its state would cost.
        when(Cause.CHEAP, name="looks", took=[WORTHWHILE] * 2),
        when(Where.PROCESS, name="looks", took=[WORTHWHILE] * 400),
        when(Cause.CHEAP, name="walks", took=[WORTHWHILE] * 400),
        when(Where.PROCESS, name="walks", took=[HEAVY] * 20),
        when(Where.PROCESS, name="walks", took=[WORTHWHILE], accepted=2),
        when(Where.PROCESS, name="walks", took=[WORTHWHILE], pool="process"),
    ],
)
def test_a_situation_gives_its_plan(situation, facts, expected):
    assert outcome(situation(**facts).plan()) is expected


def test_a_callback_leaves_again_after_its_pause(situation):
    paused = situation(took=[HEAVY], paused_for=Cause.EFFECT)
    paused.history.backoff.pages_to_wait = 0
    assert outcome(paused.plan()) is Where.PROCESS


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        when(Cause.STARTING, name="plain"),
        when(Where.THREAD, name="marked"),
        when(Cause.STARTING, name="marked", threads=False),
    ],
)
def test_a_page_that_no_worker_takes_gets_another_plan(situation, facts, expected):
    now = situation(**facts)
    assert outcome(now.placement.without_workers(now.plan())) is expected


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        when(True, workers="starting"),
        when(False, workers="unstarted"),
        when(False, min_size=SIZE + 1),
        when(False, name="pinned"),
        when(False, name="marked", pdb=True),
        when(True, name="marked", workers="unstarted"),
        when(True, name="marked", workers="impossible"),
        when(False, name="marked", workers="impossible", threads=False),
    ],
)
def test_the_guess_for_a_first_page(situation, facts, expected):
    now = situation(**facts)
    assert now.placement.is_likely_to_leave(now.callback, SIZE) is expected


def test_later_guesses_follow_the_last_page_of_that_size(situation):
    now = situation(took=[LIGHT])
    now.plan()
    assert not now.placement.is_likely_to_leave(now.callback, SIZE)
    assert now.placement.is_likely_to_leave(now.callback, HUGE)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        when(True, workers="unstarted"),
        when(True, workers="starting", took=[WORTHWHILE]),
        when(False, workers="starting", took=[LIGHT]),
        when(False, workers="starting", took=[WORTHWHILE], name="executes"),
        when(False, workers="starting", name="marked"),
        when(False, workers="starting", pool="process"),
        when(True, workers="ready"),
        when(False, workers="ready", trusted=True),
        when(False, workers="impossible"),
    ],
)
def test_more_pages_are_needed_only_while_they_could_change_the_plan(situation, facts, expected):
    now = situation(**facts)
    now.plan()
    assert now.placement.needs_more_pages(now.callback, SIZE) is expected


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        when(False, name="plain", took=[WORTHWHILE]),
        when(True, name="plain", took=[HEAVY]),
        when(False, name="executes", took=[HEAVY]),
        when(False, name="looks", took=[HEAVY]),
        when(False, name="pinned", took=[HEAVY]),
    ],
)
def test_a_worker_starts_for_a_callback_that_would_gain_and_could_go(situation, facts, expected):
    now = situation(workers="unstarted", name=facts["name"])
    plan = now.plan()
    now.history.costs.note(SIZE, *facts["took"], 0, 0)
    assert now.placement.is_worth_a_worker(plan, SIZE) is expected
