import itertools

from scrapy_offparse import _tuning
from scrapy_offparse._trees.budget import (
    _JOBS_PER_WORKER,
    _MOST_STEPS,
    _TURNS_TO_SCHEDULER,
)


def inside(jobs):
    return [job.is_inside for job in jobs]


def test_bodies_enter_while_they_fit_and_none_jumps_the_queue(loop, budget, peaks):
    jobs = [loop.enter(budget.room_for(size)) for size in (60, 30, 69, 1)]
    assert inside(jobs) == [True, True, False, False]
    jobs[0].leave()
    assert inside(jobs) == [False, True, True, True]
    assert peaks == {"pending_bytes_max": 100}


def test_a_body_above_the_budget_goes_alone(loop, budget):
    jobs = [loop.enter(budget.room_for(size)) for size in (1, 500, 1)]
    assert inside(jobs) == [True, False, False]
    jobs[0].leave()
    assert inside(jobs) == [False, True, False]
    jobs[1].leave()
    assert inside(jobs) == [False, False, True]


def test_a_cancelled_job_gives_back_its_place_or_room_and_no_more(loop, budget):
    jobs = [loop.enter(budget.room_for(size)) for size in (60, 90, 40, 60)]
    jobs[1].cancel()
    assert inside(jobs) == [True, False, True, False]
    jobs[0].cancel()
    assert inside(jobs) == [False, False, True, True]


def test_requests_wait_while_the_budget_is_used_up_and_then_go_one_a_turn(loop, budget):
    loop.enter(budget.room_for(99))
    assert loop.start(budget.hold_request()).is_done
    last = loop.enter(budget.room_for(1))
    requests = [loop.start(budget.hold_request()) for _ in range(2)]
    loop.turn(5)
    assert not any(request.is_done for request in requests)
    last.leave()
    requests.append(loop.start(budget.hold_request()))
    for released in (1, 2, 3):
        assert [request.is_done for request in requests] == [n < released for n in range(3)]
        loop.turn()


def test_requests_wait_behind_many_small_jobs(loop, budget):
    jobs = [loop.enter(budget.room_for(1)) for _ in range(_JOBS_PER_WORKER)]
    request = loop.start(budget.hold_request())
    assert not request.is_done
    jobs[0].leave()
    assert request.is_done


def test_an_expected_body_that_never_arrives_holds_requests_only_for_a_while(loop, budget):
    budget.expect(100)
    request = loop.start(budget.hold_request())
    loop.turn(seconds=_tuning.TRANSIT / 2)
    assert not request.is_done
    loop.turn(seconds=_tuning.TRANSIT)
    assert request.is_done


def test_an_expected_body_that_arrives_counts_once(loop, budget):
    budget.expect(60)
    loop.enter(budget.room_for(60))
    assert loop.start(budget.hold_request()).is_done
    budget.expect(40)
    assert not loop.start(budget.hold_request()).is_done


def test_the_pool_is_not_idle_while_a_late_page_still_gives_output_unless_that_never_ends(
    loop, budget
):
    outputs = itertools.count()
    idle = loop.start(budget.idle(outputs.__next__))
    loop.turn(_MOST_STEPS)
    assert not idle.is_done
    loop.turn(_TURNS_TO_SCHEDULER + 1)
    assert idle.is_done


def test_the_pool_is_idle_only_some_turns_after_its_last_job(loop, budget):
    first = loop.enter(budget.room_for(1))
    idle = loop.start(budget.idle(int))
    loop.turn(2 * _TURNS_TO_SCHEDULER)
    first.leave()
    loop.turn(_TURNS_TO_SCHEDULER - 2)
    second = loop.enter(budget.room_for(1))
    loop.turn(2 * _TURNS_TO_SCHEDULER)
    second.leave()
    loop.turn(_TURNS_TO_SCHEDULER - 1)
    assert not idle.is_done
    loop.turn()
    assert idle.is_done
