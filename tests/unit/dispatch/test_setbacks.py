import pytest

from scrapy_offparse._dispatch.setbacks import Setbacks


def first_pause(setbacks, outcomes):
    """Runs jobs one by one: "." succeeds, "c" conflicts, "r" is refused. Counts from 1."""
    for number, outcome in enumerate(outcomes, 1):
        ticket = setbacks.ticket()
        if outcome == ".":
            setbacks.note_success(ticket)
        elif setbacks.note_failure(ticket, "why", is_conflict=outcome == "c"):
            return number
    return None


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [("r" + "." * 99, None), ("c.." * 99, None), ("r" * 9, 3), ("c" * 99, 9), ("cc." * 99, 10)],
    ids=["one refusal", "some conflicts", "only refusals", "only conflicts", "mostly conflicts"],
)
def test_a_callback_pauses_only_when_most_jobs_fail(outcomes, expected):
    setbacks = Setbacks()
    assert first_pause(setbacks, outcomes) == expected
    assert bool(setbacks.pages_to_wait) == (setbacks.reason == "why") == bool(expected)


def test_jobs_that_were_already_under_way_are_one_setback():
    setbacks = Setbacks()
    tickets = [setbacks.ticket() for _ in range(30)]
    assert not any(setbacks.note_failure(ticket, "why", is_conflict=False) for ticket in tickets)


def test_pauses_grow_up_to_a_limit_and_a_good_run_resets_them():
    setbacks, pauses = Setbacks(), []
    for outcomes in ["rrr"] * 6 + ["." * 16 + "rrr"]:
        assert first_pause(setbacks, outcomes)
        pauses.append(setbacks.pages_to_wait)
    assert pauses == [64, 256, 1024, 4096, 16384, 16384, 64]
