from types import SimpleNamespace

import pytest

from scrapy_offparse._workers.checks import checker
from scrapy_offparse._workers.history import History
from scrapy_offparse._workers.wire.messages import Report


@pytest.fixture(autouse=True)
def with_asyncio(monkeypatch):
    monkeypatch.setattr(checker, "is_asyncio_available", lambda: True)


def test_a_profiled_job_is_checked_even_if_another_has_earned_trust_meanwhile():
    config, work, history = (
        SimpleNamespace(offload_all=True, workers=1),
        SimpleNamespace(),
        History(),
    )
    subject = checker.Checker(config, None, None, None, None, has_hooks=False)
    subject.prepare(work, SimpleNamespace(cut=1), history, 0)
    assert work.is_held(Report())
    history.checks.is_trusted = True
    assert not work.is_held(Report())
    assert work.is_held(Report(is_profiled=True))


@pytest.mark.parametrize(
    ("in_worker", "is_trusted", "is_paused"),
    [([1], False, False), ([1, 0.01], True, False), ([1, 1], False, True)],
)
def test_a_callback_is_taken_back_after_two_slow_checks_in_a_row(in_worker, is_trusted, is_paused):
    config, history, withdrawn = SimpleNamespace(offload_all=False, workers=2), History(), []
    workers = SimpleNamespace(withdraw=withdrawn.append)
    subject = checker.Checker(config, None, workers, None, None, has_hooks=False)
    plan = SimpleNamespace(cut=1, callback=SimpleNamespace(key="parse"))
    for seconds in in_worker:
        held = SimpleNamespace(report=Report(seconds=seconds))
        check = SimpleNamespace(plan=plan, held=held, seconds=0.01, parsing=0)
        subject._trust(check, history, lambda: None)
    assert history.checks.is_trusted is is_trusted
    assert (history.backoff.pages_to_wait > 0) is is_paused
    assert withdrawn == ["parse"] * is_paused


@pytest.mark.parametrize(("size", "turns"), [(1000, 0), (1_000_000, 1)])
def test_only_a_large_page_waits_for_the_first_check(monkeypatch, size, turns):
    config, checks, waits = SimpleNamespace(offload_all=False, workers=2), History().checks, []

    async def next_turn(after):
        waits.append(after)
        checks.is_trusted = True

    monkeypatch.setattr(checker, "next_turn", next_turn)
    subject, checks.traced = checker.Checker(config, *[None] * 4, has_hooks=False), 1
    assert list(subject.let_the_first_pass(checks, size).__await__()) == []
    assert len(waits) == turns


@pytest.mark.parametrize("busy_with", ["is_taken", "running", "repeating"])
@pytest.mark.parametrize("passes", [True, False])
def test_a_job_that_is_back_is_checked_only_if_the_check_before_it_proved_nothing(
    monkeypatch, busy_with, passes
):
    config, checks, waits = SimpleNamespace(offload_all=False, workers=2), History().checks, []

    async def next_turn(after):
        waits.append(after)
        setattr(checks, busy_with, 0)
        checks.is_trusted = passes

    monkeypatch.setattr(checker, "next_turn", next_turn)
    setattr(checks, busy_with, 1)
    subject = checker.Checker(config, *[None] * 4, has_hooks=False)
    assert list(subject.take_turn(checks, 1).__await__()) == []
    assert len(waits) == 1
    assert bool(checks.is_taken) is not passes
