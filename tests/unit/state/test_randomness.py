import random

import pytest

from scrapy_offparse._state.randomness import Unseeded, numpy_state


@pytest.fixture(autouse=True)
def from_the_system():
    before = random.getstate()
    random.seed()
    yield
    random.setstate(before)


def test_drawing_is_not_seeding():
    unseeded = Unseeded()
    for draws in (0, 1, 5000):
        random.choices("ab", k=draws)
        assert unseeded.still_holds()


@pytest.mark.parametrize("seed", [0, 42, -1, 2**200, 1.5, "text", b"bytes" * 50])
def test_a_seed_from_before_the_crawl_shows(seed):
    random.seed(seed)
    assert not Unseeded().still_holds()


def test_a_seed_during_the_crawl_counts_for_good():
    unseeded, state = Unseeded(), random.getstate()
    random.seed(1)
    assert not unseeded.still_holds()
    random.setstate(state)
    assert not unseeded.still_holds()


def test_a_generator_that_was_drawn_from_may_have_been_seeded():
    random.random()
    assert not Unseeded().still_holds()


def test_each_draw_from_numpy_shows():
    generator = pytest.importorskip("numpy.random")
    before = numpy_state()
    assert numpy_state() == before
    generator.random()
    assert numpy_state() != before
