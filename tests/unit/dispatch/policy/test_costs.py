import pytest

from scrapy_offparse._workers.costs import Costs, Load

SIZE = 50_000


def measured(seconds, outputs=0, avoidable=0):
    costs = Costs()
    costs.note(SIZE, seconds, outputs, avoidable)
    return costs


def test_a_trip_pays_for_heavy_work_and_not_for_light():
    assert measured(0.01).gain(SIZE) > 0 > measured(0.0001).gain(SIZE)
    assert measured(0.01).credit > 0 == measured(0.0001).credit


def test_work_outside_the_callback_counts_and_output_that_must_come_back_does_not():
    assert measured(0.0001, avoidable=0.01).gain(SIZE) > 0
    assert measured(0.01, outputs=10_000).gain(SIZE) < 0


def test_a_page_of_another_size_is_not_judged():
    assert measured(0.01).gain(SIZE + 1) is not None
    assert measured(0.01).gain(SIZE * 4) is None


def test_a_callback_that_has_become_light_is_noticed():
    costs = measured(0.01)
    for _ in range(30):
        costs.note(SIZE, 0.0001, 0, 0)
    assert costs.gain(SIZE) < 0


def test_a_page_that_is_slow_once_is_not_the_usual_one():
    costs, usual = Costs(), []
    for seconds in (2, 0.01, 0.5, 0.6):
        costs.note(SIZE, seconds, 0, 0)
        usual.append(costs.usual(SIZE))
    assert usual == [0, 0.01, 0.01, 0.5]
    assert costs.usual(SIZE * 4) == 0


def test_costly_trips_count_from_the_third_and_are_tried_again_later(clock):
    costs, pays = measured(0.01), []
    for _ in range(3):
        costs.note_departure(0)
        costs.note_trip(0.05, 0, 0)
        pays.append(costs.gain(SIZE) > 0)
    assert pays == [True, True, False]
    clock.now += 1
    assert costs.gain(SIZE) < 0
    clock.now += 10
    assert costs.gain(SIZE) > 0


def test_costly_packing_counts_before_any_job_is_back_but_not_if_it_happens_once(clock):
    costs, pays = measured(0.01), []
    for packing in (0.5, 0.0001, 0.05, 0.05):
        costs.note_departure(packing)
        pays.append(costs.gain(SIZE) > 0)
    assert pays == [True, True, True, False]
    clock.now += 10
    assert costs.gain(SIZE) > 0


def test_a_stall_is_remembered_for_long_but_not_for_ever():
    costs = measured(1)
    for pages, is_slow in ((1000, True), (2000, False)):
        for _ in range(pages):
            costs.note(SIZE, 0.001, 0, 0)
        assert costs.is_slow is is_slow


def test_the_load_follows_the_share_of_cpu_time(clock):
    load = Load()
    for cpu_per_page, is_busy in ((0.009, True), (0.001, False)):
        for _ in range(100):
            clock.now += 0.01
            clock.cpu += cpu_per_page
            load.note_page()
        assert load.is_busy is is_busy
        assert load.seconds_per_page == pytest.approx(cpu_per_page)


@pytest.mark.parametrize(
    ("pages", "in_worker", "expected"),
    [(6, 0.015, 1.5), (5, 0.015, 1), (6, 0.005, 1), (6, 0.1, 2)],
)
def test_a_workers_slowdown_takes_several_pages_and_is_bounded(pages, in_worker, expected):
    costs = Costs()
    for page in range(pages):
        costs.note_on_reactor(SIZE, 0.01, is_traced=False)
        costs.note_on_reactor(SIZE, 0.03, is_traced=True)
        costs.note_in_worker(SIZE, in_worker if page else 5)
    assert costs.slowdown(SIZE) == pytest.approx(expected)


def test_parsing_that_a_thread_does_anyway_is_no_gain():
    costs = Costs()
    costs.note_in_thread(SIZE, 0.01)
    costs.note(SIZE, 0.0101, 0, 0)
    assert costs.gain(SIZE) < 0 == costs.credit
