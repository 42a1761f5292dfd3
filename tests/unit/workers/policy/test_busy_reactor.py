from scrapy_offparse._machine import Load
from tests.spiders.common import compute


def test_a_reactor_that_works_through_a_burst_is_busy_though_no_page_comes():
    load = Load()
    load.note_page()
    assert not load.is_busy
    compute(0.3)
    load.look()
    assert load.is_busy
