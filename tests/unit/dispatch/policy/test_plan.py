import pytest

from scrapy_offparse._callbacks.plan import Plan, Where
from scrapy_offparse._reasons import Cause, Reason


@pytest.mark.parametrize("cut", range(4))
def test_the_stages_before_the_cut_move(cut):
    plan = Plan("callback", ("middleware", "pipeline"), cut, Where.PROCESS)
    assert plan.moved == ("callback", "middleware", "pipeline")[:cut]


def test_a_plan_that_stays_keeps_its_stages_and_moves_none():
    leaving = Plan("callback", ("pipeline",), 2, Where.PROCESS)
    plan = leaving.staying(Reason(Cause.CONFLICT))
    assert (plan.callback, plan.later, plan.moved) == ("callback", ("pipeline",), ())
    assert (plan.where, plan.cause, leaving.cause) == (Where.REACTOR, Cause.CONFLICT, None)


def test_only_opting_out_and_debugging_leave_all_to_scrapy():
    causes = {cause for cause in Cause if Plan("callback", reason=Reason(cause)).is_hands_off}
    assert causes == {Cause.OPTED_OUT, Cause.DEBUGGING}


@pytest.mark.parametrize(
    ("cause", "is_timed"),
    [
        *((cause, True) for cause in (Cause.FIRST_RUN, Cause.STARTING, Cause.CHEAP, Cause.EFFECT)),
        *((cause, False) for cause in (Cause.OPTED_OUT, Cause.MARKED, Cause.SMALL)),
    ],
)
def test_a_run_is_timed_only_if_its_cost_matters(cause, is_timed):
    assert Plan("callback", reason=Reason(cause)).is_timed is is_timed
