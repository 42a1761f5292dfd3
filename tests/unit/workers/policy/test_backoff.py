import pytest

from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.history import Backoff

REASON = Reason(Cause.EFFECT, "writes a file")


def first_pause(backoff, outcomes):
    """Runs jobs one by one: "." succeeds, "c" conflicts, "r" is refused. Counts from 1."""
    for number, outcome in enumerate(outcomes, 1):
        ticket = backoff.ticket()
        if outcome == ".":
            backoff.note_success(ticket)
        elif backoff.note_failure(ticket, REASON, is_conflict=outcome == "c"):
            return number
    return None


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [("r" + "." * 99, None), ("c.." * 99, None), ("r" * 9, 3), ("c" * 99, 9), ("cc." * 99, 10)],
    ids=["one refusal", "some conflicts", "only refusals", "only conflicts", "mostly conflicts"],
)
def test_a_callback_pauses_only_when_most_jobs_fail(outcomes, expected):
    backoff = Backoff()
    assert first_pause(backoff, outcomes) == expected
    assert bool(backoff.pages_to_wait) == (backoff.reason == REASON) == bool(expected)


def test_jobs_that_were_already_under_way_are_one_failure():
    backoff = Backoff()
    tickets = [backoff.ticket() for _ in range(30)]
    assert not any(backoff.note_failure(ticket, REASON, is_conflict=False) for ticket in tickets)


def test_pauses_grow_up_to_a_limit_and_a_good_run_resets_them():
    backoff, pauses = Backoff(), []
    for outcomes in ["rrr"] * 6 + ["." * 16 + "rrr"]:
        assert first_pause(backoff, outcomes)
        pauses.append(backoff.pages_to_wait)
    assert pauses == [64, 256, 1024, 4096, 16384, 16384, 64]
